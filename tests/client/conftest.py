import pytest

from calm_service import Client
from tests.models import churn_model, random_model, rides_model
from tests.workers import start_worker


@pytest.fixture(scope="package")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    rides_model().save(folder / "rides.calm")
    churn_model().save(folder / "churn.calm")
    for seed in range(8):
        random_model(seed).save(folder / f"random{seed}.calm")
    return folder


@pytest.fixture(scope="package")
def worker(repository):
    with start_worker(repository, "--poll-seconds", 0.05) as worker:
        yield worker


@pytest.fixture
def client(worker):
    with Client(worker.address) as client:
        yield client
