"""A file just past each stated limit is refused, in little time and memory."""

from hashlib import sha256

import numpy as np
import pytest

from calm_service.format import file
from calm_service.generated.model_pb2 import ModelFile
from tests.capped import capped_calm


def steps(cuts=()):
    return {"kind": "KIND_STEP", "x": cuts, "y": np.zeros(len(cuts) + 1)}


def leaves(curves):
    """Each on its own interval of feature 0."""
    rules = ([{"feature": 0, "interval": {"lo": i, "hi": i + 1}}] for i in range(len(curves)))
    return [{"conditions": r, "curve": c} for r, c in zip(rules, curves, strict=True)]


def packed(*features):
    named = [{"name": f"x{j}", "fallback": steps(), **f} for j, f in enumerate(features)]
    return file.pack(ModelFile(function={"features": named}))


def empty_features(count):
    """Packed by hand, since `pack` refuses them too."""
    body = ModelFile(function={"features": [{}] * 1024}).SerializeToString() * (count // 1024)
    return packed()[:12] + len(body).to_bytes(8, "little") + sha256(body).digest() + body


CASES = {
    "more than 1048576 fields": lambda: empty_features(30_000_000),
    "size limit of 64 MiB": lambda: packed({}).ljust((64 << 20) + 1),
    "more than 65536 features": lambda: packed(*[{}] * 65537),
    "more than 64 leaves": lambda: packed({"leaves": leaves([steps()] * 65)}),
    "33554820 table entries, over the limit of 33554432": lambda: packed(
        {}, {"leaves": leaves([steps(np.arange(516_222)), *[steps()] * 63])}
    ),
    "4194368 levels, over the limit of 4194304": lambda: packed(
        {"levels": {"integers": range(65537)}, "fallback": {"kind": "KIND_LEVELS"}},
        {"leaves": leaves([steps()] * 64)},
    ),
}


@pytest.mark.parametrize("reason", CASES)
def test_a_file_past_a_limit_is_refused(reason, tmp_path):
    (tmp_path / "big.calm").write_bytes(CASES[reason]())
    shown = capped_calm("show", "big.calm", cwd=tmp_path, megabytes=300, cpu_seconds=15)
    assert shown.returncode == 1 and reason in shown.stderr
