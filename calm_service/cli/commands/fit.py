"""`calm fit`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_no_table, check_output
from calm_service.cli.table_flags import name_list, with_table_flags
from calm_service.errors import CalmError, InputError, quoted
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.engine.data.holdout import HeldOut
    from calm_service.model import Model

app = typer.Typer()

# Beside two values that each have this many rows, a third in one row is taken for a slip.
_USUAL = 5
# Up to this many different whole numbers may as well be classes as amounts.
_FEW_VALUES = 20


@app.command("fit")
@with_table_flags
def fit(
    data: Annotated[str, Argument(help="A table: a file, a glob, a folder, or -.")],
    target: Annotated[str, Option(help="The column to predict.", metavar="COLUMN")],
    output: Annotated[
        Path, Option("-o", "--output", help="The model file to write.", metavar="MODEL")
    ],
    categorical: Annotated[
        list[str] | None, Option(help="Columns of codes, which are not numbers.", metavar="A,B")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="Columns to leave out.", metavar="A,B")] = None,
    positive: Annotated[
        str | None,
        Option(help="The class whose probability is scored; else the greater.", metavar="LABEL"),
    ] = None,
    loss: Annotated[
        Literal["squared_error", "poisson", "gamma", "tweedie", "auto"] | None,
        Option(
            help="A regression's loss. The middle three have a log link; auto tries both links."
        ),
    ] = None,
    power: Annotated[
        float | None, Option(help="The tweedie loss's power; else 1.5.", metavar="P", min=1, max=2)
    ] = None,
    exposure: Annotated[
        str, Option(help="What multiplies the prediction, like years insured.", metavar="COLUMN")
    ] = "",
    offset: Annotated[
        str, Option(help="What is added to the score as it is.", metavar="COLUMN")
    ] = "",
    weight: Annotated[str, Option(help="The column of the rows' weights.", metavar="COLUMN")] = "",
    group: Annotated[
        str, Option(help="Whom each row belongs to; they are held out whole.", metavar="COLUMN")
    ] = "",
    time: Annotated[
        str, Option(help="When each row happened; the latest are scored.", metavar="COLUMN")
    ] = "",
    increasing: Annotated[
        list[str] | None, Option(help="Numbers that may only raise the score.", metavar="A,B")
    ] = None,
    decreasing: Annotated[
        list[str] | None, Option(help="Numbers that may only lower the score.", metavar="A,B")
    ] = None,
    special: Annotated[
        list[str] | None, Option(help="Numbers that are codes, in any column.", metavar="-9,-8")
    ] = None,
    task: Annotated[
        Literal["auto", "regression", "classification"],
        Option(help="auto classifies text, and a target of two values."),
    ] = "auto",
    max_conditional_interactions: Annotated[
        int, Option(help="The most (feature, conditioning feature) pairs.", metavar="K", min=0)
    ] = 10,
    regions_from: Annotated[
        Path | None,
        Option(help="A model whose regions are kept, with no search.", metavar="MODEL"),
    ] = None,
    selection: Annotated[
        Literal["loss", "r2_gain", "all"], Option(help="How regions are chosen.")
    ] = "loss",
    teacher: Annotated[
        Literal["hgb", "xgb", "mlp"], Option(help="The black box that proposes regions.")
    ] = "hgb",
    effect: Annotated[
        Literal["pdp", "ale", "rhale", "shap"], Option(help="How the teacher is read.")
    ] = "pdp",
    curve_fitter: Annotated[
        Literal["boost", "ebm", "surrogate"], Option(help="How the curves are fitted.")
    ] = "boost",
    holdout: Annotated[
        float,
        Option(help="The share of rows to score on; 0 skips it.", metavar="SHARE", min=0, max=0.9),
    ] = 0.2,
    seed: Annotated[
        int, Option(help="The same seed gives the same model.", metavar="N", min=0)
    ] = 42,
    *,
    options: TableOptions,
) -> None:
    """Fit a model on all rows, and score a second fit on rows that it has not seen."""
    from calm_service.files.reading import naming_file, read_table
    from calm_service.format.file import atomic_write
    from calm_service.model import load

    check_output(output, data)
    check_no_table(output)
    roles = [name for name in (target, weight, group, time) if name]
    flags = (categorical, drop, increasing, decreasing, special)
    levels, dropped, rising, falling, codes = map(name_list, flags)
    # Neither a group nor a time is a feature, so dropping them too asks for nothing more.
    dropped = tuple(name for name in dropped if name not in (group, time))
    earlier = load(regions_from) if regions_from else None
    if earlier is not None:
        taken = (*roles, *dropped, offset, exposure)
        was = earlier.definition.inputs
        offset = offset or (was.offset if was.offset and was.offset not in taken else "")
        if loss is None and task != "classification" and earlier.link == "log":
            loss, power = _loss_of(earlier, power)
        if loss not in (None, "squared_error", "auto") and was.exposure not in (None, *taken):
            exposure = exposure or was.exposure or ""
    inputs = [name for name in (offset, exposure) if name]
    for name in (*roles, *inputs):
        if [*roles, *inputs, *dropped].count(name) > 1:
            flags_named = "--target, --weight, --group, --time, --exposure, --offset and --drop"
            raise CalmError(f"{quoted(name)} is given to two of {flags_named}")
    if (rising or falling or codes) and curve_fitter != "boost":
        raise CalmError("--increasing, --decreasing and --special need --curve-fitter boost")
    regression = _regression_settings(task, loss, power, exposure)
    if earlier is not None:
        levels += tuple(n for n in _codes_in_rules(earlier) if n not in (*levels, *roles, *dropped))
    # As text, the ids 007 and 7 stay apart, and so do those too long for a float.
    texts = (*levels, group) if group else levels
    special_values = [_special_value(code) for code in codes]

    # Opened first, so that a path that cannot be written fails before the fit and not after.
    with atomic_write(output) as temporary:
        table = read_table(data, options, extra=[*roles, *inputs], categorical=texts, drop=dropped)
        # These take seconds to import, so a wrong flag or column is reported first.
        from calm_service.engine import CALMClassifier, CALMRegressor
        from calm_service.engine.data.holdout import score_held_out

        with naming_file(data):
            X, y, weights = _parts(table, target, weight, roles, (*levels, *_categories(earlier)))
            groups, times = (table[c].to_pandas().rename(c) if c else None for c in (group, time))
            constraints = {
                "monotone": _directions(X, rising, falling),
                "special_values": special_values,
            }
            if task == "auto":
                task = "regression" if regression else _task_of(y)
        classes = None if positive is None else _classes(y, positive, task)
        if earlier is not None and task == "classification":
            classes, earlier = _classes_like(earlier, y, classes)
        if classes:
            y = y.map({classes[0]: 0, classes[1]: 1})
        if weight:
            # The model records the name of its weights.
            weights = y.to_frame().assign(w=weights)["w"].rename(weight)
        estimator = (CALMRegressor if task == "regression" else CALMClassifier)(
            max_conditional_interactions=max_conditional_interactions,
            selection=selection,
            teacher=teacher,
            effect=effect,
            curve_fitter=curve_fitter,
            curve_fitter_params={key: value for key, value in constraints.items() if value},
            random_state=seed,
            verbose=1,
            partitions=earlier,
            offset=offset or None,
            **regression,
        )
        with naming_file(data), _naming_file_in_warnings(data):
            print(f"Fitting on all {len(X):,} rows", file=sys.stderr)
            try:
                model = estimator.fit(X, y, weights, groups, times).to_model()
            except InputError as error:
                reason = error.reason.replace("give it a category type", "give --categorical")
                reason = reason.replace("drop it", "--drop it")
                raise InputError(reason, error.row, error.column) from None
        if classes:
            model = _labelled(model, classes)
        if loss == "auto":
            # The score on held-out rows must be that of the link that the model has.
            estimator.set_params(loss="poisson" if model.link == "log" else "squared_error")
        held_out = score_held_out(estimator, X, estimator.data_, holdout) if holdout else None
        model.save(temporary)

    size = f"{len(model.schema)} features, K = {model.n_conditional_interactions}"
    if model.classes and len(model.classes) > 2:
        size = f"{len(model.classes):,} classes, {size}"
    kind = f"{estimator.loss.title()} regression" if model.link == "log" else task
    print(f"Wrote {output}: {kind} of {quoted(target)}, {size}")
    if model.classes and len(model.classes) == 2:
        print(f"Its probability is that of {quoted(model.classes[1])}; --positive chooses it.")
    if loss == "auto" and model.provenance:
        print(f"The link is {model.provenance.settings['link']}; --loss {estimator.loss} pins it.")
        if model.link == "log":
            print("Its score and contributions are logarithms. The prediction is exp(score).")
    for note in estimator.data_.cases.notes:
        print(f"{note[0].upper()}{note[1:]}.")
    if holdout:
        print(_comparison(held_out, "latest" if time else "held-out"))


def _regression_settings(
    task: str, loss: str | None, power: float | None, exposure: str
) -> dict[str, Any]:
    """The parameters that only a regressor has, of those that were given."""
    if loss and task == "classification":
        raise CalmError("--loss is for a regression, so leave out --task classification")
    if exposure and loss in (None, "squared_error", "auto"):
        raise CalmError("--exposure needs --loss poisson, gamma or tweedie")
    if power and loss != "tweedie":
        raise CalmError("--power needs --loss tweedie")
    given = {"loss": loss, "power": power, "exposure": exposure}
    return {name: value for name, value in given.items() if value}


def _loss_of(
    model: "Model", power: float | None
) -> tuple[Literal["poisson", "gamma", "tweedie"], float | None]:
    """The loss and the power of a model with a log link. A given `power` holds."""
    from calm_service.analysis.deviance import Deviance

    if (own := Deviance.of(model.definition).power) in (1, 2):
        return "poisson" if own == 1 else "gamma", power
    return "tweedie", power or own


def _categories(model: "Model | None") -> list[str]:
    return [feature.name for feature in (model.schema if model else ()) if feature.levels]


def _codes_in_rules(model: "Model") -> list[str]:
    """The columns whose text `model`'s rules read. It stays text even if it looks like numbers."""
    from calm_service.definition.rules import conditioning_features

    used = {j for own in model.terms(0).features for j in conditioning_features(own.leaves)}
    return [model.schema[j].name for j in sorted(used) if model.schema[j].kind == "text"]


def _parts(
    table: Any, target: str, weight: str, roles: list[str], levels: tuple[str, ...]
) -> tuple[Any, Any, Any]:
    """The features, the target and the weights."""
    import pyarrow as pa

    from calm_service.data.coding import encode
    from calm_service.definition.schema import Feature

    names = [name for name in table.column_names if name not in roles]
    columns = [table[n].dictionary_encode() if n in levels else table[n] for n in names]
    weights = encode(table, [Feature(weight)])[:, 0] if weight else None
    return pa.table(columns, names), table[target].to_pandas().rename(target), weights


def _special_value(text: str) -> float:
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        raise CalmError(f"--special takes numbers, like -9,-8, not {quoted(text)}") from None


def _directions(X: Any, rising: tuple[str, ...], falling: tuple[str, ...]) -> dict[str, int]:
    """1 for each feature that may only raise the score, and −1 for each that may only lower it."""
    from calm_service.data.columns import match_names

    names = X.column_names
    up, down = ([names[j] for j in match_names(names, given)] for given in (rising, falling))
    for name in set(up).intersection(down):
        raise CalmError(f"{quoted(name)} is given to both --increasing and --decreasing")
    return dict.fromkeys(up, 1) | dict.fromkeys(down, -1)


@contextmanager
def _naming_file_in_warnings(data: str) -> Iterator[None]:
    """Word a warning about a row as an error about it would be, with the file's own numbering."""
    from calm_service.files.reading import naming_file

    show = warnings.showwarning

    def show_named(message: Any, *rest: Any, **more: Any) -> None:
        if isinstance(found := next(iter(getattr(message, "args", ())), None), InputError):
            try:
                with naming_file(data):
                    raise found
            except InputError as error:
                message = error
        show(message, *rest, **more)

    with warnings.catch_warnings():
        warnings.showwarning = show_named
        yield


def _classes(y: Any, positive: str, task: str) -> list[Any]:
    """The target's two labels, with the one that `positive` spells last."""
    from calm_service.data.coding import encode
    from calm_service.definition.schema import Feature

    labels: list[Any] = y.dropna().unique().tolist()
    if task != "classification" or len(labels) != 2:
        raise CalmError("--positive is for classifying a target of two values")
    target = Feature("target", tuple(labels))
    code = encode({target.name: [positive]}, [target])[0, 0]
    if code not in target.codes:
        raise CalmError(f"--positive is {' or '.join(map(quoted, labels))}, not {quoted(positive)}")
    return labels if code == target.codes[1] else labels[::-1]


def _classes_like(
    earlier: "Model", y: Any, given: list[Any] | None
) -> tuple[list[Any] | None, "Model"]:
    """The labels in the `given` order or else in the earlier model's, and that model with the 0
    and the 1 that its labels now stand for."""
    if len(earlier.classes or ()) != 2 or y.nunique() != 2:
        return given, earlier
    assert earlier.classes is not None
    try:
        theirs = _classes(y, str(earlier.classes[1]), "classification")
    except CalmError:
        if given:
            return given, _labelled(earlier, [0, 1])
        was = quoted(earlier.classes[1])
        raise CalmError(
            f"the earlier model's positive class {was} is no label here: give --positive"
        ) from None
    classes = given or theirs
    return classes, _labelled(earlier, [classes.index(label) for label in theirs])


def _labelled(model: "Model", classes: list[Any]) -> "Model":
    """A model that was fitted on 0 and 1, with the labels that those stand for."""
    from calm_service.format import codec, file
    from calm_service.model import Model

    output = replace(model.definition.output, classes=tuple(classes))
    return Model.from_bytes(file.pack(codec.to_message(replace(model.definition, output=output))))


def _task_of(y: Any) -> Literal["regression", "classification"]:
    counts = y.value_counts()
    if len(counts) == 3 and counts.iloc[2] == 1 and counts.iloc[1] >= _USUAL:
        usual, odd = " or ".join(map(quoted, counts.index[:2])), counts.index[2]
        reason = f"{quoted(y.name)} is {usual} in all other rows, but {quoted(odd)} here"
        raise InputError(f"{reason}: mend it, or give --task", int((y == odd).argmax()), y.name)
    if y.dtype.kind not in "iuf":
        if len(counts) > 2:
            _check_not_numbers(y)
        return "classification"
    if 2 < len(counts) <= _FEW_VALUES and (counts.index % 1 == 0).all():
        warnings.warn(
            f"{quoted(y.name)} has only {len(counts)} values, all whole, and is fitted as an "
            "amount. If they are classes give --task classification, and if counts --loss poisson; "
            "--task regression confirms an amount",
            stacklevel=2,
        )
    return "classification" if len(counts) == 2 else "regression"


def _check_not_numbers(y: Any) -> None:
    """Refuse a column of numbers that a few stray words have turned into text."""
    import pandas as pd

    is_word = pd.to_numeric(y.astype(object), errors="coerce").isna() & y.notna()
    if 0 < is_word.sum() < len(y) / 10:
        row = int(is_word.argmax())
        reason = f"{quoted(y.name)} is a number in most rows, but {quoted(y.iloc[row])} here"
        raise InputError(f"{reason}: mend it, or give --task classification", row, y.name)


def _comparison(held_out: "HeldOut | None", kind: str) -> str:
    if held_out is None:
        return "There are too few rows to hold some out, so the model has no score."
    lines = [f"{f'{held_out.rows:,} {kind} rows':<24}{'this model':>12}{'plain additive':>18}"]
    for name, value in held_out.calm.items():
        lines.append(f"{name:<24}{value:>12.6g}{held_out.additive[name]:>18.6g}")
    return "\n".join(lines)
