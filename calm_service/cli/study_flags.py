"""The flags with which `calm report` and `calm diff` measure a model on a table."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from calm_service.cli.flag_groups import flag_group
from calm_service.cli.table_flags import name_list
from calm_service.errors import InputError, quoted
from calm_service.files.addresses import shown
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.analysis.validation import Study
    from calm_service.definition.definition import Definition
    from calm_service.definition.schema import Schema


@dataclass(frozen=True)
class StudyFlags:
    """The flags as they were typed."""

    label: str | None
    no_label: bool
    weight: str | None
    by: tuple[str, ...]
    cutoff: float | None
    approve: Literal["below", "above"]

    def check_without_table(self) -> None:
        """Refuse the flags that mean nothing where no table is given."""
        for name in ("label", "weight", "by"):
            if getattr(self, name):
                raise InputError(f"--{name} names a column, but no table was given")
        if self.cutoff is not None:
            raise InputError("--cutoff is applied to rows, but no table was given")

    def read(
        self, data: str, options: TableOptions, inputs: "Schema", model: "Definition"
    ) -> tuple[Any, "Study", str]:
        """Read the `inputs` and the columns that the flags name, with the labels of that `model`.

        Returns the table, the study, and why the target was not found, where it was looked for.
        """
        import numpy as np

        from calm_service.analysis.approvals import Cutoff
        from calm_service.analysis.validation import Study
        from calm_service.data.coding import encode
        from calm_service.data.columns import folded
        from calm_service.definition.schema import Feature
        from calm_service.files.reading import naming_file, read_table

        Cutoff.given(self.cutoff, self.approve, model)
        # Standard input can be read only once, so it cannot be searched for the target first.
        label = self.label or (None if self.no_label or data == "-" else model.target)
        columns = {folded(column.name): column for column in inputs}
        weight = self.weight and columns.setdefault(folded(self.weight), Feature(self.weight)).name
        if weight and label and folded(weight) == folded(label):
            raise InputError(f"{quoted(weight)} cannot be both the label and the weight")

        def read(label: str | None) -> tuple[Any, "Study"]:
            known = dict(columns)
            if label:
                label = known.setdefault(folded(label), Feature(label, model.classes)).name
            by = [known[folded(name)].name if folded(name) in known else name for name in self.by]
            extra = [name for name in by if folded(name) not in known]
            table = read_table(data, options, tuple(known.values()), extra=extra)
            y, weights = (table[name] if name else None for name in (label, weight))
            names = {"label": label or "", "weight": weight or "", "source": shown(data)}
            return table, Study(y, weights, by, self.cutoff, self.approve, 4, **names)

        try:
            table, study = read(label)
        except InputError as error:
            if self.label or not label or error.column != label or error.row is not None:
                raise
            return *read(None), f"there is no column {quoted(label)}"
        if label and not self.label:
            with naming_file(data):
                labels = encode({label: study.y}, [Feature(label, model.classes)])
            if np.isnan(labels).all():
                return table, replace(study, y=None), f"{quoted(label)} is missing in every row"
        return table, study, ""


def _flags(
    *,
    label: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The outcomes, if not named as the model's target."),
    ] = None,
    no_label: Annotated[bool, Option("--no-label", help="Read no outcomes.")] = False,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="n for a row sampled at 1 in n.")
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Columns, features or not, whose values each get the figures."),
    ] = None,
    cutoff: Annotated[
        float | None,
        Option(metavar="X", help="The probability, or the prediction, at which rows are declined."),
    ] = None,
    approve: Annotated[
        Literal["below", "above"], Option(help="The side of the cut-off that is approved.")
    ] = "below",
) -> StudyFlags:
    if no_label and label is not None:
        raise InputError("--label and --no-label contradict each other")
    columns = tuple(dict.fromkeys(name_list(by)))
    return StudyFlags(label, no_label, weight, columns, cutoff, approve)


with_study_flags = flag_group("flags", _flags)
"""Gives these flags to a command, in the place of its parameter `flags: StudyFlags`."""
