"""Redraw the pictures of docs/concepts.md, from the tutorials' generated tables."""

from pathlib import Path

import matplotlib.pyplot as plt
from make_tables import answers, loans
from PIL import Image

import calm_service as calm

PICTURES = Path(__file__).resolve().parents[1] / "docs" / "pictures"
APPLICANT = {"age": 52, "debt_ratio": 0.7, "home": "rent", "late_payments": 0}


def save(figure: plt.Figure, name: str) -> None:
    path = PICTURES / f"{name}.png"
    figure.savefig(path, dpi=110)
    # A palette makes the file smaller.
    Image.open(path).convert("RGB").quantize(64, dither=Image.Dither.NONE).save(path)


def side_by_side(panels: int, **options: bool):
    return plt.subplots(1, panels, figsize=(9, 3.2), layout="constrained", **options)


def main() -> None:
    PICTURES.mkdir(exist_ok=True)
    table = loans(12_000, 1)
    X, y = table[list(APPLICANT)], table.defaulted
    model = calm.CALMClassifier().fit(X, y).to_model()
    plain = calm.CALMClassifier(max_conditional_interactions=0).fit(X, y).to_model()

    figure, axes = side_by_side(2)
    model.plot_curves(["age", "late_payments"], ax=axes, show_plot=False)
    axes[0].set_ylabel("added to the log-odds")
    save(figure, "curves")

    figure, axes = side_by_side(2, sharey=True)
    for one, ax in zip((plain, model), axes, strict=True):
        one.plot_curves("debt_ratio", ax=ax, show_plot=False)
        ax.set_xlabel(f"a model with K = {one.n_conditional_interactions}")
    axes[0].set_ylabel("added to the log-odds")
    save(figure, "regions")

    save(model.plot_prediction(APPLICANT, show_plot=False)[0], "contributions")

    graded, later = answers(6_000, 1), answers(9_000, 2).query("subject != 'physics'")
    calibrator = calm.CategoryCalibrator().fit(graded.logit, graded.correct, graded.subject)
    rows = {"logit": later.logit, "category": later.subject}
    alone = calm.Model.of_logits(calibrator)
    save(alone.plot_reliability(rows, later.correct, show_plot=False)[0], "calibration")


if __name__ == "__main__":
    main()
