"""How names, levels and numbers are spelled inside a cell, and the reading of such a cell.

A level is in single quotes and an unusual name in backticks, and no cell starts with either a
level or a number. So a spreadsheet finds nothing to convert or to run, in any locale.
"""

import math
import re
from collections import deque

from calm_service.definition.schema import Level
from calm_service.errors import quoted

DOUBTFUL = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
"""A number whose mark may stand before decimals or between thousands."""
NUMBER = r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"

_WORD = r"[^\W\d][\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<text>'(?:[^'\\]|\\.)*')|(?P<name>`(?:[^`\\]|\\.)*`)|(?P<word>{_WORD})"""
    rf"|(?P<number>{NUMBER})|(?P<sign><=|>=|[<>()&#]))",
    re.DOTALL,
)
# What a spreadsheet's autocorrection puts in the place of what was typed.
_TYPED = str.maketrans({"‘": "'", "’": "'", "‚": "'", "−": "-", "≤": "<=", "≥": ">="})  # noqa: RUF001
# Words of the table itself, and those that a spreadsheet or pandas reads as something else.
_RESERVED = re.compile(
    r"always|otherwise|and|or|is|not|true|false|na|nan|null|none|inf|infinity"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[0-9.]+|.*_x[0-9a-f]{4}_.*",
    re.IGNORECASE,
)
_ESCAPE = re.compile(r"\\(u\{[0-9a-fA-F]{1,6}\}|.)", re.DOTALL)


class CellError(Exception):
    """What is wrong with a cell. Whoever catches it knows which cell that is."""


def spelled_name(name: str) -> str:
    is_plain = re.fullmatch(_WORD, name) and not _RESERVED.fullmatch(name)
    return name if is_plain else _in_quotes(name, "`")


def spelled_level(level: Level) -> str:
    if isinstance(level, bool):
        return "yes" if level else "no"
    return _in_quotes(level, "'") if isinstance(level, str) else spelled_number(level)


def spelled_number(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(value).removesuffix(".0")


def _in_quotes(text: str, mark: str) -> str:
    def escaped(c: str) -> str:
        if c in (mark, "\\"):
            return "\\" + c
        return c if c.isprintable() and ord(c) not in _TYPED else f"\\u{{{ord(c):x}}}"

    # A workbook spells a control character as _x000D_, and its readers differ over that.
    return mark + re.sub("_(?=x[0-9a-fA-F]{4}_)", r"\\u{5f}", "".join(map(escaped, text))) + mark


def _unquoted(token: str) -> str:
    def plain(match: re.Match[str]) -> str:
        if len(match[1]) == 1:
            return match[1]
        if (code := int(match[1][2:-1], 16)) > 0x10FFFF or 0xD800 <= code < 0xE000:
            raise CellError(f"{quoted(match[0])} is no character")
        return chr(code)

    return _ESCAPE.sub(plain, token[1:-1])


class Words:
    """The tokens of one cell, which are taken from the front. `example` is of a good cell."""

    def __init__(self, text: str, example: str) -> None:
        self._text, self._example = text, example
        self._tokens: deque[tuple[str, str]] = deque()
        text, at = text.translate(_TYPED).rstrip(), 0
        while at < len(text):
            if (match := _TOKEN.match(text, at)) is None:
                raise self.slip()
            self._tokens.append((str(match.lastgroup), match[0].lstrip()))
            at = match.end()

    def slip(self) -> CellError:
        return CellError(f"{quoted(self._text)} cannot be read; write it as in {self._example}")

    def next_are(self, *words: str) -> bool:
        return len(self._tokens) >= len(words) and all(
            self._tokens[place][1].lower() == word for place, word in enumerate(words)
        )

    def take(self, *words: str) -> bool:
        """Take these words or signs, if they come next."""
        if found := self.next_are(*words):
            for _ in words:
                self._tokens.popleft()
        return found

    def name(self) -> str:
        kind, token = self._next("name", "word")
        return _unquoted(token) if kind == "name" else token

    def number(self) -> float:
        return float(self._number(self._next("number")[1]))

    def level(self) -> Level:
        for word, level in (("yes", True), ("true", True), ("no", False), ("false", False)):
            if self.take(word):
                return level
        kind, token = self._next("text", "number")
        return _unquoted(token) if kind == "text" else self._number(token)

    def levels(self) -> tuple[Level, ...]:
        levels = [self.level()]
        while self.take("or"):
            levels.append(self.level())
        return tuple(levels)

    def end(self) -> None:
        if self._tokens:
            raise self.slip()

    def _next(self, *kinds: str) -> tuple[str, str]:
        if not self._tokens or self._tokens[0][0] not in kinds:
            raise self.slip()
        return self._tokens.popleft()

    def _number(self, token: str) -> int | float:
        # A table is written with points and no trailing zeros, so these two were typed.
        if DOUBTFUL.fullmatch(token) and ("," in token or token.endswith("0")):
            raise CellError(f"{quoted(token)} can be read in two ways; write it as 1.5 or 1500")
        if not math.isfinite(value := float(token.replace(",", "."))):
            raise CellError(f"{quoted(token)} is too large")
        return int(token) if re.fullmatch("[-+]?[0-9]{1,20}", token) else value
