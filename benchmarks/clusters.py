"""Spark and Ray with worker processes of their own, which stay on loopback."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = str(Path(__file__).resolve().parents[1])


@contextmanager
def local_spark() -> Iterator[Any]:
    """A master and two workers of one core each, whose executors are separate JVMs."""
    import pyspark
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Workers write below Spark's home, so they get one of links to the real one.
        for name in ("bin", "jars", "python"):
            Path(folder, name).symlink_to(Path(pyspark.__file__).with_name(name))
        Path(folder, "RELEASE").touch()
        environment = {
            "SPARK_HOME": folder,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
            "SPARK_SCALA_VERSION": "2.13",
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": ROOT,
        }
        settings = {
            "spark.master": "local-cluster[2,1,1024]",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.local.dir": folder,
            "spark.sql.warehouse.dir": folder,
        }
        with mock.patch.dict(os.environ, environment):
            session = SparkSession.builder.config(map=settings).getOrCreate()
            gateway = session.sparkContext._gateway
            try:
                yield session
            finally:
                session.stop()
                gateway.shutdown()
                gateway.proc.stdin.close()
                gateway.proc.wait(60)


@contextmanager
def local_ray() -> Iterator[Any]:
    """One node of two cores."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # Unless a file in the home folder names the cloud, Ray asks three metadata services which
        # one it is on, even with usage statistics and the dashboard off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = {
            "HOME": folder,
            "PYTHONPATH": ROOT,
            "RAY_USAGE_STATS_ENABLED": "0",
            # On any system, this makes the node's address loopback, not the route to 8.8.8.8.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with mock.patch.dict(os.environ, environment):
            import ray
            from ray._private import ray_constants

            ray_constants.ENABLE_RAY_CLUSTER = False  # In case Ray was imported before.
            ray.init(
                address="local",
                num_cpus=2,
                num_gpus=0,
                resources={"TPU": 0},  # Where it finds one, it asks Google's metadata service.
                include_dashboard=False,
                object_store_memory=1 << 30,
                log_to_driver=False,
                logging_level="error",
                _temp_dir=folder,
            )
            try:
                ray.data.DataContext.get_current().enable_progress_bars = False
                yield ray
            finally:
                ray.shutdown()
