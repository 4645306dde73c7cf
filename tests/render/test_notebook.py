import json
import subprocess
import sys

import pytest

# A process of its own, since a shell takes over matplotlib's back end.
NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell, shown = InteractiveShell.instance(), []
shell.enable_gui = lambda gui=None: None
shell.display_pub.publish = lambda data, *_, **__: shown[-1].append(sorted(data))
shell.displayhook.write_format_data = shell.display_pub.publish
for cell in sys.argv[1:]:
    shown.append([])
    shell.run_cell(cell).raise_error()
print("\\n" + json.dumps(shown))
"""


def test_a_notebook_shows_a_model_as_a_table_and_each_plot_once():
    pytest.importorskip("IPython")
    table, picture = ["text/html", "text/plain"], ["image/png", "text/plain"]
    cells = {
        "%matplotlib inline\nfrom tests.models import rides_model": [],
        "(model := rides_model())": [table],
        "model.plot_importance()": [picture],
        "for name in ('hr', 'temp'): figure = model.plot_curves(name)": [picture, picture],
        "figure": [picture],
    }
    output = subprocess.check_output([sys.executable, "-c", NOTEBOOK, *cells], text=True)
    assert json.loads(output.splitlines()[-1]) == list(cells.values())
