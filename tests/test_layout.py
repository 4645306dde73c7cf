"""Rules of the source's layout. `lint-imports` checks the order of the packages."""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

import calm_service
from tests import surface

PACKAGE = Path(calm_service.__file__).parent
MODULES = {
    str(path.relative_to(PACKAGE)): list(ast.walk(ast.parse(path.read_text("utf-8"))))
    for path in PACKAGE.rglob("*.py*")
    if path.suffix in (".py", ".pyi") and "generated" not in path.parts
}
# Private attributes of pandas and of calm-additive, whose names some of ours happen to have.
FOREIGN = {
    "data/buffers.py": {"_codes", "_values"},
    "importers/surrogate.py": {"_effect", "_terms"},
}


def is_private(name):
    # A named tuple's `_fields` and `_replace` are public, in spite of their names.
    return (
        name.startswith("_")
        and not name.endswith("_")
        and name not in ("_kernels", "_fields", "_replace")
    )


def defined_in(nodes):
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) == "self" else []


def used_in(nodes):
    for node in nodes:
        if isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.ImportFrom):
            yield from (alias.name for alias in node.names)


def test_no_module_uses_anothers_private_names():
    own = {module: set(filter(is_private, defined_in(nodes))) for module, nodes in MODULES.items()}
    ours = set().union(*own.values())
    for module, names in FOREIGN.items():
        own[module] |= names
    reached = {module: ours.intersection(used_in(MODULES[module])) - own[module] for module in own}
    assert {module: names for module, names in reached.items() if names} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, nodes in MODULES.items():
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_the_model_and_the_clients_have_no_base_but_object():
    for name in ("Model", "Client", "AsyncClient"):
        assert getattr(calm_service, name).__bases__ == (object,)


def test_every_public_name_documents_each_of_its_parameters():
    lacking = {}
    for path, value in surface.callables():
        words = set(re.findall(r"\w+", inspect.getdoc(value) or ""))
        is_made_by_users = path.rpartition(".")[2] not in surface.ONLY_RETURNED
        try:
            parameters = set(inspect.signature(value).parameters) if is_made_by_users else set()
        except ValueError:  # An exception that takes what its built-in base does.
            parameters = set()
        absent = parameters - words - {"self", "cls", "args", "kwargs"}
        if absent or not words:
            lacking[path] = sorted(absent)
    assert lacking == {}
