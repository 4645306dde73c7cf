"""Compile `protos/` into `calm_service/generated/`. With `--check`, fail if that would change it.

Only messages are compiled: services are wired up from their descriptors at run time.
"""

import re
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parents[1]
GENERATED = ROOT / "calm_service" / "generated"


def compiled() -> dict[str, str]:
    sources = sorted(str(path) for path in (ROOT / "protos").rglob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        includes = [f"-I{ROOT / 'protos'}", f"-I{files('grpc_tools') / '_proto'}"]
        outputs = [f"--python_out={folder}", f"--pyi_out={folder}"]
        if protoc.main(["protoc", *includes, *outputs, *sources]):
            sys.exit("protoc failed")
        texts = {path.name: path.read_text() for path in Path(folder).rglob("*_pb2.py*")}
    # tritonclient, MLServer and KServe each put the package `inference` in the default pool,
    # where a second copy is an error.
    texts["inference_pb2.py"] = texts["inference_pb2.py"].replace(
        "_descriptor_pool.Default()", "_descriptor_pool.DescriptorPool()"
    )
    # protoc derives a module's name from its file's path, which is not where we keep it.
    path = re.compile(r"(?<=from )calm\.\w+(?= import)|(?<=')(calm\.\w+|inference)(?=\.\w+_pb2')")
    return {name: path.sub("calm_service.generated", text) for name, text in texts.items()}


if __name__ == "__main__":
    for name, text in compiled().items():
        target = GENERATED / name
        if not target.exists() or target.read_text() != text:
            if "--check" in sys.argv:
                sys.exit(f"{name} is out of date: run python scripts/compile_protos.py")
            target.write_text(text)
