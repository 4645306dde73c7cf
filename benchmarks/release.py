"""Release 1.0.0, built beside this checkout so that the two can be timed side by side."""

import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

COMMIT = "c86c782"


def release_checkout() -> Path:
    """The built checkout that `CALM_RELEASE` names, or else one in `benchmarks/.release`."""
    if given := os.environ.get("CALM_RELEASE"):
        return Path(given).resolve()
    folder = Path(__file__).resolve().parent / ".release"
    extension = folder / "calm_service" / "_kernels.abi3.so"
    if not extension.exists():
        shutil.rmtree(folder, ignore_errors=True)
        subprocess.run(
            ["git", "clone", "--quiet", "--no-checkout", folder.parents[1], folder], check=True
        )
        subprocess.run(["git", "checkout", "--quiet", COMMIT], cwd=folder, check=True)
        environment = os.environ | {"PYO3_BUILD_EXTENSION_MODULE": "1"}
        subprocess.run(["cargo", "build", "--release"], cwd=folder, env=environment, check=True)
        shutil.copy(folder / "target" / "release" / "lib_kernels.so", extension)
    return folder


@contextmanager
def released_package() -> Iterator[ModuleType]:
    """The release's `calm_service`, in this process. What it makes outlives the block."""

    def unload() -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] == "calm_service"]
        return {name: sys.modules.pop(name) for name in names}

    from google.protobuf import descriptor_pool

    # Both releases register their messages under the same names.
    ours, default, pool = unload(), descriptor_pool.Default, descriptor_pool.DescriptorPool()
    descriptor_pool.Default = lambda: pool
    sys.path.insert(0, str(release_checkout()))
    try:
        yield importlib.import_module("calm_service")
    finally:
        descriptor_pool.Default = default
        sys.path.pop(0)
        unload()
        sys.modules.update(ours)
