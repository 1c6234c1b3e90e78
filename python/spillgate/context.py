"""The part of `SparkContext` that has a meaning without RDDs."""

from typing import TYPE_CHECKING, NoReturn

from pyspark import SparkConf
from pyspark.errors import PySparkAttributeError

if TYPE_CHECKING:
    from spillgate.session import SparkSession


class SparkContext:
    def __init__(self, session: "SparkSession") -> None:
        self._session = session

    def _setting(self, key: str) -> str:
        return str(self._session.conf.get(key))

    @property
    def applicationId(self) -> str:
        return self._setting("spark.app.id")

    @property
    def appName(self) -> str:
        return self._setting("spark.app.name")

    @property
    def master(self) -> str:
        return self._setting("spark.master")

    @property
    def defaultParallelism(self) -> int:
        return int(self._setting("spillgate.slots"))

    @property
    def uiWebUrl(self) -> str | None:
        """The UI's address, secret included; `None` if `spark.ui.enabled` is false."""
        return self._session.conf.get("spark.driver.appUIAddress", None)

    @property
    def version(self) -> str:
        return self._session.version

    def getConf(self) -> SparkConf:
        return SparkConf(loadDefaults=False).setAll(list(self._session.conf.getAll.items()))

    def setLogLevel(self, logLevel: str) -> None:
        """Accepted for scripts that quieten Spark: spillgate has no log to quieten."""

    def setJobDescription(self, value: str | None) -> None:
        """Names this session's next queries in the UI and the event log."""
        if value is None:
            self._session.conf.unset("spark.job.description")
        else:
            self._session.conf.set("spark.job.description", value)

    def setCheckpointDir(self, dirName: str) -> None:
        """Accepted for scripts that checkpoint: spillgate keeps checkpoints with its spill files."""

    def stop(self) -> None:
        self._session.stop()

    def __getattr__(self, name: str) -> NoReturn:
        raise PySparkAttributeError(
            f"[UNSUPPORTED_FEATURE] spillgate does not support SparkContext.{name}: "
            "it has no RDDs and no JVM. Use the DataFrame API."
        )
