import logging

from calm_service.worker.logs import Trouble


def test_a_problem_is_logged_once_and_again_after_a_recovery(caplog):
    trouble = Trouble("failing", "recovered", folder="log")
    with caplog.at_level(logging.INFO, "calm_service.worker"):
        for problem in (None, "full", "full", "gone", None, None, "gone"):
            trouble.report(problem)
    assert [(record.message, record.fields) for record in caplog.records] == [
        ("failing", {"folder": "log", "problem": "full"}),
        ("failing", {"folder": "log", "problem": "gone"}),
        ("recovered", {}),
        ("failing", {"folder": "log", "problem": "gone"}),
    ]
