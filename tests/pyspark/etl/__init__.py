"""ETL scripts as PySpark users write them, to be run on Spark and on spillgate.

A script takes a session, the directory of `inputs` and an empty directory to write to. It yields the
DataFrames and values to compare. `python -m etl.record` stores real Spark's answers.
"""

import datetime
import decimal
import inspect
import json
import re
from pathlib import Path

from pyspark.sql import DataFrame, Row

from etl import cleaning, files, reports, sessions
from etl.order import InOrder

SETTINGS = {"spark.sql.session.timeZone": "UTC", "spark.sql.shuffle.partitions": "4"}
ANSWERS = Path(__file__).with_name("answers")
SCRIPTS = {
    name: script
    for module in (cleaning, files, reports, sessions)
    for name, script in vars(module).items()
    if inspect.isgeneratorfunction(script)
}


def plain(value):
    """A value as JSON, with floats cut to the digits that no order of summing changes."""
    match value:
        case float():
            return f"{value:.10g}"
        case str() if re.fullmatch(r"\d+\.\d{12,}", value):
            return plain(float(value))
        case Row() | list() | tuple():
            return [plain(item) for item in value]
        case dict():
            return sorted(([plain(key), plain(item)] for key, item in value.items()), key=repr)
        case datetime.date() | datetime.timedelta() | decimal.Decimal():
            return str(value)
        case bytes() | bytearray():
            return value.hex()
    return value


def answer(result):
    frame = result.frame if isinstance(result, InOrder) else result
    if not isinstance(frame, DataFrame):
        return {"value": plain(result)}
    rows = [json.dumps(plain(row), ensure_ascii=False) for row in frame.collect()]
    return {
        "schema": frame.schema.simpleString(),
        "not null": [field.name for field in frame.schema if not field.nullable],
        "rows": rows if isinstance(result, InOrder) else sorted(rows),
    }


def run(name, spark, data, out):
    return [answer(result) for result in SCRIPTS[name](spark, data, out)]
