"""One input file, read, scored and written at the same time."""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from calm_service.data.columns import folded
from calm_service.errors import InputError
from calm_service.files.blocks import BLANK, Block
from calm_service.files.number_marks import as_written
from calm_service.files.reading import naming_file
from calm_service.files.sources import Source
from calm_service.files.table_input import TableInput
from calm_service.files.writers import TableWriter
from calm_service.offline.rejects import rejects_table
from calm_service.offline.scorer import Scorer
from calm_service.offline.summary import JobSummary
from calm_service.scoring.scores import Scores

_SCORING_THREADS = 2
# Enough to keep the other stages busy while a row group is written. It bounds the memory.
_BLOCKS_AHEAD = 4


@dataclass(frozen=True)
class _Scored:
    block: Block
    table: pa.Table
    errors: dict[int, InputError]
    summary: JobSummary


@dataclass(frozen=True)
class Pipeline:
    scorer: Scorer
    input: TableInput
    set_aside: bool
    """Whether a bad row is rejected, rather than the end of the job."""

    @property
    def keep(self) -> tuple[str, ...]:
        return self.input.selection.extra

    def run(
        self,
        source: Source,
        output: TableWriter,
        rejects: TableWriter | None,
        progress: Callable[[Source, float], None],
        in_folder: bool = False,
    ) -> JobSummary:
        # A column that the output's folders spell out would clash with a copy in the file.
        spelled = set(map(folded, source.partition)) if in_folder else set()
        hidden = [name for name in self.keep if folded(name) in spelled]
        blocks = self.input.blocks(source)
        summary = JobSummary(files=1)
        with ThreadPoolExecutor(1) as reading, ThreadPoolExecutor(_SCORING_THREADS) as scoring:
            work = (scoring.submit(self._scored, source, block) for block in blocks)
            pending = deque(reading.submit(next, work, None) for _ in range(_BLOCKS_AHEAD))
            while (future := pending.popleft().result()) is not None:
                scored = future.result()
                pending.append(reading.submit(next, work, None))
                with naming_file(source.name):
                    output.write(scored.table.drop_columns(hidden))
                if rejects is not None and scored.errors:
                    names = self.input.selection.wanted
                    rejects.write(rejects_table(source, scored.block, scored.errors, names))
                summary += scored.summary
                progress(source, scored.block.progress)
        return summary

    def _scored(self, source: Source, block: Block) -> _Scored:
        inputs = block.plain.select(self.scorer.input_names)
        errors = {row: InputError(broken.reason, row) for row, broken in block.broken.items()}
        with naming_file(source.name, block.first_row):
            scores = None if errors else self._scores_unless_bad(inputs)
            if scores is None:
                for error in self.scorer.bad_rows(inputs):
                    errors.setdefault(cast(int, error.row), as_written(error, block.cells, inputs))
                if errors and not self.set_aside:
                    raise errors[min(errors)]
                scores = self.scorer.score(_without(inputs, errors))
        kept = _without(block.cells.select(self.keep), errors)
        columns = dict(zip(self.keep, kept.columns, strict=True)) | self.scorer.columns(scores)
        summary = JobSummary(
            rows=len(scores),
            rejected=len(errors),
            rejected_by=Counter(e.column for e in errors.values() if e.column is not None),
            left_out=+block.left_out,
            blank_rows=block.left_out[BLANK],
            missing=scores.missing,
            unseen=scores.unseen,
        )
        return _Scored(block, pa.table(columns), errors, summary)

    def _scores_unless_bad(self, inputs: pa.Table) -> Scores | None:
        try:
            return self.scorer.score(inputs)
        except InputError as error:
            if error.row is None:
                raise
            return None


def _without(table: pa.Table, rows: dict[int, InputError]) -> pa.Table:
    if not rows or not table.num_columns:
        return table
    return table.take(np.delete(np.arange(len(table)), list(rows)))
