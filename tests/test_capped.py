import pytest

from tests.capped import capped_calm, capped_python

HOG = "import time; held = b'x' * 200_000_000; time.sleep(60)"


def test_a_run_within_the_caps_gives_its_status_and_output():
    done = capped_python("import sys; print(sys.argv[1]); sys.exit('refused')", 7)
    assert (done.returncode, done.stdout, done.stderr) == (1, "7\n", "refused\n")
    assert "Usage: calm" in capped_calm("--help").stdout


@pytest.mark.parametrize(
    "snippet", [HOG, f"import subprocess, sys; subprocess.run([sys.executable, '-c', {HOG!r}])"]
)
def test_too_much_memory_fails_also_in_a_descendant(snippet):
    with pytest.raises(AssertionError, match="over 100 MB"):
        capped_python(snippet, megabytes=100)


def test_too_much_cpu_time_fails():
    with pytest.raises(AssertionError, match=r"over 0\.3 s"):
        capped_python("while True: pass", cpu_seconds=0.3)


def test_waiting_and_untouched_address_space_are_free():
    snippet = "import mmap, time; reserved = mmap.mmap(-1, 1 << 30); time.sleep(1.2)"
    assert capped_python(snippet, megabytes=100, cpu_seconds=1).returncode == 0
