import ast
import subprocess
import sys
from pathlib import Path

import pytest

import calm_service
from calm_service.extras import needs_extra


def test_every_export_exists_and_is_declared_for_type_checkers():
    tree = ast.parse(Path(calm_service.__file__).read_text())
    declared = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias)} - {None}
    assert {getattr(calm_service, name).__name__ for name in calm_service.__all__} == declared


def test_scoring_and_serving_load_no_extra():
    program = (
        "import sys, calm_service as calm, calm_service.worker.server; calm.load, calm.Client;"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    extras = {"pandas", "sklearn", "torch", "matplotlib", "interpret", "psycopg", "opentelemetry"}
    assert not extras.intersection(loaded)


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'), needs_extra("plot"):
        __import__("a_package_that_is_absent")


def test_help_works_without_the_extras():
    program = "import sys; sys.modules['sklearn'] = None; import calm_service; help(calm_service)"
    assert "score_files" in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.parametrize("table", ["x,y\n0.5,1\n2,3\n", "x,y\n0.5,a\n2,b\n"])
def test_scoring_a_small_file_does_not_import_pandas(tmp_path, table):
    curve = calm_service.Curve([1.0], [1.0, 2.0])
    terms = calm_service.ModelTerms(0, "identity", [calm_service.FeatureTerms.unsplit(0, curve)])
    calm_service.Model(terms, ["x"]).save(tmp_path / "m.calm")
    (tmp_path / "in.csv").write_text(table)
    program = (
        "import sys, calm_service as calm;"
        "print(calm.score_files(*sys.argv[1:]).rows, 'pandas' in sys.modules)"
    )
    files = [tmp_path / name for name in ("m.calm", "in.csv", "out.csv")]
    assert subprocess.check_output([sys.executable, "-c", program, *files]) == b"2 False\n"


def test_the_list_of_commands_names_each_module_and_loads_none():
    program = (
        "import atexit, sys; from calm_service.cli import main; sys.argv[1:] = ['--help'];"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    listed = [line.split()[0] for line in done.stdout.partition("Commands:\n")[2].splitlines()]
    modules = Path(calm_service.__file__).parent.glob("cli/commands/[a-z]*.py")
    assert listed == sorted(module.stem.rstrip("_") for module in modules)
    assert "..." not in done.stdout.partition("Commands:")[2]
    assert "calm_service.cli.commands." not in done.stderr
