"""Flags that several commands share, which Typer has no way to declare once."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

Command: TypeAlias = Callable[..., None]


def flag_group(name: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """A decorator: `build`'s parameters become flags, and the command gets its result as `name`."""
    flags = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            built = build(**{flag: arguments.pop(flag) for flag in flags})
            command(**arguments, **{name: built})

        own = [p for p in inspect.signature(command).parameters.values() if p.name != name]
        vars(run)["__signature__"] = inspect.Signature([*own, *flags.values()])
        run.__annotations__ = {p.name: p.annotation for p in [*own, *flags.values()]}
        return run

    return decorate
