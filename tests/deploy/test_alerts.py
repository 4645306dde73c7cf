import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from calm_service import _kernels

RULES = Path(__file__).parents[2] / "deploy" / "alerts.yaml"
SERIES = {
    'calm_decision_log_failing{instance="a"}': "0 1x60",
    'calm_decision_log_failing{instance="b"}': "0x60",
    'calm_feedback_held_events{instance="a", model="stuck"}': "7x60",
    'calm_feedback_held_events{instance="b", model="stuck"}': "7x60",
    'calm_feedback_held_events{instance="a", model="honest"}': "0x30 7x5 0x3 7x20",
    'calm_drift_rows{instance="a", model="m", version="1"}': "4096x60",
    'calm_drift_rows{instance="a", model="m", version="2"}': "20x60",
    'calm_drift_rows{instance="a", model="m", version="3"}': "4096x60",
    'calm_feature_drift{instance="a", model="m", version="1", feature="age"}': "0.4x60",
    'calm_feature_drift{instance="a", model="m", version="1", feature="plan"}': "0.1x60",
    'calm_feature_drift{instance="a", model="m", version="2", feature="age"}': "0.9x60",
    'calm_score_drift{instance="a", model="m", version="1", reference="training"}': "0.3x60",
    'calm_score_drift{instance="a", model="m", version="3", reference="estimate"}': "0.3x60",
    'calm_model_problems{instance="a", model="m"}': "1x60",
    'calm_model_problems{instance="b", model="m"}': "0x60",
    'calm_route_problems{instance="b", model="m"}': "1x60",
}
FIRING = [
    'alertname="CalmDecisionLogFailing", instance="a", severity="critical"',
    'alertname="CalmFeedbackHeld", model="stuck", severity="warning"',
    'alertname="CalmFeatureDrift", model="m", version="1", feature="age", severity="warning"',
    'alertname="CalmScoreDrift", model="m", version="1", severity="warning"',
    'alertname="CalmModelProblem", instance="a", model="m", severity="warning"',
    'alertname="CalmRouteNotFollowed", instance="b", model="m", severity="warning"',
]


def test_the_rules_name_only_metrics_that_a_worker_has():
    named = set(re.findall(r"calm_\w+", RULES.read_text()))
    assert named and named <= {name for name, _, _ in _kernels.server.metric_families()}


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_finds_that_each_rule_fires_for_its_fault_alone(tmp_path):
    firing = [{"labels": f'ALERTS{{alertstate="firing", {each}}}', "value": 1} for each in FIRING]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in SERIES.items()],
        "promql_expr_test": [
            {"expr": 'ALERTS{alertstate="firing"}', "eval_time": "45m", "exp_samples": firing}
        ],
    }
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    for words in (["check", "rules", RULES], ["test", "rules", tmp_path / "test.json"]):
        done = subprocess.run(["promtool", *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
