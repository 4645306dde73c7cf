"""Scoring on Spark and Ray, against the same job with a function that does nothing."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import calm_service as calm
from benchmarks.clusters import local_ray, local_spark
from benchmarks.measure import Figure, paired, report
from benchmarks.peers import cached_peer
from benchmarks.score_files import PIECE, rate, resampled

TITLE = "Spark and Ray"
METHOD = (
    "Each job reads 4M rows of Bike from Parquet, adds the score columns, and writes Parquet, on "
    "two local workers. The function that does nothing gets the same Arrow batches, and hands "
    "back one of their columns in the place of the scores. That column has few values, so it is "
    "quicker to write than scores are; the last row's function hands back real scores, computed "
    "beforehand. Rates are medians of three runs on Spark, and of eleven on Ray."
)
FILES = 8


def no_scores(column: pa.Array) -> dict[str, pa.Array]:
    flags = pa.array(np.zeros(len(column), np.int8))
    return {"prediction": column, "score": column, "flags": flags}


def figure(name: str, peer: str, seconds: tuple[float, float], target: float | None) -> Figure:
    ours, theirs = (rate(FILES * PIECE, each) for each in seconds)
    return Figure(name, ours, f"{peer}: {theirs}", 100 * seconds[1] / seconds[0], target, unit="%")


def on_spark(model: calm.Model, source: str, output: str) -> Figure:
    from pyspark.sql.functions import arrow_udf

    from calm_service.offline.spark import score

    place = model.input_names.index("temp")

    def nothing(*columns: pa.Array) -> pa.Array:
        added = no_scores(columns[place])
        return pa.StructArray.from_arrays(list(added.values()), list(added))

    with local_spark() as spark:
        frame = spark.read.parquet(source)
        function = arrow_udf(nothing, "prediction double, score double, flags byte")
        idle = frame.withColumn("s", function(*model.input_names)).select("*", "s.*").drop("s")
        seconds = paired(
            lambda: score(frame, model).write.parquet(output, mode="overwrite"),
            lambda: idle.write.parquet(output, mode="overwrite"),
            repeats=3,
        )
    return figure("Spark", "doing nothing", seconds, 80)


def on_ray(model: calm.Model, source: str, output: str) -> Iterator[Figure]:
    with local_ray() as ray:
        from calm_service.offline.ray import score

        known = ray.put(model.decision_function(pq.read_table(source)))

        def run(step) -> None:
            shutil.rmtree(output, ignore_errors=True)
            step(ray.data.read_parquet(source)).write_parquet(output)

        def against(column) -> tuple[float, float]:
            def idle(batch: pa.Table) -> pa.Table:
                added = no_scores(column(batch))
                return pa.table([*batch.columns, *added.values()], [*batch.column_names, *added])

            options = {"batch_format": "pyarrow", "batch_size": None, "zero_copy_batch": True}
            return paired(
                lambda: run(lambda rows: score(rows, model)),
                lambda: run(lambda rows: rows.map_batches(idle, **options)),
                repeats=11,  # The cluster goes on getting faster for its first few jobs.
            )

        yield figure("Ray", "doing nothing", against(lambda batch: batch["temp"]), 80)
        seconds = against(lambda batch: pa.array(ray.get(known)[: len(batch)]))
        yield figure("Ray", "handing back known scores", seconds, None)


def measure() -> Iterable[Figure]:
    model, piece = calm.import_model(cached_peer("bike").estimator), resampled("bike", PIECE)
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryDirectory() as output:
        for part in range(FILES):
            pq.write_table(piece, Path(source, f"{part}.parquet"))
        yield on_spark(model, source, f"{output}/scored")
        yield from on_ray(model, source, f"{output}/scored")


if __name__ == "__main__":
    report(__name__)
