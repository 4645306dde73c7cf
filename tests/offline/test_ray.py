import os
import signal
from pathlib import Path

import pyarrow as pa
import pytest

from benchmarks.clusters import local_ray
from calm_service import InputError
from tests.models import churn_model, churn_table

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def ray():
    with local_ray() as ray:
        yield ray


@pytest.fixture(scope="module")
def score(ray):
    from calm_service.offline.ray import score

    return score


def collected(dataset):
    return pa.concat_tables(dataset.iter_batches(batch_format="pyarrow", batch_size=None))


def test_scores_are_exact_and_loaded_once_though_a_worker_is_killed(
    ray, score, cluster_job, tmp_path
):
    folder, options, expected = cluster_job
    marker = str(tmp_path / "killed")

    def kill_once(batch):
        from calm_service.offline.shipped import _loaded

        if 5000 in batch["id"].to_pylist() and not Path(marker).exists():
            Path(marker).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return batch.append_column("loads", pa.repeat(_loaded.cache_info().misses, len(batch)))

    scored = score(ray.data.read_parquet(folder, override_num_blocks=8), churn_model(), **options)
    table = collected(scored.map_batches(kill_once, batch_format="pyarrow", batch_size=None))
    assert int(Path(marker).read_text()) != os.getpid()
    assert set(table["loads"].to_pylist()) == {1}
    assert table.drop_columns("loads").sort_by("id").to_pydict() == expected


def test_types_mean_what_they_do_in_process(ray, score, typed_job):
    path, model, expected = typed_job
    scored = collected(score(ray.data.read_parquet(path), model))
    assert scored.select(list(expected)).to_pydict() == expected


def test_rows_keep_their_order_where_ray_is_told_to_and_blocks_may_be_empty(ray, score):
    table = pa.table(churn_table(60).assign(id=range(60)))
    rows = ray.data.from_arrow([table[:0], table[:50], table[:0], table[50:]])
    rows.context.execution_options.preserve_order = True
    scored = score(rows, churn_model())
    assert "probability" in scored.columns()
    assert collected(scored)["id"] == table["id"]


def test_bad_input_is_named(ray, score):
    rows = ray.data.from_items([{"minutes": "lots", "calls": 1, "plan": "plus", "country": "DE"}])
    with pytest.raises(InputError, match="from 0 to 4"):
        score(rows, churn_model(), reasons=5)
    with pytest.raises(Exception, match='"minutes" needs a number, but is "lots"'):
        collected(score(rows, churn_model()))


def test_many_classes_and_counts_give_the_columns_that_a_file_gets(ray, score, linked_job):
    path, model, options, expected = linked_job
    scored = score(ray.data.read_parquet(path), model, **options)
    assert collected(scored).sort_by("id").to_pydict() == expected
