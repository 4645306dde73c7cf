"""Sets `time.time` in a worker that has this folder on its path. See `benchmarks.days`."""

import os
import time
from pathlib import Path

_real, _offset = time.time, Path(os.environ["CALM_CLOCK_OFFSET"])
time.time = lambda: _real() + float(_offset.read_text())
