from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calm_service import Curve, Feature, FeatureTerms, Model, ModelTerms, score_files
from tests.models import churn_model, churn_table
from tests.targets import calibrated_models, targets_table


@pytest.fixture(scope="session")
def cluster_job(tmp_path_factory):
    """A folder of Parquet, the options of a job over it, and its result in this process."""
    folder = tmp_path_factory.mktemp("cluster")
    frame = churn_table(8000).rename(columns={"minutes": "Minutes "}).assign(id=range(8000))
    frame.loc[::7, "calls"], frame.loc[::11, "plan"] = None, "gold"
    (folder / "in").mkdir()
    for part in range(8):
        frame[part * 1000 : (part + 1) * 1000].to_parquet(folder / f"in/{part}.parquet")
    options = {"contributions": True, "reasons": 2, "direction": "either"}
    score_files(churn_model(), folder / "in", folder / "out.parquet", keep=list(frame), **options)
    return str(folder / "in"), options, pq.read_table(folder / "out.parquet").to_pydict()


# With a wider scope, each parameter would start the module's cluster again.
@pytest.fixture(params=["plans", "claims"])
def linked_job(request, tmp_path):
    """A Parquet file, a model of many classes or of counts, a job's options and its result."""
    frame, model = targets_table(40).assign(id=range(40)), calibrated_models()[request.param]
    frame.to_parquet(tmp_path / "in.parquet")
    options = {"contributions": True, "term_values": True, "reasons": 2}
    files = tmp_path / "in.parquet", tmp_path / "out.parquet"
    score_files(model, *files, keep=list(frame), **options)
    return str(files[0]), model, options, pq.read_table(files[1]).to_pydict()


@pytest.fixture(scope="session")
def typed_job(tmp_path_factory):
    """A Parquet file of the types that engines convert, a model of them, and its results."""
    columns = {
        "price": (None, pa.array([Decimal("0.10"), Decimal("0.75"), None])),
        "ratio": ((0.1, 0.7), pa.array([0.1, 0.7, float("nan")], pa.float32())),
        "count": (None, pa.array([0, 2**53 + 1, None])),
        "paid": ((False, True), pa.array([False, True, None])),
        "day": (("2024-01-01", "2024-01-02"), pa.array([date(2024, 1, 1), date(2024, 1, 2), None])),
        "plan": (("007", "é"), pa.array(["007", "é", None], pa.large_string())),
    }
    schema = [Feature(name, levels) for name, (levels, _) in columns.items()]
    terms = []
    for i, feature in enumerate(schema):
        codes = feature.levels if feature.kind == "numeric_level" else [0, 1]
        curve = (
            Curve(codes, [-(2**i), 2**i], "levels")
            if feature.levels
            else Curve([0.5], [-(2**i), 2**i])
        )
        terms.append(FeatureTerms.unsplit(i, curve))
    model = Model(ModelTerms(0, "logit", terms), schema, classes=("no", "yes"))
    path = tmp_path_factory.mktemp("typed") / "in.parquet"
    pq.write_table(pa.table({name: values for name, (_, values) in columns.items()}), path)
    return (
        str(path),
        model,
        {"prediction": ["no", "yes", "no"], "score": [-63, 63, 0], "flags": [0, 0, 1]},
    )
