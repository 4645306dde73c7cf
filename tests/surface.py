"""The public surface, a fact to a line. `python -m tests.surface` writes the list anew.

Each optional argument has a line of its own, so that a compatible change only ever adds lines.
Annotations are left out: their text differs between versions of Python and of NumPy.
"""

import inspect
import pkgutil
import re
import typing
from abc import ABC
from functools import cached_property
from importlib import import_module
from pathlib import Path

import typer.main
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from calm_service import _kernels, generated
from calm_service.cli import build_app

ROOT = Path(__file__).parents[1]
LISTING = Path(__file__).with_suffix(".txt")
MODULES = [f"calm_service{part}" for part in ("", ".engine", ".offline.spark", ".offline.ray")]
# Users get these and never make them, so their constructors are not promised.
ONLY_RETURNED = {
    "CalibrationState", "CalmSequence", "CategoryState", "Effect", "ExecutableCALM",
    "FeatureSummary", "FeedbackReceipt", "FitterContext", "JobSummary", "ModelInfo", "ModelStatus",
    "Reasons", "Scores", "Snapshot", "Summary", "VersionDrift", "WorkerInfo", "WorkerLimits",
}  # fmt: skip
_PROTOCOL_METHOD = re.compile(r"__(a?enter|a?exit|a?iter|call|contains|getitem|len)__")


def surface():
    command = typer.main.get_command(build_app())
    parts = [_python(), _command("calm", command), _variables(), _protos(), _metrics()]
    return {line for part in parts for line in part}


def listed():
    return set(LISTING.read_text("utf-8").splitlines())


def exports():
    """Each exported value, by its full name."""
    modules = map(import_module, MODULES)
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules for name in m.__all__}


def callables():
    """Each exported function and class, and each public method, by its full name."""
    for path, value in exports().items():
        yield path, value
        for name, member in _members(value).items() if inspect.isclass(value) else ():
            if name[0] != "_" and inspect.isroutine(method := getattr(value, name)):
                yield from (
                    [] if isinstance(member, cached_property) else [(f"{path}.{name}", method)]
                )


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("calm_service")


def _members(cls):
    """The public methods, properties and constants that a class has from our own code."""
    found = {}
    for base in filter(_is_ours, reversed(cls.__mro__)):
        # scikit-learn plants `set_fit_request` and the like in its subclasses.
        found |= {n: v for n, v in vars(base).items() if not re.fullmatch(r"set_\w+_request", n)}
    return {n: v for n, v in found.items() if n[0] != "_" or _PROTOCOL_METHOD.fullmatch(n)}


def _python():
    exported, homes = exports(), {}
    for path, value in exported.items():
        home = homes.setdefault(id(value), path)
        if home != path:
            yield f"python {path} is {home}"
        elif inspect.isclass(value):
            yield from _class(path, value, exported.values())
        else:
            yield from _member(path, value)


def _class(path, cls, exported):
    ours = list(filter(_is_ours, cls.__mro__))
    foreign = {base for own in ours for base in own.__bases__ if not _is_ours(base)} - {object, ABC}
    yield f"python {path} class"
    for base in cls.__mro__[1:]:
        if base in foreign or base in exported:
            yield f"python {path} derives from {base.__name__}"
    if _is_ours(cls.__init__) and cls.__name__ not in ONLY_RETURNED:
        yield from _signature(path, cls.__init__, bound=True)
    attributes = {name for base in ours for name in _attributes(base) if name[0] != "_"}
    for name, value in (_members(cls) | dict.fromkeys(attributes)).items():
        yield from _member(f"{path}.{name}", value, bound=True)


def _attributes(cls):
    """Fields, and whatever the class's methods assign to `self`."""
    targets = re.findall(r"^ +(self\.[\w., ]+?)(?:: .+)? = ", inspect.getsource(cls), re.MULTILINE)
    return [*inspect.get_annotations(cls), *re.findall(r"self\.(\w+)", " ".join(targets))]


def _member(path, value, bound=False):
    if isinstance(value, staticmethod | classmethod):
        yield f"python {path} needs no instance"
        yield from _signature(path, value.__func__, bound=isinstance(value, classmethod))
    elif not isinstance(value, property | cached_property) and inspect.isroutine(value):
        yield from _signature(path, getattr(value, "fn", value), bound)
    else:
        yield f"python {path} attribute"


def _signature(path, function, bound):
    required = []
    for place, p in enumerate(list(inspect.signature(function).parameters.values())[bound:], 1):
        by_keyword = p.kind is p.KEYWORD_ONLY
        if p.default is not p.empty:
            how = "by keyword" if by_keyword else f"in place {place}"
            yield f"python {path} takes {p.name}={p.default!r} {how}"
        else:
            required.append(str(p.replace(annotation=p.empty)) + "=" * by_keyword)
    yield f"python {path}({', '.join(required)})" + " async" * inspect.iscoroutinefunction(function)


def _command(path, command):
    yield f"command {path}"
    for place, parameter in enumerate(command.params, 1):
        is_option = parameter.param_type_name == "option"
        names = parameter.opts + parameter.secondary_opts if is_option else [f"argument {place}"]
        head = f"command {path} {max(names, key=len)}"
        traits = {
            "switch": is_option and parameter.is_flag,
            "repeated": parameter.multiple or parameter.nargs == -1,
            "required": parameter.required,
            f"default {parameter.default!r}": type(parameter.default) in (str, int, float),
        }
        yield " ".join([head, *(trait for trait, holds in traits.items() if holds)])
        yield from (f"{head} is also {name}" for name in names if name != max(names, key=len))
        hint = inspect.signature(command.callback).parameters[parameter.name].annotation
        yield from (f"{head} may be {choice}" for choice in _choices(hint))
        if parameter.envvar:
            yield f"{head} reads {parameter.envvar}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{path} {name}", inner)


def _choices(hint):
    if typing.get_origin(hint) is typing.Literal:
        return typing.get_args(hint)
    return [choice for inner in typing.get_args(hint) for choice in _choices(inner)]


def _variables():
    for source in [*ROOT.glob("calm_service/**/*.py"), *ROOT.glob("rust_kernels/*/src/**/*.rs")]:
        for name in re.findall(r"\bCALM_[A-Z_]*[A-Z]\b", source.read_text("utf-8")):
            yield f"variable {name}"


def _protos():
    for module in pkgutil.iter_modules(generated.__path__, f"{generated.__name__}."):
        file = FileDescriptorProto.FromString(import_module(module.name).DESCRIPTOR.serialized_pb)
        yield f"proto {file.package} is in {file.name}"
        yield from _types(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for rpc in service.method:
                takes = "stream " * rpc.client_streaming + rpc.input_type[1:]
                gives = "stream " * rpc.server_streaming + rpc.output_type[1:]
                yield f"proto {file.package}.{service.name}.{rpc.name}({takes}) returns {gives}"


def _types(scope, messages, enums):
    for kind in enums:
        yield from (f"proto {scope}.{kind.name}.{v.name} = {v.number}" for v in kind.value)
    for message in messages:
        path = f"{scope}.{message.name}"
        yield f"proto {path} message"
        for field in message.field:
            kind = field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
            label = "repeated " * (field.label == field.LABEL_REPEATED)
            if field.proto3_optional:
                label = "optional "
            elif field.HasField("oneof_index"):
                label = f"oneof {message.oneof_decl[field.oneof_index].name} "
            yield f"proto {path}.{field.name} = {field.number} {label}{kind}"
        yield from _types(path, message.nested_type, message.enum_type)


def _metrics():
    for name, kind, labels in _kernels.server.metric_families():
        yield f"metric {name}{{{','.join(labels)}}} {kind}"


if __name__ == "__main__":
    lines = sorted(surface())
    LISTING.write_text("".join(f"{line}\n" for line in lines), "utf-8")
