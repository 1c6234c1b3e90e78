"""Each script gives the schemas and rows that real Spark gave."""

import json

import etl
import pytest
from etl import inputs

FORCED_SPILL = {"spark.sql.adaptive.enabled": "false", "spark.spillgate.testing.forceSpill": "true"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return inputs.write(tmp_path_factory.mktemp("data"))


@pytest.mark.parametrize("settings", [{}, FORCED_SPILL], ids=["default", "spilling"])
@pytest.mark.parametrize("name", etl.SCRIPTS)
def test_script_gives_sparks_answers(spark, data, tmp_path, name, settings):
    for key, value in (etl.SETTINGS | settings).items():
        spark.conf.set(key, value)
    expected = json.loads((etl.ANSWERS / f"{name}.json").read_text(encoding="utf-8"))
    assert etl.run(name, spark, data, tmp_path) == expected
