"""The `.calm` file. The kernels write and check its header, and apply its limits."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from calm_service import _kernels
from calm_service.generated.model_pb2 import ModelFile

PathLike: TypeAlias = str | os.PathLike[str]


def pack(message: ModelFile) -> bytes:
    return _kernels.pack(message.SerializeToString(deterministic=True))


def unpack(data: bytes) -> ModelFile:
    return ModelFile.FromString(_kernels.unpack(data))


def read_bytes(path: PathLike) -> bytes:
    """The file, or just enough of it for `unpack` to see that it is too large."""
    with Path(path).open("rb") as file:
        return file.read(_kernels.MAX_FILE_BYTES + 1)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """A temporary path, which replaces `path` when the block succeeds and is removed if not."""
    target = Path(path)
    temporary = target.parent / f".{target.name[:100]}.{os.urandom(6).hex()}.tmp"
    try:
        temporary.touch(exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and str(error.filename or temporary) == str(temporary):
            raise OSError(error.errno, os.strerror(error.errno), str(target)) from None
        raise
    finally:
        if temporary.exists():
            temporary.unlink()
