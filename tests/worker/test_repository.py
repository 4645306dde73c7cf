import asyncio
import os
from types import SimpleNamespace

import grpc
import pytest

from calm_service import Client, ModelError, RemoteError
from calm_service.protocol.status import Refusal
from calm_service.worker.repository import Repository
from tests.models import churn_model, churn_table, random_model, rides_model
from tests.workers import start_worker, wait_until

OLD, NEW = random_model(0), random_model(1)
NO_LEARNING = SimpleNamespace(
    live_version=lambda _: None, attach=lambda *_: None, detach=lambda *_: None
)


def started(*paths, model_name=None):
    repository = Repository(paths, NO_LEARNING, lambda entries: None, model_name)
    asyncio.run(repository.start())
    return repository


def digests(repository):
    """Of what is served, by name and version."""
    return {entry[:2]: entry.loaded.model.digest for entry in repository.index() if entry.loaded}


def problems(repository):
    return [entry.reason for entry in repository.index() if entry.reason]


def refresh(repository, times=1):
    for _ in range(times):
        asyncio.run(repository.refresh())


def test_the_newest_version_is_served_unless_one_is_pinned(tmp_path):
    (tmp_path / "m").mkdir()
    OLD.save(tmp_path / "m" / "9.calm")
    NEW.save(tmp_path / "m" / "10.calm")
    OLD.save(tmp_path / "plain.v2.calm")
    for ignored in ("m/latest.calm", "m/.11.calm", "m/12.calm.part", "notes.txt"):
        OLD.save(tmp_path / ignored)
    with start_worker(tmp_path) as worker, Client(worker.address) as client:
        listed = [(status.name, status.version) for status in client.list_models()]
        assert listed == [("m", 9), ("m", 10), ("plain.v2", 1)]
        assert client.describe("m").digest == NEW.digest
        assert client.describe("m", version=9).digest == OLD.digest
        with pytest.raises(RemoteError, match='"m" has no version 8'):
            client.describe("m", version=8)
        with pytest.raises(RemoteError, match=r'named "../m"; there are: "m", "plain.v2"'):
            client.describe("../m")


def test_a_half_copied_file_leaves_the_old_contents_serving_and_is_reported(tmp_path):
    path = tmp_path / "m.calm"
    NEW.save(path)
    whole = path.read_bytes()
    OLD.save(path)
    repository = started(tmp_path)
    path.write_bytes(whole[:-10])
    refresh(repository, 3)
    (entry,) = repository.index()
    assert entry.loaded and "truncated" in entry.reason
    assert digests(repository) == {("m", 1): OLD.digest}
    path.write_bytes(whole)
    refresh(repository)
    assert digests(repository) == {("m", 1): NEW.digest} and not problems(repository)


def test_a_removed_version_serves_until_its_successor_is_good(tmp_path):
    (tmp_path / "m").mkdir()
    OLD.save(tmp_path / "m" / "1.calm")
    repository = started(tmp_path)
    (tmp_path / "m" / "2.calm").touch()
    (tmp_path / "m" / "1.calm").unlink()
    refresh(repository, 3)
    assert digests(repository) == {("m", 1): OLD.digest}
    NEW.save(tmp_path / "m" / "2.calm")
    refresh(repository)
    assert digests(repository) == {("m", 2): NEW.digest} and not problems(repository)
    (tmp_path / "m" / "2.calm").unlink()
    refresh(repository, 2)
    assert repository.index() == []


def test_a_folder_that_cannot_be_listed_changes_nothing(tmp_path):
    (tmp_path / "a").mkdir()
    OLD.save(tmp_path / "a" / "m.calm")
    repository = started(tmp_path / "a")
    (tmp_path / "a").rename(tmp_path / "b")
    refresh(repository, 3)
    assert digests(repository) == {("m", 1): OLD.digest}


def test_a_swapped_link_is_followed_as_in_a_kubernetes_volume(tmp_path):
    for name, model in (("..1", OLD), ("..2", NEW)):
        (tmp_path / name).mkdir()
        model.save(tmp_path / name / "m.calm")
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "m.calm").symlink_to("..data/m.calm")
    (tmp_path / "loop.calm").symlink_to("loop.calm")
    os.mkfifo(tmp_path / "pipe.calm")
    repository = started(tmp_path)
    (tmp_path / "..next").symlink_to("..2")
    (tmp_path / "..next").replace(tmp_path / "..data")
    refresh(repository)
    assert digests(repository) == {("m", 1): NEW.digest}


def test_two_files_for_one_version_are_refused_by_name(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        OLD.save(tmp_path / folder / "m.calm")
    with pytest.raises(ModelError, match=r'a/m.calm and .*b/m.calm are both version 1 of "m"'):
        started(tmp_path / "a" / "m.calm", tmp_path / "b" / "m.calm")


def test_a_name_never_reaches_a_file_outside_the_repository(tmp_path):
    (tmp_path / "inside").mkdir()
    OLD.save(tmp_path / "outside.calm")
    repository = started(tmp_path / "inside")
    for name in ("../outside", str(tmp_path / "outside"), "..", "\0"):
        with pytest.raises(Refusal, match="no model is named"):
            asyncio.run(repository.load(name))


def test_a_model_that_is_loaded_again_from_a_bad_file_has_its_last_good_contents(tmp_path):
    OLD.save(tmp_path / "m.calm")
    repository = started(tmp_path)
    (tmp_path / "m.calm").write_text("spoilt")
    asyncio.run(repository.unload("m"))
    assert (digests(repository), problems(repository)) == ({}, ["unloaded"])
    with pytest.raises(Refusal, match=r"not a \.calm file"):
        asyncio.run(repository.load("m"))
    assert digests(repository) == {("m", 1): OLD.digest}


@pytest.mark.parametrize(
    ("files", "versions"),
    [
        (["model.calm"], [1]),
        (["7.calm", "8/model.calm"], [7, 8]),
        (["risk/3.calm", "other.calm", "another/4.calm"], [3]),
        (["one/1.calm", "another/2.calm"], []),
        (["one.calm", "another.calm"], []),
    ],
)
def test_a_model_name_takes_one_model_from_a_folder_and_never_mixes_two(tmp_path, files, versions):
    for file in files:
        (tmp_path / file).parent.mkdir(exist_ok=True)
        OLD.save(tmp_path / file)
    assert list(digests(started(tmp_path, model_name="risk"))) == [("risk", v) for v in versions]


def test_a_worker_follows_its_folder_and_reports_a_bad_file(tmp_path):
    with start_worker(tmp_path) as worker, Client(worker.address) as client:
        with pytest.raises(RemoteError) as raised:
            client.describe("m")
        assert raised.value.code == grpc.StatusCode.NOT_FOUND
        (tmp_path / "m").mkdir()
        churn_model().save(tmp_path / "m" / "1.calm")
        rides_model().save(tmp_path / "m" / "2.calm")
        (tmp_path / "m" / "3.calm").write_text("half")
        wait_until(lambda: [s.ready for s in client.list_models()] == [True, True, False])
        assert client.describe("m").version == 2
        assert client.score_batch("m", churn_table(), version=1).digest == churn_model().digest
        assert "3.calm cannot be loaded" in client.list_models()[2].problem
        with pytest.raises(RemoteError, match=r'version 3 of "m" is not ready: .*3\.calm cannot'):
            client.describe("m", version=3)
        assert worker.metric("calm_model_problems", model="m") == 1
        assert any(e["event"] == "model not loaded" and e["version"] == 3 for e in worker.logs())


def test_a_folder_laid_out_for_triton_is_served(tmp_path):
    for version in ("1", "2", "3", "old"):
        (tmp_path / "m" / version).mkdir(parents=True)
    (tmp_path / "m" / "config.pbtxt").write_text('name: "m"')
    OLD.save(tmp_path / "m" / "1" / "model.calm")
    NEW.save(tmp_path / "m" / "2" / "model.calm")
    OLD.save(tmp_path / "m" / "old" / "model.calm")
    repository = started(tmp_path)
    assert digests(repository) == {("m", 1): OLD.digest, ("m", 2): NEW.digest}
    assert not problems(repository)


def test_a_folder_with_no_model_is_logged_once(tmp_path, monkeypatch):
    logged = []
    monkeypatch.setattr("calm_service.worker.repository.log", lambda *_, **f: logged.append(f))
    refresh(started(tmp_path), 2)
    assert logged == [{"problem": f"there is no model file in {tmp_path}"}]
