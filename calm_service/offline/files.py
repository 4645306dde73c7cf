"""Scoring files."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from calm_service.errors import InputError, ModelError, quoted
from calm_service.files.addresses import is_uri, shown
from calm_service.files.blocks import Selection
from calm_service.files.options import FORMATS, Format, InputFormat, TableOptions, check_choice
from calm_service.files.sources import Location, Source, list_sources
from calm_service.files.table_input import TableInput
from calm_service.model import Model, load
from calm_service.offline import destination
from calm_service.offline.destination import Target
from calm_service.offline.job import FileJob
from calm_service.offline.pipeline import Pipeline
from calm_service.offline.scorer import Scorer
from calm_service.offline.summary import JobSummary
from calm_service.scoring.scores import Direction, Options

if TYPE_CHECKING:
    from calm_service.client import Client


def score_files(
    model: Model | Location,
    input: Location | Iterable[Location],
    output: Location,
    *,
    keep: Sequence[str] = (),
    contributions: bool = False,
    term_values: bool = False,
    reasons: int = 0,
    direction: Direction = "up",
    strict: bool = False,
    rejects: Location | None = None,
    verbatim: bool = False,
    output_format: Format | None = None,
    client: "Client | None" = None,
    progress: Callable[[float], None] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    names: Sequence[str] = (),
    no_header: bool = False,
    skip: int | None = None,
    format: InputFormat | None = None,
    missing: Sequence[str] = (),
    sheet: str | None = None,
) -> JobSummary:
    """Score files, globs or folders, in order and in bounded memory, as `calm score` does.

    Parameters
    ----------
    model : Model, str or Path
        A model or its file or, with a `client`, its name on the worker.
    input : str, Path or list of them
        Files, globs, folders or URIs, or `-` for standard input.
    output : str or Path
        A file, `-` for standard output, or a folder that gets a file for each input.
    keep : list of str
        Columns to pass through unchanged.
    contributions, term_values, reasons, direction, strict
        As in `Model.score_batch`.
    rejects : str or Path, optional
        The file in which bad rows are set aside. Without it, a bad row stops the job.
    verbatim : bool
        Whether CSV cells that a spreadsheet would run go without an apostrophe.
    output_format : {"csv", "parquet", "arrow", "jsonl"}, optional
        If not as the output's extension says.
    client : Client, optional
        The worker that scores.
    progress : callable, optional
        Called with the share of the input that is done.
    separator, decimal, thousands, encoding, names, no_header, skip, format, missing, sheet
        How the input is written, as the command's flags of those names say it.

    Returns
    -------
    JobSummary
        What became of every row.
    """
    started = time.perf_counter()
    options = TableOptions(
        separator, decimal, thousands, encoding, names, no_header, skip, format, missing, sheet
    )
    check_choice("--output-format", output_format, FORMATS)
    keep = (keep,) if isinstance(keep, str) else tuple(dict.fromkeys(keep))
    scorer = _scorer(model, client, Options(contributions, term_values, reasons, direction, strict))
    scorer.output_schema(beside=keep)

    sources, passed = list_sources(input)
    to_folder = destination.is_folder(output, sources)
    if to_folder:
        targets = destination.folder_targets(output, sources, options, output_format, verbatim)
    else:
        targets = [Target.named(output, output_format, verbatim)]
    aside = None if rejects is None else Target.named(rejects, None, verbatim)
    others = [] if isinstance(model, Model) else [model]
    destination.check_apart([*targets, *([aside] if aside else [])], sources, others)
    if not to_folder and not targets[0].may_replace(destination.SCORES):
        raise InputError(
            f"{targets[0].name} holds no scores, and would be lost: remove it, or name another"
        )
    if aside and not aside.may_replace(destination.REJECTS):
        raise InputError(
            f"{aside.name} holds no rejects, and would be lost: remove it, or name another"
        )

    selection = Selection.of_features(scorer.inputs, (*keep, *scorer.input_names))
    # A column that is kept has to come out in the type that it went in with.
    levels = tuple(f.name for f in scorer.inputs if f.levels and f.name not in keep)
    selection = replace(selection, inputs=scorer.input_names, extra=keep, repeating=levels)
    pipeline = Pipeline(scorer, TableInput(sources, options, selection), aside is not None)
    job = FileJob(pipeline, sources, aside, _by_size(sources, progress or (lambda _: None)))
    name = os.fspath(output)
    summary = job.to_folder(name, targets, passed) if to_folder else job.to_file(targets[0])
    faults = {source.name: str(source.fault) for source in passed}
    return summary + JobSummary(seconds=time.perf_counter() - started, passed_over=faults)


def _scorer(model: Model | Location, client: "Client | None", request: Options) -> Scorer:
    if not isinstance(model, Model) and is_uri(os.fspath(model)):
        raise ModelError(f"{shown(model)}: a model is read from a local file only")
    if client is None:
        return Scorer.local(model if isinstance(model, Model) else load(model), request)
    if isinstance(model, Model):
        raise ModelError("with a client, give the model's name on the worker")
    path = Path(model)
    name = path.name.removesuffix(".calm")
    if (
        name != path.name
        and path.is_file()
        and load(path).checksum != client.describe(name).checksum
    ):
        raise ModelError(f"{path} is not what the worker serves: to use that, give {quoted(name)}")
    return Scorer.remote(client, name, request)


def _by_size(
    sources: Sequence[Source], report: Callable[[float], None]
) -> Callable[[Source, float], None]:
    """Turns the share of one file that is done into the share of all."""
    *starts, total = accumulate((source.size for source in sources), initial=0)
    before = {source.path: start for source, start in zip(sources, starts, strict=True)}
    return lambda source, share: report((before[source.path] + share * source.size) / (total or 1))
