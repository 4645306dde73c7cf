"""`calm drift`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from typer import Argument, Option

from calm_service.cli.remote import LOCAL_WORKER, Credentials, Remote, with_credentials

app = typer.Typer()


@app.command("drift")
@with_credentials
def drift(
    model: Annotated[str, Argument(help="A served model's name.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    remote: Remote = LOCAL_WORKER,
    *,
    credentials: Credentials,
) -> None:
    """Show how far the rows that a worker has scored lately are from the training rows."""
    from calm_service.analysis.drift import verdict
    from calm_service.render.document import Section, as_text
    from calm_service.render.drift import LOWER_BOUND_NOTE, index_words, score_name
    from calm_service.render.numbers import counted

    with credentials.connect(remote) as client:
        versions = client.drift(model)
    if as_json:
        print(json.dumps(list(map(asdict, versions)), indent=2))
        return
    sections = []
    for found in versions:
        score = score_name(found.is_score_estimated)
        indexes = sorted(found.features.items(), key=lambda named: -named[1].index)
        indexes = [(score, found.score), *indexes] if found.score else indexes
        rows = [
            [
                index_words(i.index, i.is_lower_bound),
                verdict(i.index, i.chance, i.is_lower_bound),
                name,
            ]
            for name, i in indexes
        ]
        title = f"Version {found.version}, in a sample of {counted(found.rows, 'recent row')}"
        note = "" if rows else "The model keeps no training histograms to compare with."
        note = LOWER_BOUND_NOTE if any(i.is_lower_bound for _, i in indexes) else note
        sections.append(Section(title, "><<", rows, ["PSI", "", "feature"], note))
    print(as_text(sections) or "This worker has scored no row of it within its --drift-window.")
