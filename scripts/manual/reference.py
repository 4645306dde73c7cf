"""The reference's pages, made from the docstrings, the commands' help and the protos."""

import html
import re
import tempfile
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import typer
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet
from grpc_tools import protoc
from mkdocs.exceptions import PluginError

import calm_service
from calm_service.cli import build_app

ROOT = Path(__file__).resolve().parents[2]
PROTOS = ROOT / "protos"


def sections() -> dict[str, dict[str, str]]:
    """Each section's pages, by their places on the site."""
    return {"Python": python_pages(), "Commands": command_pages(), "Protos": proto_pages()}


def python_pages() -> dict[str, str]:
    """A page for each table of docs/api.md, which mkdocstrings fills from the docstrings."""
    pages, listed = {}, set()
    for part in (ROOT / "docs" / "api.md").read_text().split("\n## `")[1:]:
        module = part[: part.index("`")]
        for header, rows in re.findall(r"^\| (.*) \| \|\n\|---\|---\|\n((?:\|.*\n)+)", part, re.M):
            title = re.sub(r"\[(.*?)\].*", r"\1", header)
            names = [n for row in rows.splitlines() for n in row.split("|")[1].split("`")[1::2]]
            listed.update(names)
            slug = re.sub(r"\W+", "-", title.lower())
            entries = "".join(f"::: {module}.{name}\n\n" for name in names)
            pages[f"reference/python/{slug}.md"] = f"# {title}\n\nIn `{module}`.\n\n{entries}"
    public = {*calm_service.__all__, *import_module("calm_service.engine").__all__}
    if public - listed:
        raise PluginError(f"docs/api.md does not list {sorted(public - listed)}")
    return pages


def command_pages() -> dict[str, str]:
    root = typer.main.get_command(build_app())
    context = typer.Context(root, info_name="calm")
    return {
        f"reference/commands/{name}.md": command_text(name, command, context, 1)
        for name, command in sorted(root.commands.items())
    }


def command_text(name: str, command, parent: typer.Context, level: int) -> str:
    context = typer.Context(command, parent=parent, info_name=name)
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    text = f"{'#' * level} {context.command_path}\n\n{command.help}\n\n```text\n{usage}\n```\n\n"
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    text += table(["argument or flag", "meaning"], [[code(a), cell(b)] for a, b in records])
    for child, subcommand in getattr(command, "commands", {}).items():
        text += command_text(child, subcommand, context, level + 1)
    return text


def proto_place(path: Path) -> str:
    return f"reference/protos/{path.stem}.md"


def proto_pages() -> dict[str, str]:
    sources = sorted(map(str, PROTOS.rglob("*.proto")))
    with tempfile.NamedTemporaryFile() as output:
        flags = [f"-I{PROTOS}", f"-I{files('grpc_tools') / '_proto'}", "--include_source_info"]
        if protoc.main(["protoc", *flags, f"--descriptor_set_out={output.name}", *sources]):
            raise PluginError("protoc failed")
        protos = FileDescriptorSet.FromString(output.read()).file
    homes = {
        f".{proto.package}.{kind.name}": f"{Path(proto.name).stem}.md#{kind.name.lower()}"
        for proto in protos
        for kind in [*proto.message_type, *proto.enum_type]
    }
    return {proto_place(Path(proto.name)): ProtoPage(proto, homes).text() for proto in protos}


class ProtoPage:
    """One proto file. A comment is found by its path: field numbers and indexes, in turn."""

    def __init__(self, proto, homes: dict[str, str]) -> None:
        self.proto = proto
        self.homes = homes
        self.comments = {
            tuple(place.path): (place.leading_comments + place.trailing_comments).strip()
            for place in proto.source_code_info.location
        }

    def text(self) -> str:
        proto = self.proto
        text = self.heading(f"# {Path(proto.name).name}", (12,))
        text += f"Package `{proto.package}`, in `protos/{proto.name}`.\n\n"
        for i, service in enumerate(proto.service):
            text += self.heading(f"## service {service.name}", (6, i))
            calls = [self.call(method, (6, i, 2, j)) for j, method in enumerate(service.method)]
            text += table(["call", "takes", "gives", "meaning"], calls)
        for i, message in enumerate(proto.message_type):
            text += self.message(message, message.name, (4, i))
        for i, enum in enumerate(proto.enum_type):
            text += self.enum(enum, enum.name, (5, i))
        return text

    def heading(self, title: str, path: tuple) -> str:
        return f"{title}\n\n{escaped(self.comments.get(path, ''))}\n\n"

    def call(self, method, path: tuple) -> list[str]:
        takes = "stream " * method.client_streaming + self.link(method.input_type)
        gives = "stream " * method.server_streaming + self.link(method.output_type)
        return [code(method.name), takes, gives, cell(self.comments[path])]

    def message(self, message, name: str, path: tuple) -> str:
        text = self.heading(f"## {name}", path)
        rows = []
        for i, field in enumerate(message.field):
            meaning = self.comments[*path, 2, i]
            if field.HasField("oneof_index") and not field.proto3_optional:
                meaning = f"One of `{message.oneof_decl[field.oneof_index].name}`. {meaning}"
            kind = self.field_type(field, message)
            rows.append([code(field.name), str(field.number), kind, cell(meaning)])
        text += table(["field", "number", "type", "meaning"], rows)
        for i, choice in enumerate(message.oneof_decl):
            if comment := self.comments.get((*path, 8, i)):
                text += f"`{choice.name}`: {escaped(comment)}\n\n"
        for i, nested in enumerate(message.nested_type):
            if not nested.options.map_entry:
                text += self.message(nested, f"{name}.{nested.name}", (*path, 3, i))
        for i, enum in enumerate(message.enum_type):
            text += self.enum(enum, f"{name}.{enum.name}", (*path, 4, i))
        return text

    def enum(self, enum, name: str, path: tuple) -> str:
        rows = [
            [code(value.name), str(value.number), cell(self.comments[*path, 2, i])]
            for i, value in enumerate(enum.value)
        ]
        return self.heading(f"## {name}", path) + table(["value", "number", "meaning"], rows)

    def field_type(self, field, message) -> str:
        for nested in message.nested_type:
            if nested.options.map_entry and field.type_name.endswith(f".{nested.name}"):
                return "map from {} to {}".format(
                    *(self.field_type(f, nested) for f in nested.field)
                )
        scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        label = "repeated " * (field.label == field.LABEL_REPEATED)
        label += "optional " * field.proto3_optional
        return label + (self.link(field.type_name) if field.type_name else scalar)

    def link(self, type_name: str) -> str:
        name = type_name.removeprefix(f".{self.proto.package}").lstrip(".")
        return f"[{name}]({self.homes[type_name]})" if type_name in self.homes else name


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "\n"


def code(text: str) -> str:
    return f"`{text}`"


def cell(text: str) -> str:
    return escaped(" ".join(text.split()))


def escaped(text: str) -> str:
    """Plain text as Markdown. Only what stands between backticks keeps its meaning."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"[\[\]|*_]", r"\\\g<0>", html.escape(p, quote=False)) for p in parts[::2]]
    return "`".join(parts)
