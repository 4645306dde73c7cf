import subprocess
import sys

SCRIPT = """
import pickle, sys
import calm_service as calm
from tests.engine.generated import shops

def paper():
    return [name for name in sys.modules if name.startswith("calm_service.engine.paper")]

X, y = shops()
for estimator, target in ((calm.CALMClassifier(), y > 1), (calm.CALMRegressor(), y)):
    estimator.fit(X, target).predict(X)
    estimator.contributions(X)
    estimator.chain_.show()
    estimator.save(sys.argv[1])
    pickle.dumps(estimator)
assert not paper(), paper()
assert estimator.effect_.heterogeneity("price") > estimator.effect_.heterogeneity("age")
assert calm.fit_chain(estimator.chain_).n_conditional_interactions == 1
assert paper()
"""


def test_the_default_fit_imports_nothing_of_the_papers_until_it_is_asked_for(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path / "m.calm"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
