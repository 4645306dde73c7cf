"""Which versions of a model are live, on trial and in the shadow: a file in its folder."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from pathlib import Path

from calm_service.errors import CalmError, InputError, quoted
from calm_service.model import Model
from calm_service.worker.logs import log
from calm_service.worker.repository import Entry

ROUTE_FILE = "route.json"


@dataclass(frozen=True)
class Route:
    """The versions' numbers, and the `share` of requests that the canary gets."""

    live: int
    canary: int | None = None
    share: float = 0.0
    shadow: int | None = None

    def __post_init__(self) -> None:
        versions = [self.live, *(v for v in (self.canary, self.shadow) if v is not None)]
        for version in versions:
            if type(version) is not int or not 0 <= version < 1 << 63:
                raise InputError(f"a version is a whole number, not {version!r}")
        if len(set(versions)) < len(versions):
            raise InputError("the live version, the canary and the shadow must all differ")
        if type(self.share) not in (int, float) or not 0 <= self.share <= 1:
            raise InputError(f"the share is from 0 to 1, such as 0.1, not {self.share!r}")
        if self.share and self.canary is None:
            raise InputError("a share needs a canary")

    @property
    def roles(self) -> dict[str, int]:
        """The version in each role that has one."""
        roles = {"live": self.live, "canary": self.canary, "shadow": self.shadow}
        return {role: version for role, version in roles.items() if version is not None}

    @property
    def shares(self) -> dict[str, float]:
        """Of the requests, for each role."""
        return {"live": 1 - self.share, "canary": self.share, "shadow": 0.0}

    def text(self) -> str:
        """The contents of its file."""
        return json.dumps(asdict(self), indent=2) + "\n"

    def fault(self, role: str, models: Mapping[int, Model]) -> str:
        """Why the version in `role` cannot have it, given the `models` by version, or nothing."""
        version = self.roles[role]
        if version not in models:
            return f"there is no usable version {version} to be {role}"
        live, other = models[self.live], models[version]
        if (other.link, other.classes) != (live.link, live.classes):
            return f"version {version} has another link or other classes than the live one"
        if absent := [name for name in other.input_names if name not in live.input_names]:
            names = ", ".join(map(quoted, absent))
            return f"version {version} needs {names}, which the live one's callers need not send"
        # A matrix has no names, so a canary would read its columns as others.
        if role == "canary" and other.input_names != live.input_names:
            return f"version {version} must have the live one's inputs, in order, to be the canary"
        return ""


def read_route(path: Path) -> Route | None:
    """`None` where there is no such file."""
    try:
        return Route(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except InputError as error:
        raise CalmError(f"{path}: {error}") from None
    except (ValueError, TypeError):
        raise CalmError(f"{path} is not a JSON object of live, canary, share and shadow") from None


class Routes:
    """Follows the route files under a worker's `paths`."""

    def __init__(self, paths: Sequence[Path], model_name: str | None) -> None:
        self._paths = paths
        self._is_one_model = model_name is not None
        self._last_good: dict[str, Route | None] = {}
        self.in_force: dict[str, Route] = {}
        self.problems: dict[str, str] = {}

    def follow(self, entries: Sequence[Entry]) -> list[Entry]:
        """Read the routes anew. Returns `entries`, with no version ready where none may be live."""
        routes, problems, checked = {}, {}, list[Entry]()
        for name, group in groupby(entries, lambda entry: entry.name):
            versions = list(group)
            models = {entry.version: entry.loaded.model for entry in versions if entry.loaded}
            route, problem = self._route(name, models) if models else (None, "")
            if problem:
                problems[name] = problem
                if problem != self.problems.get(name):
                    log("route not followed", logging.ERROR, model=name, problem=problem)
                if name not in self._last_good:
                    versions = [entry._replace(loaded=None, reason=problem) for entry in versions]
            if route:
                routes[name] = route
            if route != self.in_force.get(name):
                log("route changed", model=name, **(asdict(route) if route else {}))
            checked += versions
        self.in_force, self.problems = routes, problems
        return checked

    def live_version(self, name: str) -> int | None:
        """That of the model's route, if it has one."""
        return route.live if (route := self.in_force.get(name)) else None

    def _route(self, name: str, models: Mapping[int, Model]) -> tuple[Route | None, str]:
        """As much of the model's route as can be followed, and why that is not all of it."""
        problem = ""
        try:
            route = self._read(name)
            if route and (fault := route.fault("live", models)):
                raise CalmError(fault)
            self._last_good[name] = route
        except (CalmError, OSError) as error:
            route, problem = self._last_good.get(name), str(error)
            if route and route.live not in models:
                del self._last_good[name]
                route = None
        if route and route.canary is not None and (fault := route.fault("canary", models)):
            route, problem = replace(route, canary=None, share=0.0), problem or fault
        if route and route.shadow is not None and (fault := route.fault("shadow", models)):
            route, problem = replace(route, shadow=None), problem or fault
        return route, problem

    def _read(self, name: str) -> Route | None:
        folders = [path / name for path in self._paths]
        folders += self._paths if self._is_one_model else ()
        return next(filter(None, (read_route(folder / ROUTE_FILE) for folder in folders)), None)
