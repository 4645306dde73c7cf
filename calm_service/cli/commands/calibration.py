"""`calm calibration`: reading and steering what a worker learns from feedback."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from calm_service.cli.flag_groups import Command, flag_group
from calm_service.cli.outputs import check_no_table, check_output, check_replacement
from calm_service.cli.remote import LOCAL_WORKER, Credentials, Remote, with_credentials
from calm_service.errors import InputError

if TYPE_CHECKING:
    from calm_service.client import Client
    from calm_service.protocol.feedback import CalibrationState, CategoryState

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Read and steer what a worker learns from feedback.")
app.add_typer(group, name="calibration")

Name = Annotated[str, Argument(metavar="MODEL", help="A served model's name.")]
HoldNumber = Annotated[
    int | None, Option(min=1, help="One hold, by its number in status. [default: all]")
]


@dataclass(frozen=True, kw_only=True)
class ServedVersion:
    """The flags that say which worker, and which version of the model, a command acts on."""

    version: Annotated[
        int | None, Option(min=0, help="A served one. [default: the live version]")
    ] = None
    digest: Annotated[
        str, Option(help="Of a retired version, in place of --version.", show_default=False)
    ] = ""
    remote: Remote = LOCAL_WORKER
    credentials: Credentials

    @contextmanager
    def connect(self, model: str) -> Iterator[tuple["Client", str]]:
        """A client, and the version's digest, which is empty for the live one."""
        if self.version is not None and self.digest:
            raise InputError("give --version or --digest, not both")
        with self.credentials.connect(self.remote) as client:
            if self.version is None:
                yield client, self.digest
            else:
                yield client, client.describe(model, version=self.version).digest


def _command(function: Command) -> Command:
    """Add a command to the group, with flags in the place of its parameter `served`."""
    return group.command()(with_credentials(flag_group("served", ServedVersion)(function)))


@_command
def status(
    model: Name,
    revision: Annotated[
        int | None, Option(min=0, help="Show its slopes and biases, not the latest's.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    *,
    served: ServedVersion,
) -> None:
    """Show each category's counts, slope, bias and log loss, and what is held and why."""
    from calm_service.render.document import Section, as_text
    from calm_service.render.numbers import counted

    with served.connect(model) as (client, digest):
        state = client.calibration_state(model, digest=digest, revision=revision)
    if as_json:
        print(
            json.dumps(asdict(state) | {"held": state.held}, indent=2, default=datetime.isoformat)
        )
        return
    busiest = sorted(state.categories.items(), key=lambda named: -named[1].events)
    facts = [
        ("digest", state.digest),
        ("category column", state.calibrate_by or "none"),
        ("half-life", "none" if state.half_life is None else f"{state.half_life:,g} events"),
        ("serving", _serving(state)),
        ("held", counted(state.held, "event")),
        ("in the label window", counted(state.waiting, "event")),
    ]
    table = Section(
        f"Revision {state.revision}, of {state.made_at:%Y-%m-%d %H:%M:%S} UTC",
        "<>>>>>>",
        [_cells(*named) for named in [("(all)", state.overall), *busiest]],
        ("category", "events", "weight", "positives", "slope", "bias", "log loss"),
        "Log loss is raw → calibrated, with each event scored before it was learned.",
    )
    holds = Section(
        "Held feedback",
        ">><<",
        [
            [str(h.number), f"{h.events:,}", f"{h.since:%Y-%m-%d %H:%M}", h.reason]
            for h in state.holds
        ],
        ("hold", "events", "since (UTC)", "why"),
        "It is stored, but not learned. See calm calibration accept, and discard.",
    )
    print(as_text([Section(state.model, "<<", facts), *[holds] * bool(state.holds), table]))


@_command
def accept(model: Name, hold: HoldNumber = None, *, served: ServedVersion) -> None:
    """Learn feedback that is held."""
    with served.connect(model) as (client, digest):
        print(_still_held(client.accept_feedback(model, hold=hold, digest=digest)))


@_command
def discard(model: Name, hold: HoldNumber = None, *, served: ServedVersion) -> None:
    """Drop feedback that is held. Its ids may then be sent again."""
    with served.connect(model) as (client, digest):
        print(_still_held(client.discard_feedback(model, hold=hold, digest=digest)))


@_command
def freeze(
    model: Name,
    revision: Annotated[
        int | None, Option(min=0, help="An earlier one; 0 is the model file's.")
    ] = None,
    *,
    served: ServedVersion,
) -> None:
    """Keep serving one revision, while learning goes on."""
    with served.connect(model) as (client, digest):
        print(_serving(client.freeze_calibration(model, digest=digest, revision=revision)))


@_command
def release(model: Name, *, served: ServedVersion) -> None:
    """Serve the latest revision again."""
    with served.connect(model) as (client, digest):
        print(_serving(client.release_calibration(model, digest=digest)))


@_command
def reset(
    model: Name,
    waiting: Annotated[
        bool, Option("--waiting", help="Also drop the events in the label window.")
    ] = False,
    *,
    served: ServedVersion,
) -> None:
    """Forget what is learned or held, and start again from the model file's calibrator."""
    with served.connect(model) as (client, digest):
        print(_serving(client.reset_calibration(model, digest=digest, waiting=waiting)))


@_command
def export(
    model: Name,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .calm file.")],
    revision: Annotated[int | None, Option(min=0, help="In place of the one being served.")] = None,
    *,
    served: ServedVersion,
) -> None:
    """Save the model with one revision of its calibrator."""
    check_output(output, *served.credentials.files)
    check_no_table(output)
    with served.connect(model) as (client, digest):
        exported = client.export_calibration(model, digest=digest, revision=revision)
    check_replacement(output, exported)
    exported.save(output)
    what = "the model with" if exported.logit_source is None else "only the calibrator, at"
    print(f"saved {what} revision {exported.calibrator_revision}", file=sys.stderr)


def _serving(state: "CalibrationState") -> str:
    words = f"revision {state.served_revision}"
    words += f", frozen; the latest is {state.latest_revision}" if state.frozen else ", the latest"
    return words if state.up_to_date else f"{words}; newer feedback is about to be fitted"


def _still_held(state: "CalibrationState") -> str:
    return f"events still held: {state.held:,}; serving {_serving(state)}"


def _cells(name: str, state: "CategoryState") -> list[str]:
    losses = "" if not state.weight else f"{state.log_loss_before:.4f} → {state.log_loss_after:.4f}"
    counts = (f"{round(n, 2):,.10g}" for n in (state.events, state.weight, state.positives))
    return [name, *counts, f"{state.slope:.3f}", f"{state.bias:+.3f}", losses]
