"""A table of how near predictions came to their labels."""

from calm_service.analysis.accuracy import measure_accuracy
from calm_service.analysis.evaluation import Evaluation
from calm_service.render.document import Section
from calm_service.render.numbers import by_column, column_format, counted


def accuracy_section(evaluation: Evaluation) -> Section:
    """Give each measure a row, and each set of predictions a column."""
    columns, rows, notes = measure_accuracy(evaluation), [], []
    for name in next(iter(columns.values())):
        values = [column[name] for column in columns.values()]
        rows.append([name, *(format(value, column_format(values)) for value in values)])
    if evaluation.left_out:
        notes.append(f"Left out: {left_out_words(evaluation.left_out)}.")
    if evaluation.unseen:
        notes.append(f"Unseen levels: {by_column(evaluation.unseen)}.")
    title = f"Accuracy on {counted(len(evaluation.labels), 'row')}"
    return Section(title, "<" + ">" * len(columns), rows, ["", *columns], " ".join(notes))


def left_out_words(left_out: dict[str, int]) -> str:
    """List the rows that no measure counts, by their cause."""
    return ", ".join(f"{counted(count, 'row')} {cause}" for cause, count in left_out.items())
