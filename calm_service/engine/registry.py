"""Teachers and curve fitters by name."""

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, TypeAlias

from calm_service.engine.checks import check_keys
from calm_service.engine.fitters.contract import MaskedFitter
from calm_service.errors import ModelError, quoted

Params: TypeAlias = Mapping[str, Any] | None


class Registry:
    """Factories by name. A built-in one is `"module:function"`, imported when first used."""

    def __init__(self, kind: str, reserved: tuple[str, ...] = (), **built_in: str) -> None:
        self.kind, self.reserved = kind, reserved
        self._factories: dict[str, Callable[..., Any] | str] = dict(built_in)

    def register(self, name: str, factory: Callable[..., Any]) -> None:
        if name in self.reserved:
            raise ModelError(f"the name {quoted(name)} is reserved for a built-in {self.kind}")
        if not callable(factory):
            raise ModelError(f"a {self.kind}'s factory must be callable, but is {factory!r}")
        self._factories[name] = factory

    def check(self, name: str) -> None:
        if name not in self._factories:
            known = ", ".join(map(quoted, sorted([*self._factories, *self.reserved])))
            raise ModelError(f"unknown {self.kind} {quoted(name)}; registered are {known}")

    def build(self, name: str, first: object, params: Params, random_state: int | None) -> Any:
        """`factory(first, **params)`, with the seed where it is accepted and not in `params`."""
        self.check(name)
        factory = self._factories[name]
        if isinstance(factory, str):
            module, function = factory.split(":")
            factory = getattr(import_module(f"{__package__}.{module}"), function)
        assert callable(factory)
        parameters = inspect.signature(factory).parameters
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            check_keys(f"{self.kind}_params", params or (), list(parameters)[1:] or ["nothing"])
        return factory(first, **seeded(factory, params, random_state))


TEACHERS = Registry(
    "teacher",
    hgb="paper.teachers.trees:histogram_boosting",
    xgb="paper.teachers.trees:xgboost",
    mlp="paper.teachers.neural:Perceptron",
)
CURVE_FITTERS = Registry("curve_fitter", ("boost", "surrogate"), ebm="fitters.ebm:MaskedEBM")


def register_teacher(name: str, factory: Callable[..., object]) -> None:
    """Let `teacher=name` mean `factory(task, **teacher_params)`.

    Parameters
    ----------
    name : str
        The name to give as `teacher`.
    factory : callable
        Returns an object with `fit(X, y)`, `forward(X)` and, optionally, `jac(X)`. It is also
        given `random_state`, if it accepts that.
    """
    TEACHERS.register(name, factory)


def register_curve_fitter(name: str, factory: Callable[..., MaskedFitter]) -> None:
    """Let `curve_fitter=name` mean `factory(context, **curve_fitter_params)`.

    Parameters
    ----------
    name : str
        The name to give as `curve_fitter`. `"boost"` and `"surrogate"` are reserved.
    factory : callable
        Takes a `FitterContext` and returns a `MaskedFitter`. It is also given `random_state`, if
        it accepts that.
    """
    CURVE_FITTERS.register(name, factory)


def accepts(function: Callable[..., Any], keyword: str, *, by_name: bool = False) -> bool:
    """Whether `function` takes `keyword`: by name or, unless `by_name`, through `**params`."""
    parameters = inspect.signature(function).parameters.values()
    return any(p.name == keyword or (p.kind is p.VAR_KEYWORD and not by_name) for p in parameters)


def seeded(factory: Callable[..., Any], params: Params, random_state: int | None) -> dict[str, Any]:
    """`params`, with `random_state` added where `factory` accepts it."""
    if random_state is not None and accepts(factory, "random_state"):
        return {"random_state": random_state, **(params or {})}
    return dict(params or {})
