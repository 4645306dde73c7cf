"""`calm route`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from calm_service.errors import CalmError, InputError

app = typer.Typer()


@app.command("route")
def route(
    model: Annotated[
        Path, Argument(help="A model's folder of versions, or its name within --repository.")
    ],
    live: Annotated[
        int | None, Option(metavar="V", help="The version for requests that name none.")
    ] = None,
    canary: Annotated[
        int | None, Option(metavar="V", help="A version that gets --share of them.")
    ] = None,
    share: Annotated[float | None, Option(help="From 0 to 1, such as 0.1.")] = None,
    shadow: Annotated[
        int | None, Option(metavar="V", help="A version that is only compared with the live one.")
    ] = None,
    clear: Annotated[
        bool, Option("--clear", help="Remove the route, so that the newest version is live.")
    ] = False,
    repository: Annotated[
        Path, Option(envvar="CALM_REPOSITORY", help="The folder that workers serve.")
    ] = Path(),
) -> None:
    """Set or show which versions of a served model get its requests."""
    from calm_service.format.file import atomic_write
    from calm_service.model import load
    from calm_service.worker.model_files import list_model_files
    from calm_service.worker.routes import ROUTE_FILE, Route, read_route

    folder = repository / model
    listed = {}
    if folder.is_dir():
        listed = list_model_files([folder], {folder}, folder.resolve().name).files
    files = {version: found[0].path for (_, version), found in listed.items()}
    are_numbered = all(f.stem.isdigit() or f.parent.name.isdigit() for f in files.values())
    # A worker takes NAME.calm, beside the folder NAME, for version 1.
    if (flat := Path(f"{folder.absolute()}.calm")).is_file():
        if not folder.is_dir():
            raise CalmError(f"a route is kept in the model's folder: make {folder} first")
        files.setdefault(1, flat)
    if not files or not are_numbered:
        raise CalmError(
            f"{folder} is no folder of versions, such as 1.calm and 2.calm: give the path of the "
            "model's folder, or its name and --repository"
        )
    if live is None and (canary, share, shadow) != (None, None, None):
        raise InputError("--live is needed too, since each call sets the whole route")
    if clear and live is not None:
        raise InputError("--clear and --live contradict each other")
    if (canary is None) != (share is None):
        raise InputError("--canary and --share go together")
    if clear:
        (folder / ROUTE_FILE).unlink(missing_ok=True)
    elif live is not None:
        wanted = Route(live, canary, share or 0.0, shadow)
        models = {v: load(files[v]) for v in wanted.roles.values() if v in files}
        for role in wanted.roles:
            if fault := wanted.fault(role, models):
                raise CalmError(f"{folder}: {fault}")
        with atomic_write(folder / ROUTE_FILE) as temporary:
            temporary.write_text(wanted.text())
    if (found := read_route(folder / ROUTE_FILE)) is None:
        print(f"There is no route, so the newest version, {max(files)}, gets every request.")
        return
    for role, version in found.roles.items():
        print(f"{role:6}  version {version}  {100 * found.shares[role]:.6g}% of requests")
        if version not in files:
            print(
                f"warning: {folder} has no version {version} to be {role}: put its file back, or "
                "set another route",
                file=sys.stderr,
            )
