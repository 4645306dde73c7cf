"""MkDocs hooks, which add the pages that docs/ does not hold.

Those are the README, the changelog, the generated reference, and each other file of the repository
that a page links to. Pages keep links that work in the repository, and they are rewritten here.
"""

import os
import re
from pathlib import Path

import reference
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
MOVED = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)#\s]+(?=[^)\s]*\))")


def place(path: Path) -> str:
    """Where a file or folder of the repository is on the site."""
    if path in MOVED:
        return MOVED[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    if path.suffix == ".proto":
        return reference.proto_place(path)
    return f"source/{path.relative_to(ROOT).as_posix()}.md"


def as_markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir())
        return title + "".join(f"- `{name}`\n" for name in names)
    return f"{title}````{path.suffix[1:]}\n{path.read_text()}````\n"


def relinked(path: Path) -> tuple[str, list[Path]]:
    """A page with the site's links, and the files outside docs/ that those lead to."""
    outside = []

    def on_site(link: re.Match) -> str:
        target = (path.parent / link[0]).resolve()
        # A link to nothing stays as it is, for MkDocs to report.
        if not target.exists():
            return link[0]
        if not target.is_relative_to(DOCS):
            outside.append(target)
        return os.path.relpath(place(target), Path(place(path)).parent)

    text = as_markdown(path)
    return LINK.sub(on_site, text) if path.suffix == ".md" else text, outside


def on_files(files, config):
    sections = reference.sections()
    pages = {uri: text for section in sections.values() for uri, text in section.items()}
    waiting = [*MOVED, *DOCS.rglob("*.md")]
    while waiting:
        path = waiting.pop()
        if place(path) not in pages:
            pages[place(path)], outside = relinked(path)
            waiting += outside
    for uri, text in pages.items():
        if written := files.get_file_from_path(uri):
            written.content_string = text
        else:
            files.append(File.generated(config, uri, content=text))

    (entries,) = (tab["Reference"] for tab in config.nav if "Reference" in tab)
    entries[1:1] = [{title: list(section)} for title, section in sections.items()]
    return files
