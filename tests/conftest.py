import os
import signal
import subprocess
import sys

import pytest
from hypothesis import settings

from benchmarks.tables import SHARED

# While any channel is alive, gRPC's fork handlers now and then abort a child before it can exec.
# Ray starts its servers in such children. This must be set before gRPC is imported.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup():
    # Some tests press Ctrl-C. A shell's background job inherits it ignored, and Spark leaves a
    # handler of its own behind.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Keeps the workers' default feedback stores out of the user's home."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real tables and reference values, which is not part of the project."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the real tables in ../shared are absent")
    return SHARED


@pytest.fixture(scope="session")
def run_calm():
    """Run the real command, and return the finished process."""

    def run(*args, input=None, **options):
        command = [sys.executable, "-m", "calm_service", *map(str, args)]
        return subprocess.run(command, input=input, capture_output=True, text=True, **options)

    return run
