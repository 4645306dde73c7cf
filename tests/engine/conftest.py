import pytest
import sklearn.ensemble  # noqa: F401
import xgboost  # noqa: F401
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def _one_openmp_thread():
    """On a busy machine, the teachers' threads spend minutes waiting for one another.

    Only libraries that are already loaded can be limited, hence the imports.
    """
    with threadpool_limits(1, "openmp"):
        yield
