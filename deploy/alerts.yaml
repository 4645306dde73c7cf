# Prometheus alert rules for calm-service workers. List this file under `rule_files`.
groups:
  - name: calm-service
    rules:
      - alert: CalmDecisionLogFailing
        expr: calm_decision_log_failing == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write its decision log, and scores nothing."

      # Honest feedback is held for moments now and then.
      - alert: CalmFeedbackHeld
        expr: max by (model) (calm_feedback_held_events) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Feedback for {{ $labels.model }} is held. `calm calibration status` says why."

      # With fewer rows than this, chance alone can give such an index.
      - alert: CalmFeatureDrift
        expr: >
          max by (model, version, feature) (
            calm_feature_drift > 0.25 and ignoring (feature) calm_drift_rows >= 300
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.feature }} of {{ $labels.model }} is far from its training values."

      # An estimate of the training scores is itself off where features are correlated.
      - alert: CalmScoreDrift
        expr: >
          max by (model, version) (
            calm_score_drift{reference="training"} > 0.25
            and ignoring (reference) calm_drift_rows >= 300
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The scores of {{ $labels.model }} are far from those of its training rows."

      - alert: CalmModelProblem
        expr: calm_model_problems > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot load a version of {{ $labels.model }}."

      - alert: CalmRouteNotFollowed
        expr: calm_route_problems > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot follow the route of {{ $labels.model }}."
