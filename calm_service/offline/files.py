"""Scoring files."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from calm_service.errors import ModelError, quoted
from calm_service.offline import destination
from calm_service.offline.destination import Target
from calm_service.offline.job import Job
from calm_service.offline.pipeline import Pipeline
from calm_service.offline.scorer import Request, Scorer
from calm_service.offline.summary import JobSummary
from calm_service.scoring.model import Model, load
from calm_service.scoring.scores import Direction
from calm_service.tables.options import FORMATS, Format, TableOptions, check_choice
from calm_service.tables.sources import Location, Source, find_sources

if TYPE_CHECKING:
    from calm_service.client import Client


def score_files(
    model: Model | Location,
    input: Location | Iterable[Location],
    output: Location,
    *,
    keep: Sequence[str] = (),
    contributions: bool = False,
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
    format: Format | None = None,
) -> JobSummary:
    """Score files, globs or folders, in order and in bounded memory, as `calm score` does.

    `model` is a model or its file or, with a `client`, its name on the worker. `output` is a
    file, or a folder that gets a file for each input. `progress` is called with the share done.
    The other keywords are the command's flags.
    """
    started = time.perf_counter()
    options = TableOptions(separator, decimal, thousands, encoding, names, no_header, skip, format)
    check_choice("--output-format", output_format, FORMATS)
    keep = (keep,) if isinstance(keep, str) else tuple(dict.fromkeys(keep))
    scorer = _scorer(model, client, Request(contributions, reasons, direction, strict))
    scorer.output_schema(beside=keep)

    sources = find_sources(input)
    to_folder = destination.is_folder(output, sources)
    if to_folder:
        targets = destination.folder_targets(output, sources, options, output_format, verbatim)
    else:
        targets = [Target.named(output, output_format, verbatim)]
    aside = None if rejects is None else Target.named(rejects, None, verbatim)
    inputs: list[Location]
    inputs = [path for s in sources if s.filesystem is None for path in (s.origin, s.path)]
    inputs += [] if isinstance(model, Model) else [model]
    destination.check_apart([*targets, *([aside] if aside else [])], inputs)

    pipeline = Pipeline(scorer, options, keep, set_aside=aside is not None)
    job = Job(pipeline, sources, aside, _by_size(sources, progress or (lambda _: None)))
    summary = job.to_folder(os.fspath(output), targets) if to_folder else job.to_file(targets[0])
    return summary + JobSummary(seconds=time.perf_counter() - started)


def _scorer(model: Model | Location, client: "Client | None", request: Request) -> Scorer:
    if client is None:
        return Scorer.local(model if isinstance(model, Model) else load(model), request)
    if isinstance(model, Model):
        raise ModelError("with a client, give the model's name on the worker")
    path = Path(model)
    name = path.name.removesuffix(".calm")
    if (
        name != path.name
        and path.is_file()
        and load(path)._checksum() != client.describe(name).checksum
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
