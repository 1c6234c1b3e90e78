"""Every sqllogictest file gives the names, types, rows and error classes that real Spark gave."""

import subprocess

import pytest
import sqllogic
from pyspark.sql import SparkSession

MODES = {
    "in-memory": [],
    "forced-spill": ["--conf", "spark.spillgate.testing.forceSpill=true"],
    "adaptivity-off": [
        "--conf",
        "spark.sql.adaptive.enabled=false",
        "--conf",
        "spark.sql.shuffle.partitions=3",
    ],
}


@pytest.fixture(scope="module", params=MODES)
def url(request, binary):
    command = [binary, "serve", "--port", "0", "--memory", "512m", "--cores", "2", *MODES[request.param]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


@pytest.mark.parametrize("path", sorted(sqllogic.CASES.glob("*.slt")), ids=lambda path: path.stem)
def test_gives_sparks_results(url, path):
    spark = SparkSession.builder.remote(url).create()
    try:
        sqllogic.prepare(spark)
        expected = list(sqllogic.read(path))
        actual = [sqllogic.run(spark, record) for record in expected]
    finally:
        spark.stop()
    assert "\n\n".join(map(str, actual)) == "\n\n".join(map(str, expected))
