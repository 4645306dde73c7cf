"""`calm calibration`: reading and steering what a worker learns from feedback."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from calm_service.cli.remote import Credentials, with_credentials

if TYPE_CHECKING:
    from calm_service.wire.feedback import CalibrationState, CategoryState

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Read and steer what a worker learns from feedback.")
app.add_typer(group, name="calibration")

_ADDRESS = "127.0.0.1:50051"
Name = Annotated[str, Argument(metavar="MODEL", help="A served model's name.")]
Remote = Annotated[str, Option(metavar="ADDRESS", envvar="CALM_REMOTE", help="The worker.")]
Digest = Annotated[
    str, Option(help="Of an older or retired version. [default: the newest]", show_default=False)
]


@group.command("status")
@with_credentials
def status(
    model: Name,
    revision: Annotated[
        int | None, Option(min=0, max=2**62, help="Show its slopes and biases, not the latest's.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    digest: Digest = "",
    remote: Remote = _ADDRESS,
    *,
    credentials: Credentials,
) -> None:
    """Show each category's counts, slope, bias, and log loss before and after."""
    from calm_service.views.document import Section, as_text

    with credentials.connect(remote) as client:
        state = client.calibration_state(model, digest=digest, revision=revision)
    if as_json:
        print(json.dumps(asdict(state) | {"made_at": state.made_at.isoformat()}, indent=2))
        return
    busiest = sorted(state.categories.items(), key=lambda named: -named[1].events)
    facts = [
        ("digest", state.digest),
        ("category column", state.calibrate_by or "none"),
        ("half-life", "none" if state.half_life is None else f"{state.half_life:,g} events"),
        ("serving", _serving(state)),
    ]
    table = Section(
        f"Revision {state.revision}, of {state.made_at:%Y-%m-%d %H:%M:%S} UTC",
        "<>>>>>>",
        [_cells(*named) for named in [("(all)", state.overall), *busiest]],
        ("category", "events", "weight", "positives", "slope", "bias", "log loss"),
        "Log loss is raw → calibrated, with each event scored before it was learned.",
    )
    print(as_text([Section(state.model, "<<", facts), table]))


@group.command("freeze")
@with_credentials
def freeze(
    model: Name,
    revision: Annotated[
        int | None, Option(min=0, max=2**62, help="An earlier one; 0 is the model file's.")
    ] = None,
    digest: Digest = "",
    remote: Remote = _ADDRESS,
    *,
    credentials: Credentials,
) -> None:
    """Keep serving one revision, while learning goes on."""
    with credentials.connect(remote) as client:
        print(_serving(client.freeze_calibration(model, digest=digest, revision=revision)))


@group.command("release")
@with_credentials
def release(
    model: Name, digest: Digest = "", remote: Remote = _ADDRESS, *, credentials: Credentials
) -> None:
    """Serve the latest revision again."""
    with credentials.connect(remote) as client:
        print(_serving(client.release_calibration(model, digest=digest)))


@group.command("reset")
@with_credentials
def reset(
    model: Name, digest: Digest = "", remote: Remote = _ADDRESS, *, credentials: Credentials
) -> None:
    """Forget all feedback, and start again from the model file's calibrator."""
    with credentials.connect(remote) as client:
        print(_serving(client.reset_calibration(model, digest=digest)))


@group.command("export")
@with_credentials
def export(
    model: Name,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .calm file.")],
    revision: Annotated[
        int | None, Option(min=0, max=2**62, help="In place of the one being served.")
    ] = None,
    digest: Digest = "",
    remote: Remote = _ADDRESS,
    *,
    credentials: Credentials,
) -> None:
    """Save the model with one revision of its calibrator."""
    with credentials.connect(remote) as client:
        exported = client.export_calibration(model, digest=digest, revision=revision)
    exported.save(output)
    what = "the model with" if exported.logit_source is None else "only the calibrator, at"
    print(f"saved {what} revision {exported.calibrator_revision}", file=sys.stderr)


def _serving(state: "CalibrationState") -> str:
    words = f"revision {state.served_revision}"
    words += f", frozen; the latest is {state.latest_revision}" if state.frozen else ", the latest"
    return words if state.up_to_date else f"{words}; newer feedback is about to be fitted"


def _cells(name: str, state: "CategoryState") -> list[str]:
    losses = "" if not state.weight else f"{state.log_loss_before:.4f} → {state.log_loss_after:.4f}"
    counts = (f"{round(n, 2):,.10g}" for n in (state.events, state.weight, state.positives))
    return [name, *counts, f"{state.slope:.3f}", f"{state.bias:+.3f}", losses]
