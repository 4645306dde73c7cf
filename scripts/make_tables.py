"""Write a tutorial's generated tables into the working folder.

`python scripts/make_tables.py loans`, or `policies`, or `answers`. Each function states the
truth that its tutorial goes on to find.
"""

import argparse

import numpy as np
import pandas as pd

SUBJECTS = {"history": (1.0, 0.0), "law": (0.4, -0.8), "physics": (0.7, -0.3)}


def loans(rows: int, seed: int) -> pd.DataFrame:
    """Applicants and their defaults. Debt is far riskier for those who rent."""
    rng = np.random.default_rng(seed)
    age = rng.integers(19, 76, rows)
    debt = rng.beta(2, 3, rows).round(2)
    home = rng.choice(["own", "rent"], rows, p=[0.6, 0.4])
    late = rng.choice(4, rows, p=[0.6, 0.2, 0.12, 0.08])
    risk = -3.2 + np.where(home == "rent", 8, 1.5) * (debt - 0.3) + 0.7 * late
    risk += 1.8 * np.exp((19 - age) / 12)
    defaulted = np.where(rng.logistic(size=rows) < risk, "yes", "no")
    columns = {"age": age, "debt_ratio": debt, "home": home, "late_payments": late}
    return pd.DataFrame({"id": np.arange(rows) + 1, **columns, "defaulted": defaulted})


def policies(rows: int, seed: int) -> pd.DataFrame:
    """Motor policies and their claims. A powerful car adds risk only under the age of 30."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 81, rows)
    power = rng.integers(8, 37, rows) * 5
    area = rng.choice(["city", "town", "rural"], rows, p=[0.35, 0.4, 0.25])
    years = rng.uniform(0.2, 1, rows).round(2)
    rate = 0.2 * pd.Series(area).map({"city": 1.5, "town": 1.0, "rural": 0.6}).to_numpy()
    rate = rate * np.where(age < 30, 2 * np.exp((power - 110) / 70), 1)
    columns = {"age": age, "power_kw": power, "area": area, "years": years}
    claims = rng.poisson(rate * years)
    return pd.DataFrame({"policy": np.arange(rows) + 1, **columns, "claims": claims})


def answers(rows: int, seed: int, subjects: dict = SUBJECTS) -> pd.DataFrame:
    """The log-odds that a language model gave its own answers, and whether they were right.

    The true log-odds is each subject's slope times that, plus its bias.
    """
    rng = np.random.default_rng(seed)
    subject = rng.choice(list(subjects), rows)
    logit = rng.normal(1.5, 1.8, rows).round(2)
    slope, bias = np.array([subjects[name] for name in subject]).T
    correct = (rng.logistic(size=rows) < slope * logit + bias).astype(int)
    ids = [f"q{seed}-{row + 1}" for row in range(rows)]
    return pd.DataFrame({"id": ids, "subject": subject, "logit": logit, "correct": correct})


TABLES = {
    "loans": lambda: {"loans.csv": loans(12_000, 1), "recent.csv": loans(4_000, 2)},
    "policies": lambda: {"policies.csv": policies(30_000, 1)},
    "answers": lambda: {
        "graded.csv": answers(6_000, 1),
        "traffic.csv": answers(8_000, 2, SUBJECTS | {"medicine": (0.5, -1.5)}),
    },
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=TABLES)
    for name, table in TABLES[parser.parse_args().name]().items():
        table.to_csv(name, index=False)
        print(f"{name}: {len(table):,} rows")
