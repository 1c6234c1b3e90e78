"""A Spark Connect session that brings its own server."""

import atexit
import json
import os
import sys
from functools import cached_property
from typing import Any, Self, cast

from pyspark import SparkConf
from pyspark.sql.connect.client import DefaultChannelBuilder
from pyspark.sql.connect.session import SparkSession as ConnectSession
from pyspark.sql.session import classproperty

from spillgate.context import SparkContext
from spillgate.findings import Findings
from spillgate.readwriter import DataFrameReader
from spillgate.server import RetryWhileAlive, Server

# The client recurses once or twice for each step of a DataFrame, and the server takes 3,000 steps.
RECURSION_LIMIT = 20_000
# Where all of PySpark is installed, this sends `pyspark.sql.functions` to Connect, not to a JVM.
CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"


class SessionBuilder(ConnectSession.Builder):
    def config(
        self,
        key: str | None = None,
        value: Any = None,
        conf: SparkConf | None = None,
        *,
        map: dict[str, Any] | None = None,
    ) -> Self:
        if conf is not None:
            map = dict(conf.getAll())
        super().config(map={str(key): value} if map is None else map)
        return self

    def master(self, master: str) -> Self:
        return self.config("spark.master", master)

    def appName(self, name: str) -> Self:
        return self.config("spark.app.name", name)

    def remote(self, location: str = "sc://localhost") -> Self:
        """Uses a running `spillgate serve` instead of a private one."""
        return self.config("spark.remote", location)

    def create(self) -> "SparkSession":
        sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
        if url := self._options.get("spark.remote"):
            session = SparkSession(url)
        else:
            session = SparkSession._on_private_server(Server(self._options))
        os.environ[CONNECT_MODE] = "1"
        ConnectSession._set_default_and_active_session(session)
        self._apply_options(session)
        return session

    def getOrCreate(self) -> "SparkSession":
        return cast(SparkSession, super().getOrCreate())


class SparkSession(ConnectSession):
    Builder = SessionBuilder
    builder: SessionBuilder = classproperty(lambda cls: SessionBuilder())  # type: ignore[assignment]
    _server: Server | None = None

    @classmethod
    def _on_private_server(cls, server: Server) -> Self:
        session = cls(DefaultChannelBuilder(server.url, [("grpc.enable_http_proxy", 0)]))
        session._server = server
        session.client.set_retry_policies([RetryWhileAlive(server)])
        # The client's own exit hook calls the server, which by then has gone.
        atexit.unregister(session.client._on_exit)
        atexit.register(server.stop)
        return session

    @cached_property
    def sparkContext(self) -> SparkContext:
        return SparkContext(self)

    @property
    def read(self) -> DataFrameReader:
        return DataFrameReader(self)

    def doctor(self) -> Findings:
        """What the doctor finds in the jobs that this application has run so far."""
        return Findings(**json.loads(str(self.conf.get("spillgate.findings"))))

    def newSession(self) -> "SparkSession":
        """A session on the same server, with views and settings of its own."""
        session = super().newSession()
        session.__class__ = SparkSession
        session.client.set_retry_policies(self.client.get_retry_policies())
        atexit.unregister(session.client._on_exit)
        return cast(SparkSession, session)

    def stop(self) -> None:
        self.release_session_on_close = self._server is None
        super().stop()
        if self._server is not None:
            self._server.stop()
        if ConnectSession._get_default_session() is None:
            os.environ.pop(CONNECT_MODE, None)
