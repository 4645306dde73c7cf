import grpc
import pytest

from tests.models import churn_model, rides_model
from tests.workers import start_worker


@pytest.fixture(scope="package")
def models(tmp_path_factory):
    """A folder with `rides.calm` and `churn.calm`, which no test changes."""
    folder = tmp_path_factory.mktemp("models")
    rides_model().save(folder / "rides.calm")
    churn_model().save(folder / "churn.calm")
    return folder


@pytest.fixture(scope="package")
def plain_worker(models):
    with start_worker(models) as worker:
        yield worker


@pytest.fixture
def plain_channel(plain_worker):
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(plain_worker.address, options) as channel:
        yield channel
