"""`calm score`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_output
from calm_service.cli.remote import Credentials, with_credentials
from calm_service.cli.table_flags import name_list, with_table_flags
from calm_service.errors import InputError, printable, quoted
from calm_service.files.addresses import is_uri
from calm_service.files.options import Format, TableOptions

if TYPE_CHECKING:
    from calm_service.offline.summary import JobSummary

app = typer.Typer()
_NAMES_SHOWN = 5


@app.command("score")
@with_table_flags
@with_credentials
def score(
    model: Annotated[
        str,
        Argument(metavar="MODEL", help="A .calm file or, with --remote, a served model's name."),
    ],
    input: Annotated[
        list[str], Argument(metavar="INPUT...", help="Files, globs, folders or URIs, or -.")
    ],
    output: Annotated[
        str, Option("--output", "-o", metavar="PATH", help="A file, a folder, or -.")
    ] = "-",
    keep: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns to pass through unchanged.")
    ] = None,
    contributions: Annotated[
        bool, Option("--contributions", help="Add each feature's share of the score.")
    ] = False,
    term_values: Annotated[
        bool, Option("--term-values", help="Add what each term reads on its curve.")
    ] = False,
    reasons: Annotated[
        int, Option(min=0, metavar="K", help="Add the K features that moved each score most.")
    ] = 0,
    direction: Annotated[
        Literal["up", "down", "either"] | None, Option(help="Of the reasons. [default: up]")
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Refuse missing values and levels that were not learned.")
    ] = False,
    rejects: Annotated[
        str | None, Option(metavar="FILE", help="Set bad rows aside here, and go on.")
    ] = None,
    verbatim: Annotated[
        bool, Option("--verbatim", help="Put no apostrophe before a formula in CSV.")
    ] = False,
    output_format: Annotated[Format | None, Option(help="As --format, for the output.")] = None,
    remote: Annotated[str | None, Option(metavar="ADDRESS", help="Score on this worker.")] = None,
    *,
    credentials: Credentials,
    options: TableOptions,
) -> None:
    """Score the rows of CSV, Parquet, Arrow, JSON Lines, workbook or Delta files."""
    # Scoring uses no BLAS, whose threads spin for a while when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from calm_service.offline.files import score_files

    if direction is not None and not reasons:
        raise InputError("--direction needs --reasons")
    if remote is None and credentials != Credentials():
        raise InputError("--token-file, --tls, --ca, --cert, --key and --insecure need --remote")
    for written in filter(None, (output, rejects)):
        if not is_uri(written):
            check_output(Path(written), *credentials.files)
    with ExitStack() as stack:
        client = None if remote is None else stack.enter_context(credentials.connect(remote))
        shows_bar = sys.stderr.isatty() and not (output == "-" and sys.stdout.isatty())
        summary = score_files(
            model,
            input,
            output,
            keep=name_list(keep),
            contributions=contributions,
            term_values=term_values,
            reasons=reasons,
            direction=direction or "up",
            strict=strict,
            rejects=rejects,
            verbatim=verbatim,
            output_format=output_format,
            client=client,
            progress=stack.enter_context(_progress_bar()) if shows_bar else None,
            **asdict(options),
        )
    print(*_summary_lines(summary), sep="\n", file=sys.stderr)


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Scoring", total=None)
        # With no total, as for a pipe or compressed text, the bar pulses.
        yield lambda share: bar.update(task, completed=share, total=1.0 if share else None)


def _summary_lines(summary: "JobSummary") -> Iterator[str]:
    from calm_service.render.numbers import by_column, counted

    rate = (summary.rows - summary.resumed_rows) / summary.seconds
    files = f" from {summary.files:,} files" if summary.files > 1 else ""
    rows = counted(summary.rows, "row")
    yield f"scored {rows}{files} in {summary.seconds:.2f} s ({rate:,.0f} rows/s)"
    for label, count in (
        ("files finished earlier, and skipped", summary.resumed_files),
        ("earlier results removed, since their input has a new one", summary.removed_files),
        ("rows rejected", summary.rejected),
        *((f"  for {quoted(name)}", count) for name, count in summary.rejected_by.items()),
        ("  for the row as a whole", summary.rejected - sum(summary.rejected_by.values())),
        *((f"{cause} left out", count) for cause, count in summary.left_out.items()),
        ("cells given an apostrophe, so that no spreadsheet runs them", summary.escaped),
    ):
        if count:
            yield f"{label}: {count:,}"
    named: dict[str, list[str]] = {}
    for name, cause in summary.passed_over.items():
        named.setdefault(f"files passed over as {cause}", []).append(name)
    for name, fault in summary.kept_results.items():
        whose = f"inputs that are now {fault}" if fault else "other or archived inputs"
        label = f"results of {whose}, still in the folder and perhaps of another model or options"
        named.setdefault(label, []).append(name)
    for label, names in named.items():
        more = ", ..." if len(names) > _NAMES_SHOWN else ""
        yield f"{label}: {len(names):,} ({printable(', '.join(names[:_NAMES_SHOWN]))}{more})"
    for label, counts in (("missing values", summary.missing), ("unseen levels", summary.unseen)):
        yield f"{label}: {by_column(counts) or 'none'}"
