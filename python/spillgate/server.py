"""The private `spillgate serve` process behind a session."""

import json
import os
import shutil
import subprocess
from collections.abc import Mapping
from importlib import metadata

from pyspark.errors.exceptions.connect import SparkConnectException
from pyspark.sql.connect.client.retries import DefaultPolicy

STOP_SECONDS = 10


def find_binary() -> str:
    """`SPILLGATE_BIN`, else the binary of this package's wheel, else the one on the path."""
    if chosen := os.environ.get("SPILLGATE_BIN"):
        return chosen
    for distribution in metadata.distributions(name="spillgate"):
        for file in distribution.files or []:
            if file.name == "spillgate":
                return str(file.locate())
    if found := shutil.which("spillgate"):
        return found
    raise SparkConnectException("The spillgate binary is missing: reinstall, or name it in SPILLGATE_BIN.")


class Server:
    """A server that lives as long as its standard input is open, so it cannot outlive Python."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [find_binary(), "serve", "--private", "--port", "0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for the running job, not for the server.
        )
        assert self._process.stdin and self._process.stdout
        self._lifeline = self._process.stdin
        os.register_at_fork(after_in_child=self._lifeline.close)
        print(json.dumps(dict(settings)), file=self._lifeline, flush=True)
        with self._process.stdout as output:
            self.url: str = output.readline().strip()
        if not self.url.startswith("sc://"):
            self.stop()
            raise SparkConnectException(f"spillgate did not start: {self.url or 'see its standard error'}")

    @property
    def pid(self) -> int:
        return self._process.pid

    def check_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise SparkConnectException(
                f"The spillgate server has exited with status {status}. Committed output is whole; "
                "views and caches are lost. Call spark.stop(), then start a new session."
            )

    def stop(self) -> None:
        self._lifeline.close()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class RetryWhileAlive(DefaultPolicy):
    """The stock policy would go on calling a dead server for ten minutes."""

    def __init__(self, server: Server) -> None:
        super().__init__()
        self._server = server

    def can_retry(self, e: BaseException) -> bool:
        retry = super().can_retry(e)
        if retry:
            self._server.check_alive()
        return retry
