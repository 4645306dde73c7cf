"""A chain in words: what each step gained, and which splits were turned down."""

from collections.abc import Sequence
from dataclasses import dataclass

from calm_service.render.document import Row, Section, as_text
from calm_service.render.numbers import column_format


@dataclass(frozen=True)
class ChainStep:
    """K and the metric's `value` once `feature` is split. The additive model has no `feature`."""

    feature: str | None
    conditioning: tuple[str, ...]
    k: int
    value: float

    @property
    def label(self) -> str:
        return "no regions" if self.feature is None else _split(self.feature, self.conditioning)


@dataclass(frozen=True)
class RejectedSplit:
    feature: str
    conditioning: tuple[str, ...]
    gain: float
    reason: str


def chain_text(
    steps: Sequence[ChainStep],
    metric: str,
    rejected: Sequence[RejectedSplit] = (),
    *,
    ascii: bool = False,
) -> str:
    form = column_format(step.value for step in steps)
    rows: list[Row] = []
    for index, step in enumerate(steps):
        change = format(step.value - steps[index - 1].value, "+" + form) if index else ""
        rows.append([str(index), str(step.k), format(step.value, form), change, step.label])
    sections = [Section("Steps", ">>>><", rows, ["step", "K", metric, "change", "split"])]
    if rejected:
        rows = [
            [format(r.gain, "+" + form), r.reason, _split(r.feature, r.conditioning)]
            for r in rejected
        ]
        sections.append(Section("Not taken", "><<", rows, ["gain", "why", "split"]))
    text = as_text(sections)
    return text.replace("²", "2").encode("ascii", "backslashreplace").decode() if ascii else text


def _split(feature: str, conditioning: Sequence[str]) -> str:
    return f"{feature} by {', '.join(conditioning)}"
