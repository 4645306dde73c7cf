import numpy as np
import pandas as pd
import pytest

import calm_service as calm

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.uniform(0, 1, (600, 3)), columns=list("abc"))
PRODUCT = np.exp(3 + X.sum(axis=1)) * RANDOM.lognormal(0, 0.05, len(X))
SUM = 0.5 + 10 * X.sum(axis=1) + RANDOM.uniform(0, 1, len(X))


@pytest.mark.parametrize(
    ("y", "loss", "words"),
    [
        (PRODUCT, "poisson", "log, which lowered the held-out RMSE by"),
        (SUM, "squared_error", "identity, since the log did no better"),
        (PRODUCT - 30, "squared_error", "identity, since the target has negative values"),
        (PRODUCT * 0, "squared_error", "identity, since too few rows differ"),
    ],
)
def test_the_chosen_link_is_named_and_gives_the_model_of_its_loss(y, loss, words, capsys):
    model = calm.CALMRegressor(loss="auto").fit(X, y).to_model()
    assert model.provenance.settings["loss"] == loss
    assert model.digest == calm.CALMRegressor(loss=loss).fit(X, y).to_model().digest
    model.print_summary()
    assert words in " ".join(capsys.readouterr().out.split())


def test_the_default_keeps_contributions_in_the_targets_units():
    fitted = calm.CALMRegressor().fit(X, PRODUCT)
    total = np.asarray(fitted.contributions(X)).sum(axis=1) + fitted.baseline_
    assert total == pytest.approx(fitted.predict(X))


@pytest.mark.parametrize(
    "params", [{"offset": "c"}, {"exposure": "c"}, {"curve_fitter": "ebm"}, {"effect": "ale"}]
)
def test_what_holds_under_one_link_alone_is_refused(params):
    with pytest.raises(calm.ModelError, match="loss"):
        calm.CALMRegressor(loss="auto", **params).fit(X, PRODUCT)


def test_the_command_says_which_link_it_chose_and_how_to_pin_it(run_calm, tmp_path):
    table = X.assign(price=PRODUCT).to_csv(index=False)
    flags = ["--target", "price", "--loss", "auto", "-o", tmp_path / "m.calm"]
    result = run_calm("fit", "-", *flags, input=table)
    for words in ("Poisson regression", "The link is log", "--loss poisson pins it", "logarithms"):
        assert words in result.stdout
    assert calm.load(tmp_path / "m.calm").link == "log"
