# A KServe runtime for the model format "calm". docs/deploying.md shows an InferenceService for it.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: calm
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "9090"
  supportedModelFormats:
    - {name: calm, autoSelect: true}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: calm-service:2.0.0
      args:
        - --model_name={{.Name}}
        - --listen=0.0.0.0:8080
        # KServe's gateway ends TLS and authenticates. Whoever reaches the pod has every right.
        - --insecure
        - /mnt/models
      env:
        - {name: CALM_METRICS_LISTEN, value: "0.0.0.0:9090"}
        - {name: CALM_DRAIN_DELAY_SECONDS, value: "5"}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        initialDelaySeconds: 60
      resources:
        requests: {cpu: "1", memory: 1Gi}
        limits: {cpu: "1", memory: 1Gi}
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
