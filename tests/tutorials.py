"""Run the pages that show real output. `python -m tests.tutorials` rewrites what they show.

A `console` block holds commands, each after `$ `, and what they print. A `python` block's output
is the `text` block that follows it. A command that ends in `&` is a worker: it gets a free port,
which stands in for the default one until `kill %1`. Progress bars are left out.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, chdir, redirect_stdout
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

ROOT = Path(__file__).parents[1]
TUTORIALS = [ROOT / "README.md", *sorted((ROOT / "docs" / "tutorials").glob("*.md"))]
ADDRESS = "127.0.0.1:50051"
BLOCK = re.compile(
    r"^```console\n(?P<session>.*?)^```"
    r"|^```python\n(?P<code>(?:(?!^```).)*)^```(?:\n\n```text\n(?P<shown>.*?)^```)?",
    re.MULTILINE | re.DOTALL,
)
# A command goes on after a backslash, and inside single quotes.
COMMAND = re.compile(
    r"^\$ (?P<code>(?:\\\n|'[^']*'|.)*)\n(?P<shown>(?:(?!\$ ).*\n)*)", re.MULTILINE
)
# Digests and times differ from run to run.
UNSTEADY = re.compile(r"\b[0-9a-f]{12,}\b|[\d.]+ m?s\b|[\d.,]+ \w? ?rows/s")
NUMBER = re.compile(r"[-−+]?\d+(?:,\d{3})*(?:\.\d+)?")


@dataclass(frozen=True)
class Step:
    """Code that has been run, and the place in its page where its output is shown."""

    code: str
    span: tuple[int, int]
    shown: str
    printed: str


class Session:
    """A shell and an interpreter, in the working folder."""

    def __init__(self, stack):
        self.stack = stack
        self.address = ADDRESS
        self.worker = None
        self.names = {}

    def python(self, code):
        with redirect_stdout(io.StringIO()) as printed:
            exec(code.replace(ADDRESS, self.address), self.names)
        return printed.getvalue()

    def shell(self, command):
        if command == "kill %1":
            self.worker.terminate()
            assert self.worker.wait(60) == 0
            return ""
        command = command.replace(ADDRESS, self.address)
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        variables = {"PATH": path, "CALM_LISTEN": "127.0.0.1:0", "CALM_REMOTE": self.address}
        variables |= {"COLUMNS": "100", "no_proxy": "127.0.0.1"}
        options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
        if command.endswith("&"):
            worker = subprocess.Popen(["bash", "-c", f"exec {command[:-1]}"], **options)
            self.worker = self.stack.enter_context(worker)
            self.stack.callback(worker.kill)
            printed = worker.stdout.readline()
            assert printed.startswith("Serving on"), command
            self.address = printed.split()[-1]
        else:
            done = subprocess.run(["bash", "-c", command], stderr=subprocess.STDOUT, **options)
            assert done.returncode == 0, f"{command}\n{done.stdout}"
            printed = done.stdout
        lines = printed.replace(self.address, ADDRESS).splitlines()
        return "".join(line.rstrip() + "\n" for line in lines if "━" not in line)


def run(text, folder):
    """Each step of a page, run in order in an empty folder that has `scripts` and `../scripts`."""
    (folder / "tutorial").mkdir()
    for place in (folder, folder / "tutorial"):
        (place / "scripts").symlink_to(ROOT / "scripts")
    steps = []
    with chdir(folder / "tutorial"), ExitStack() as stack:
        session = Session(stack)
        for block in BLOCK.finditer(text):
            if block["code"]:
                parts, execute = [block], session.python
            else:
                parts, execute = COMMAND.finditer(text, *block.span("session")), session.shell
            for part in parts:
                printed = execute(part["code"])
                assert part["shown"] is not None or not printed, f"no output after {part['code']}"
                if part["shown"] is not None:
                    steps.append(Step(part["code"], part.span("shown"), part["shown"], printed))
    return steps


def agree(shown, printed):
    """Whether two outputs are the same, but for what a small change of a fit would move.

    That may add a region or move a band's edge. So four fifths of the words must match in
    order, and two thirds of the numbers among them must be close.
    """
    texts = [UNSTEADY.sub("", text) for text in (shown, printed)]
    left, right = (re.findall(rf"{NUMBER.pattern}|[^\W\d]+", text) for text in texts)
    words = (["0" if NUMBER.fullmatch(word) else word for word in side] for side in (left, right))
    matcher = SequenceMatcher(None, *words, autojunk=False)
    close = [
        _close(left[i + k], right[j + k])
        for i, j, size in matcher.get_matching_blocks()
        for k in range(size)
        if NUMBER.fullmatch(left[i + k])
    ]
    return matcher.ratio() >= 0.8 and 3 * sum(close) >= 2 * len(close)


def _close(shown, printed):
    """Within 15%, or two units in the last decimal place that is shown."""
    a, b = (float(text.replace(",", "").replace("−", "-")) for text in (shown, printed))
    decimals = len(shown.partition(".")[2])
    return abs(a - b) <= 0.15 * max(abs(a), abs(b)) + (2 * 10**-decimals if decimals else 0)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]] or TUTORIALS:
        text = page.read_text()
        with tempfile.TemporaryDirectory() as scratch:
            for step in reversed(run(text, Path(scratch))):
                if not agree(step.shown, step.printed):
                    print(f"{page.name}: read the text around `{step.code.splitlines()[0]}` again")
                text = text[: step.span[0]] + step.printed + text[step.span[1] :]
        page.write_text(text)
