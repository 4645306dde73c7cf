"""Run the examples in the last release's manual with today's code.

    python -m scripts.check_old_manual [docs/serving.md ...]

The tests run that manual's self-contained Python. This also runs its commands and its calls to a
worker. Each page gets a new folder with the files that its examples name, and a worker that
serves them.
"""

import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import traceback
from collections import Counter
from contextlib import ExitStack, chdir
from pathlib import Path

import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingRegressor
from sklearn.datasets import load_diabetes

import calm_service as calm
from benchmarks.release import COMMIT
from scripts.make_tables import loans
from tests.models import churn_model, churn_table, rides_model, rides_table
from tests.tutorials import COMMAND, ROOT, Session

# Words of an example that is not run, and the reason.
LEFT_OUT = {
    "scripts/": "it builds the package",
    "pip install": "it builds the package",
    "docker ": "it needs Docker",
    "kubectl ": "it needs a cluster",
    "offline.spark": "tests/offline/test_spark.py makes this call",
    "offline.ray": "tests/offline/test_ray.py makes this call",
}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


def examples(text):
    """Each Python block and each command, with its language."""
    for language, body in BLOCK.findall(text):
        if language == "python":
            yield "python", body
        elif language == "console":
            yield from (("sh", command["code"]) for command in COMMAND.finditer(body))
        elif language == "sh" or body.startswith("calm "):
            yield from (("sh", line) for line in body.splitlines())


def customers(seed):
    table = churn_table(2000, seed).drop(columns="segment")
    logit = churn_model().decision_function(table)
    churned = np.random.default_rng([seed, 1]).logistic(size=len(table)) < logit
    return table.assign(id=range(len(table)), churned=churned.astype(int))


def write_inputs():
    """The files that the examples take for granted, in the working folder."""
    table, held_out, rides = customers(0), customers(1), rides_table(2000)
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    tables = {
        "customers": table,
        "held_out": held_out,
        "holdout": held_out,
        "events/monday": held_out,
        "logits": pd.DataFrame(
            {
                "logit": churn_model().decision_function(table),
                "correct": table.churned,
                "subject": table.plan,
            }
        ),
        "rides": rides.assign(
            weathersit=rides.weather.factorize()[0],
            id=rides.index,
            cnt=rides_model().predict(rides),
        ),
        "recent": loans(2000, 2),
        "diabetes": X,
    }
    for folder in ("events", "day=1"):
        Path(folder).mkdir()
    for name, rows in tables.items():
        rows.to_csv(f"{name}.csv", index=False)
    held_out.to_parquet("day=1/0.parquet")

    # The request of the protocol's page has these three columns.
    calm.CALMClassifier().fit(table[["minutes", "calls", "plan"]], table.churned).save("churn.calm")
    calm.CALMRegressor().fit(X, y).save("diabetes.calm")
    for name, seed in {"loans": 0, "live": 0, "next": 1}.items():
        rows = loans(2000, seed).drop(columns="id")
        calm.CALMClassifier().fit(rows.drop(columns="defaulted"), rows.defaulted).save(
            f"{name}.calm"
        )
    fitted = ExplainableBoostingRegressor(interactions=0, outer_bags=1, n_jobs=1).fit(X, y)
    Path("fitted.pickle").write_bytes(pickle.dumps(fitted))


def run(session, language, code):
    """One example, with what it leaves to the reader filled in."""
    if language == "python":
        if "async with" in code:
            body = textwrap.indent(code, "    ")
            code = f"import asyncio\nasync def main():\n{body}\nasyncio.run(main())"
        session.python(code)
    elif code.startswith("calm serve"):
        session.shell("kill %1")
        session.shell(f"{code} --log-level error &")
    elif code.startswith("perf_analyzer"):
        # On a busy machine its timings never settle, which it takes for a failure.
        session.shell(f"{code} --stability-percentage 999 --measurement-interval 500")
    else:
        digest = calm.load("churn.calm").digest
        session.shell(code.replace("DIGEST --revision 4031", f"{digest} --revision 0"))


def outcome(session, language, code):
    """What became of an example, and why."""
    if reasons := [reason for words, reason in LEFT_OUT.items() if words in code]:
        return "left out", reasons[0]
    if (tool := code.split()[0]) in ("grpcurl", "perf_analyzer") and not shutil.which(tool):
        return "left out", f"{tool} is not installed"
    try:
        run(session, language, code)
    except Exception:
        return "FAILED", "\n" + traceback.format_exc(limit=-3)
    return "ran", ""


def check_page(page, inputs):
    """The verdict on each of a page's examples, run in order."""
    if not (found := list(examples(git("show", f"{COMMIT}:{page}")))):
        return
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        shutil.copytree(inputs, folder, dirs_exist_ok=True)
        os.environ["XDG_STATE_HOME"] = str(Path(folder, "state"))
        session, X = Session(stack), customers(2)
        session.names |= {"calm": calm, "X": X, "batches": [X, X], "churned": X.churned}
        # With a worker from the start, no example is left to call the default port.
        session.shell("calm serve churn.calm diabetes.calm --log-level error &")
        for language, code in found:
            verdict, reason = outcome(session, language, code)
            print(f"{verdict:9}{page}: {code.splitlines()[0][:70]}", reason and f"({reason})")
            yield verdict


def main():
    listed = git("ls-tree", "-r", "--name-only", COMMIT, "README.md", "docs").split()
    pages = sys.argv[1:] or [name for name in listed if name.endswith(".md")]
    os.environ["MPLBACKEND"] = "agg"
    with tempfile.TemporaryDirectory() as inputs:
        with chdir(inputs):
            write_inputs()
        verdicts = Counter(verdict for page in pages for verdict in check_page(page, inputs))
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    sys.exit("FAILED" in verdicts)


if __name__ == "__main__":
    main()
