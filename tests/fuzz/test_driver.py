import subprocess
import sys
from pathlib import Path

import pytest

_FUZZER = """
import os
from fuzz import driver
driver._SECONDS_FOR_ONE = 0.2
def check(data):
    if data != b"usual":
        {fault}
    return "fine"
driver.Fuzzer(lambda rng: b"usual", check).main()
"""


@pytest.mark.parametrize("fault", ["assert False", "os.abort()", "sum(range(10**12))"])
def test_the_input_that_fails_crashes_or_hangs_is_kept(tmp_path, monkeypatch, fault):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    command = [sys.executable, "-c", _FUZZER.format(fault=fault), "--seed", "1"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode != 0 and "in check" in run.stderr
    assert (tmp_path / "fuzz-failure-1.bin").read_bytes() != b"usual"
