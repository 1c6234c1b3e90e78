"""Reads, runs and records sqllogictest files. The same code drives Spark and spillgate.

A result is a line of `name type` for each column, then a line for each row, with tabs between cells.
Rows are sorted unless the record says `nosort`. Doubles keep 12 digits, since sums depend on their order.

To record the results of real Spark (needs pyspark and Java) after adding or changing a query:

    python tests/sql/sqllogic.py [FILE...]
"""

import datetime
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyspark.errors import PySparkException

CASES = Path(__file__).parent / "cases"
TABLES = Path(__file__).parent / "tables.sql"
SEPARATOR = "\n----\n"


@dataclass(frozen=True)
class Record:
    comment: str
    header: str
    sql: str
    result: str = ""

    def __str__(self) -> str:
        return f"{self.comment}{self.header}\n{self.sql}" + (SEPARATOR + self.result if self.result else "")


def read(path: Path) -> Iterator[Record]:
    for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
        comment = "".join(line + "\n" for line in block.split("\n") if line.startswith("#"))
        request, _, result = block.removeprefix(comment).partition(SEPARATOR)
        header, _, sql = request.partition("\n")
        yield Record(comment, header, sql, result)


def cell(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case float():
            return f"{value:.12g}"
        case str():
            return repr(value)
        case bytes() | bytearray():
            return f"x'{value.hex()}'"
        case list():
            return "[" + ", ".join(map(cell, value)) + "]"
        case tuple():
            return "(" + ", ".join(map(cell, value)) + ")"
        case dict():
            return "{" + ", ".join(sorted(f"{cell(key)}: {cell(item)}" for key, item in value.items())) + "}"
        case datetime.datetime():
            return value.isoformat()
    return str(value)


def run(spark: Any, record: Record) -> Record:
    """Return the record with the outcome that `spark` gives."""
    ordered = record.header.endswith("nosort")
    try:
        frame = spark.sql(record.sql)
        if record.header == "statement ok":
            return record
        rows = ["\t".join(map(cell, row)) for row in frame.collect()]
        columns = [f"{ascii(field.name)[1:-1]} {field.dataType.simpleString()}" for field in frame.schema]
    except Exception as error:
        found = re.search(r"\[([A-Z][A-Z_.]+)\]", str(error))
        name = error.getCondition() if isinstance(error, PySparkException) else None
        name = name or (found and found[1]) or ""
        # Spark has yet to name some errors. A record with no class accepts any.
        if record.header == "statement error" or name.startswith("_LEGACY"):
            name = ""
        return replace(record, header=f"statement error {name}".strip(), result="")
    header = f"query {'T' * len(columns)} {'nosort' if ordered else 'rowsort'}"
    result = "\n".join(["\t".join(columns), *(rows if ordered else sorted(rows))])
    return replace(record, header=header, result=result)


def prepare(spark: Any) -> None:
    """Give a new session the zone and the tables that every file starts with."""
    os.environ["TZ"] = "UTC"
    time.tzset()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    for statement in TABLES.read_text(encoding="utf-8").split(";\n"):
        if statement.strip():
            spark.sql(statement)


def main(paths: list[Path]) -> None:
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", TZ="UTC")
    settings: dict[str, Any] = {
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    for path in paths:
        session = spark.newSession()
        prepare(session)
        records = [str(run(session, record)) for record in read(path)]
        path.write_text("\n\n".join(records) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]] or sorted(CASES.glob("*.slt")))
