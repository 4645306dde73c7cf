import re
import socket

import pytest


def test_the_demo_streams_a_million_rows_through_a_worker_and_stops_it(run_calm):
    done = run_calm("demo")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^ +\d +\d+\.\d  \w+ \(", done.stdout, re.MULTILINE)) == 5
    assert re.search(r"Streamed 1,000,000 rows .* rows/s", done.stdout)
    port = int(re.search(r"127\.0\.0\.1:(\d+)", done.stderr)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
