"""The model that a table was exported from, packed into the table's last rows.

It has what no band does: the summary, the calibrator, reason groups and provenance. It also has
the digits that a spreadsheet drops, so that what was not edited comes back bit for bit.
"""

import base64
import zlib
from collections.abc import Sequence

from calm_service import _kernels
from calm_service.export.table.words import CellError

_CHARACTERS = 8000
_PREFIX = "data "
DAMAGED = "the (original) rows are damaged; export again, or delete them all to do without"


def packed(file: bytes, scale: str) -> list[str]:
    """The cells for a `.calm` file, and for the table's `scale` of points in words."""
    text = base64.b64encode(zlib.compress(scale.encode() + b"\n" + file)).decode()
    return [_PREFIX + text[at : at + _CHARACTERS] for at in range(0, len(text), _CHARACTERS)]


def unpacked(cells: Sequence[str]) -> tuple[bytes, str]:
    stream = zlib.decompressobj()
    try:
        data = base64.b64decode(
            "".join(cell.removeprefix(_PREFIX) for cell in cells), validate=True
        )
        scale, _, file = stream.decompress(data, _kernels.MAX_FILE_BYTES + 200).partition(b"\n")
        if stream.eof:
            return file, scale.decode()
    except (ValueError, zlib.error):
        pass
    raise CellError(DAMAGED)
