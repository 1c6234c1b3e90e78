from dataclasses import dataclass

from pyspark.sql import DataFrame


@dataclass
class InOrder:
    """A result whose row order is part of the answer."""

    frame: DataFrame
