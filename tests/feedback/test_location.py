import shutil
from contextlib import closing
from pathlib import Path

import pytest

from calm_service import StreamingCalibrator
from calm_service.feedback.backends.postgres import PostgreSQL
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable
from calm_service.feedback.ledger import LedgerKey
from calm_service.feedback.location import DefaultStore, database_at
from calm_service.feedback.store import Batch, FeedbackStore
from calm_service.worker.ports import reserved
from tests.feedback_events import events, postgres  # noqa: F401

KEY = LedgerKey("churn", "abc", "origin")


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("models", "others", "here", "there"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "here")


def known_events(state, seed=None):
    """How many events the store holds, after it has been sent 300 if there is a `seed`."""
    if isinstance(state, Path):
        state = DefaultStore([state])
    with closing(FeedbackStore(state, 1000)) as store:
        store.attach(KEY, StreamingCalibrator(), "country")
        if seed is not None:
            store.add(KEY, Batch(**events(seed)))
        return store.status(KEY).ledger.events


def test_feedback_is_found_from_another_working_folder(monkeypatch):
    known_events(Path("../models"), seed=1)
    assert not [*Path().iterdir(), *Path("../models").iterdir()]
    monkeypatch.chdir("../there")
    assert known_events(Path("../others")) == 0
    assert known_events(Path("../models/churn.calm")) == 300


def test_feedback_is_found_after_the_models_have_moved():
    known_events(Path("../models"), seed=1)
    assert known_events(shutil.move(Path("../models"), Path("../moved"))) == 300


@pytest.mark.parametrize("folder", [".", "../models"])
def test_a_local_store_is_used_and_then_found_from_elsewhere(monkeypatch, folder):
    known_events(f"{folder}/calm-state.sqlite", seed=1)
    assert known_events(Path("../models"), seed=2) == 600
    monkeypatch.chdir("../there")
    assert known_events(Path("../models")) == 600


def test_two_stores_that_could_both_be_meant_are_named():
    known_events(Path("../models"), seed=1)
    known_events("calm-state.sqlite", seed=2)
    with pytest.raises(StoreUnusable, match=r"calm-state\.sqlite and .*choose with --state"):
        known_events(Path("../models"))


def test_a_home_that_cannot_be_written_matters_only_for_a_new_store(tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(StoreUnusable, match="name one with --state"):
        known_events(Path("../models"))
    known_events("calm-state.sqlite", seed=1)
    assert known_events(Path("../models")) == 300


@pytest.mark.parametrize(
    "form",
    [
        "host=127.0.0.1 port={port} user=u password=hunter2 dbname=x",
        "password = 'hunter2 too' host=127.0.0.1 port={port}",
        "password=my hunter2 host=127.0.0.1 port={port}",
        "Host=127.0.0.1;Port={port};Password=hunter2",
        "host=127.0.0.1 port={port};password=hunter2",
        " postgresql://u:hunter2@127.0.0.1:{port}/x\n",
        "postgresql://127.0.0.1:{port}/x?password=hunter2",
        "postgresql://u:my@hunter2@%2Fnowhere/x?hostaddr=127.0.0.1&port={port}",
        "postgresql://u:hunter2/x@127.0.0.1/x?hostaddr=127.0.0.1",
        "postgresql://u:hunter2%@127.0.0.1:{port}/x",
        "postgresql+psycopg://u:hunter2@127.0.0.1:{port}/x",
        "u:hunter2@127.0.0.1:{port}/x",
        "u:hunter2@127.0.0.1",
    ],
)
def test_a_password_reaches_neither_a_message_nor_a_files_name(tmp_path, form):
    pytest.importorskip("psycopg")
    with reserved("127.0.0.1:0") as silent, pytest.raises(StoreUnavailable) as raised:
        known_events(form.format(port=silent.getsockname()[1]))
    assert "hunter2" not in str(raised.value)
    assert not list(tmp_path.rglob("*hunter2*"))


def test_a_folder_may_have_an_equals_sign_in_its_name():
    Path("env=prod").mkdir()
    assert not isinstance(database_at("env=prod/state.sqlite"), PostgreSQL)


def test_either_form_of_address_connects_with_a_newline_after_it(postgres):  # noqa: F811
    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    url = postgres.new_database()
    known_events(url + "\n", seed=1)
    assert known_events(make_conninfo(**conninfo_to_dict(url)) + "\r\n") == 300
