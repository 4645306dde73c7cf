"""The `.calm` file: a header that vouches for the protobuf message after it."""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError

from calm_service.errors import ModelError
from calm_service.generated.model_pb2 import ModelFile
from calm_service.storage.field_walk import has_more_fields

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
MAX_FILE_BYTES = 64 << 20
MAX_FIELDS = 1 << 20

# The first byte is not text, and a transfer that rewrites line ends spoils the rest.
_MAGIC = b"\x89CALM\r\n\x1a"
# Magic, format version, the body's length and the body's SHA-256.
_HEADER = struct.Struct("<8sIQ32s")


def pack(message: ModelFile) -> bytes:
    body = message.SerializeToString(deterministic=True)
    _check_size(_HEADER.size + len(body))
    _check_fields(body)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, len(body), hashlib.sha256(body).digest()) + body


def unpack(data: bytes) -> ModelFile:
    if not data or not _MAGIC.startswith(data[: len(_MAGIC)]):
        raise ModelError("it is not a .calm file" if data else "it is empty")
    if len(data) < _HEADER.size:
        raise ModelError("it is truncated inside its header")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise ModelError(
            f"it has format version {version}, newer than the {FORMAT_VERSION} "
            "that this release reads; upgrade calm-service"
        )
    _check_size(max(len(data), _HEADER.size + length))
    body = data[_HEADER.size :]
    if len(body) < length:
        raise ModelError(f"it is truncated: {len(body)} of {length} bytes follow its header")
    if version == 0 or len(body) > length or hashlib.sha256(body).digest() != checksum:
        raise ModelError("it was altered: its checksum does not match")
    try:
        _check_fields(body)
        return ModelFile.FromString(body)
    except DecodeError:
        raise ModelError("its body is not a model") from None


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ModelError(f"it is over the size limit of {MAX_FILE_BYTES >> 20} MiB")


def _check_fields(body: bytes) -> None:
    if has_more_fields(body, ModelFile.DESCRIPTOR, MAX_FIELDS):
        raise ModelError(f"it has more than {MAX_FIELDS} fields of features, leaves and conditions")


def read_bytes(path: PathLike) -> bytes:
    """The file, or just enough of it for `unpack` to see that it is too large."""
    with Path(path).open("rb") as file:
        return file.read(MAX_FILE_BYTES + 1)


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
