import os
from pathlib import Path

import psutil
import pytest

from benchmarks.clusters import local_spark
from calm_service import Curve, FeatureTerms, InputError, Model, ModelTerms
from tests.export import sql_checks
from tests.export.engines import Spark
from tests.models import churn_model

# Several JVMs must start, which takes minutes on a busy machine.
pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def spark():
    with local_spark() as session:
        yield session


@pytest.fixture(scope="module")
def score():
    from calm_service.offline.spark import score

    return score


def test_scores_are_exact_though_an_executor_is_killed(spark, score, cluster_job, tmp_path):
    folder, options, expected = cluster_job
    marker = str(tmp_path / "killed")

    def kill_once(batches):
        for batch in batches:
            if 5000 in batch["id"].to_pylist() and not Path(marker).exists():
                executor = next(p for p in psutil.Process().parents() if p.name() == "java")
                Path(marker).write_text(" ".join(executor.cmdline()))
                executor.kill()
                os._exit(1)
            yield batch

    scored = score(spark.read.parquet(folder), churn_model(), **options)
    table = scored.mapInArrow(kill_once, scored.schema).toArrow()
    assert "CoarseGrainedExecutorBackend" in Path(marker).read_text()
    assert table.sort_by("id").to_pydict() == expected


def test_a_worker_loads_the_model_once_for_many_tasks(spark, score, tmp_path):
    from pyspark.sql.functions import udf

    def loads(_):
        from calm_service.offline.shipped import _loaded

        return [_loaded.cache_info().hits, _loaded.cache_info().misses]

    def totals():
        rows = spark.range(8, numPartitions=8).select(udf(loads, "array<int>")("id")).collect()
        return [max(row[0][i] for row in rows) for i in (0, 1)]

    terms = ModelTerms(1.0, "identity", [FeatureTerms.unsplit(0, Curve([9.5], [0, 2]))])
    Model(terms, ["a.b`c"]).save(tmp_path / "model.calm")
    frame = spark.range(12, numPartitions=12).toDF("a.b`c")
    hits, misses = totals()
    assert [row.score for row in score(frame, tmp_path / "model.calm").collect()] == [1] * 10 + [
        3
    ] * 2
    assert totals()[0] > hits
    assert totals()[1] <= misses + 1


@pytest.mark.parametrize("large_text", [False, True])
def test_types_mean_what_they_do_in_process(spark, score, typed_job, large_text):
    path, model, expected = typed_job
    spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", large_text)
    try:
        assert (
            score(spark.read.parquet(path), model)[list(expected)].toArrow().to_pydict() == expected
        )
    finally:
        spark.conf.unset("spark.sql.execution.arrow.useLargeVarTypes")


def test_bad_input_is_named(spark, score):
    frame = spark.sql("select 'lots' minutes, 1 calls, 'plus' plan, 'DE' country")
    with pytest.raises(InputError, match='no column "calls"'):
        score(frame.drop("calls"), churn_model())
    with pytest.raises(InputError, match="score column's name"):
        score(frame.withColumn("SCORE", frame.calls), churn_model())
    with pytest.raises(Exception, match='"minutes" needs a number, but is "lots"'):
        score(frame, churn_model()).collect()


def test_many_classes_and_counts_give_the_columns_that_a_file_gets(spark, linked_job):
    from calm_service.offline.spark import score

    path, model, options, expected = linked_job
    scored = score(spark.read.parquet(path), model, **options)
    assert scored.toArrow().sort_by("id").to_pydict() == expected


def test_an_exported_query_gives_the_predictors_scores(spark, tmp_path):
    # Spark takes seconds to plan each query, so the other checks are in scripts/sweep_exports.py.
    sql_checks.check_random_model(Spark(spark, tmp_path), 1)
    sql_checks.check_awkward_text(Spark(spark, tmp_path))
