"""CSV, as blocks of text cells, without the lines that are no rows of the table."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from calm_service.data.text_arrays import text_array, text_bytes
from calm_service.errors import InputError
from calm_service.files.blocks import BLANK, TITLE, TOTAL, Block, BrokenRow, Selection
from calm_service.files.csv_layout import Layout, find_layout
from calm_service.files.csv_splitter import RowSplitter, Split
from calm_service.files.options import TableOptions
from calm_service.files.sources import Source
from calm_service.files.text_lines import ROW_LIMIT, TextLines, open_text
from calm_service.files.totals import LABEL_WORD, LAST_ROWS, find_totals, may_end_in_sums

HEAD_LINES = 100
_TAIL_CHARACTERS = 1 << 16


def read_csv(source: Source, options: TableOptions, selection: Selection) -> Iterator[Block]:
    opener = partial(open_text, source, options.encoding)
    return read_text_table(opener, options, selection, source.is_repeatable)


def read_text_table(
    opener: Callable[[], AbstractContextManager[TextLines]],
    options: TableOptions,
    selection: Selection,
    is_repeatable: bool,
) -> Iterator[Block]:
    """Each block waits until the next is split, since the last may end in totals."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * ROW_LIMIT))
    with opener() as file:
        layout, text = _head(file, options, selection)
        splits = _rows(file, text, layout, _picked(layout, selection))
        last, first_row = next(splits), 0
        left_out = Counter({TITLE: layout.title_lines}) + last.block.left_out
        for split in splits:
            left_out += split.block.left_out
            if last.text and _is_short(split):
                last = _joined(last, split)
            elif len(split.block.cells):
                yield replace(last.block, left_out=Counter(), separator=layout.separator)
                last, first_row = split, first_row + len(last.block.cells)
    block = replace(
        last.block, left_out=left_out, separator=layout.separator, progress=file.progress
    )
    ending = last.text.rstrip(f' \r\n"{layout.separator}')[-_TAIL_CHARACTERS:].splitlines()
    is_labelled = any(map(LABEL_WORD.search, ending[-2 * LAST_ROWS :]))
    if len(layout.names) == 1 or not (is_labelled or may_end_in_sums(block.cells)):
        yield block
        return
    every = {str(index): index for index in range(len(layout.names))}
    if first_row and is_repeatable:
        with opener() as file:
            again = _rows(file, _head(file, options, selection)[1], layout, every)
            totals = find_totals(split.block.cells for split in again)
        totals = {row - first_row: adds_up for row, adds_up in totals.items()}
    else:
        cells = RowSplitter(layout, every).split(last.text, lambda _: "").block.cells
        totals = find_totals([cells.slice(0, len(block.cells))])
    if min(totals, default=0) < 0:
        raise InputError("it is a subtotal: take those out of the file", first_row + min(totals))
    yield _without_totals(block, totals)


def _head(file: TextLines, options: TableOptions, selection: Selection) -> tuple[Layout, str]:
    """The layout, and the first of the text below the header."""
    for _ in islice(iter(file.line, ""), options.skip or 0):
        pass
    text = file.block().removeprefix("\ufeff")
    head = list(islice(io.StringIO(text, newline=""), HEAD_LINES))
    layout = find_layout(head, options, selection.wanted)
    return layout, text[sum(map(len, head[: layout.first_line])) :]


def _picked(layout: Layout, selection: Selection) -> dict[str, int]:
    try:
        return selection.pick(layout.names)
    except InputError as error:
        if len(layout.names) > 1:
            raise
        advice = "if the file has more, give its --separator, or --skip the lines above them"
        raise InputError(f"{error.reason}; {advice}", column=error.column) from None


def _rows(file: TextLines, text: str, layout: Layout, picked: dict[str, int]) -> Iterator[Split]:
    """Rows of empty cells keep their place, unless they only pad the table's end."""
    splitter, rows = RowSplitter(layout, picked), 0
    # Each run of such rows, with its cells only where some hold spaces.
    waiting: list[tuple[int, pa.Table | None]] = []
    while True:
        try:
            block, text, empty_rows = splitter.split(text, file.line)
        except InputError as error:
            raise InputError(error.reason, rows + (error.row or 0)) from None
        rows += len(block.cells)
        cells = block.cells.slice(0, len(block.cells) - empty_rows)
        if len(cells):
            for count, spaced in waiting:
                held = spaced or pa.table(dict.fromkeys(picked, text_array([""] * count)))
                yield Split(Block(held, progress=file.progress), "")
            waiting.clear()
        if empty_rows:
            ending = block.cells.slice(len(cells))
            has_spaces = any(len(text_bytes(c)) for column in ending.columns for c in column.chunks)
            waiting.append((empty_rows, ending if has_spaces else None))
        yield Split(replace(block, cells=cells, progress=file.progress), text)
        if not (text := file.block()):
            padding = Counter({BLANK: sum(count for count, _ in waiting)})
            yield Split(Block(cells.slice(0, 0), left_out=padding), "")
            return


def _is_short(split: Split) -> bool:
    """Whether it may be only the last of several rows of totals."""
    return 0 < len(split.block.cells) < LAST_ROWS and 0 < len(split.text) < _TAIL_CHARACTERS


def _joined(first: Split, second: Split) -> Split:
    one, other = first.block, second.block
    broken = one.broken | {len(one.cells) + row: each for row, each in other.broken.items()}
    cells = pa.concat_tables([one.cells, other.cells])
    return Split(replace(other, cells=cells, broken=broken), first.text + second.text)


def _without_totals(block: Block, totals: dict[int, bool]) -> Block:
    reason = "it is labelled as a total or a count, but the rows above do not add up to it"
    broken = block.broken | {row: BrokenRow(reason, "") for row in totals if not totals[row]}
    sums = [row for row in totals if totals[row]]
    staying = np.delete(np.arange(len(block.cells)), sums)
    return replace(
        block,
        cells=block.cells.take(staying) if sums else block.cells,
        broken={int(np.searchsorted(staying, row)): broken[row] for row in sorted(broken)},
        left_out=block.left_out + Counter({TOTAL: len(sums)}),
    )
