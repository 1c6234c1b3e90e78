"""Runs PySpark scripts on spillgate: `from spillgate import SparkSession`."""

from spillgate import _client  # noqa: F401
from spillgate.context import SparkContext
from spillgate.findings import Findings
from spillgate.session import SparkSession

__all__ = ["Findings", "SparkContext", "SparkSession"]
