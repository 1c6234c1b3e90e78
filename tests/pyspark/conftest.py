import time

import pytest
from servers import fresh_session
from spillgate import SparkSession


@pytest.fixture(scope="module", autouse=True)
def named_binary(binary):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPILLGATE_BIN", str(binary))
        yield


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """One private server for a module, in UTC as Spark was when it gave its answers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "512m")
        with builder.config("spark.local.dir", str(tmp_path_factory.mktemp("spill"))).create() as session:
            yield session
    time.tzset()


@pytest.fixture
def spark(root):
    with fresh_session(root) as session:
        yield session
