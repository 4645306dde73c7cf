"""Scoring files."""

import os
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calm_service.offline import destination
from calm_service.offline.destination import Target
from calm_service.offline.job import Job
from calm_service.offline.pipeline import Pipeline
from calm_service.offline.scorer import Request, Scorer
from calm_service.offline.summary import JobSummary
from calm_service.scoring.model import Model, load
from calm_service.scoring.scores import Direction
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import Location, Source, find_sources

if TYPE_CHECKING:
    from calm_service.client import Client


def score_files(
    model: Model | Location,
    source: Location,
    output: Location,
    *,
    keep: Sequence[str] = (),
    contributions: bool = False,
    reasons: int = 0,
    direction: Direction = "up",
    strict: bool = False,
    rejects: Location | None = None,
    verbatim: bool = False,
    output_format: str | None = None,
    client: "Client | None" = None,
    progress: Callable[[float], None] | None = None,
    **table_options: Any,
) -> JobSummary:
    """Score a file, a glob or a folder, in order and in bounded memory, as `calm score` does.

    `model` is a model or its file or, with a `client`, its name on the worker. `output` is a
    file, or a folder that gets a file for each input. `progress` is called with the share done.
    `table_options` are `separator`, `decimal`, `thousands`, `encoding`, `names`, `no_header`,
    `skip` and `format`.
    """
    started = time.perf_counter()
    options = TableOptions(**table_options)
    destination.check_format(output_format)
    keep = (keep,) if isinstance(keep, str) else tuple(dict.fromkeys(keep))
    scorer = _scorer(model, client, Request(contributions, reasons, direction, strict))
    scorer.output_schema(beside=keep)

    sources = find_sources(source)
    to_folder = destination.is_folder(output, sources)
    if to_folder:
        targets = destination.folder_targets(output, sources, options, output_format, verbatim)
    else:
        targets = [Target.named(output, output_format, verbatim)]
    aside = None if rejects is None else Target.named(rejects, None, verbatim)
    inputs = [source, *(s.path for s in sources if s.filesystem is None)]
    inputs += [] if isinstance(model, Model) else [model]
    destination.check_apart([*targets, *([aside] if aside else [])], inputs)

    pipeline = Pipeline(scorer, options, keep, set_aside=aside is not None)
    job = Job(pipeline, sources, aside, _by_size(sources, progress or (lambda _: None)))
    if to_folder:
        origin = str(source if sources[0].filesystem else Path(source).absolute())
        summary = job.to_folder(os.fspath(output), targets, origin)
    else:
        summary = job.to_file(targets[0])
    summary.seconds = time.perf_counter() - started
    return summary


def _scorer(model: Model | Location, client: "Client | None", request: Request) -> Scorer:
    if client is None:
        return Scorer.local(model if isinstance(model, Model) else load(model), request)
    if isinstance(model, Model):
        raise TypeError("with a client, give the model's name on the worker")
    return Scorer.remote(client, Path(model).name.removesuffix(".calm"), request)


def _by_size(
    sources: Sequence[Source], report: Callable[[float], None]
) -> Callable[[Source, float], None]:
    """Turns the share of one file that is done into the share of all."""
    *starts, total = accumulate((source.size for source in sources), initial=0)
    before = {source.path: start for source, start in zip(sources, starts, strict=True)}
    return lambda source, share: report((before[source.path] + share * source.size) / (total or 1))
