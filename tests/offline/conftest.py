import pyarrow.parquet as pq
import pytest

from calm_service import score_files
from tests.models import churn_model, churn_table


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
