"""Parquet types that Spark lacks pass through untouched, and are Spark's nearest type in an expression."""

import datetime
import decimal
import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TABLE = pa.table(
    {
        "id": [2, 1],
        "u8": pa.array([255, None], pa.uint8()),
        "u64": pa.array([2**64 - 1, 1], pa.uint64()),
        "ns": pa.array([1_000_000_001, 0], pa.timestamp("ns", "UTC")),
        "clock": pa.array([datetime.time(1, 2, 3), None]),
        "fixed": pa.array([b"ab", b"cd"], pa.binary(2)),
        "wide": pa.array([decimal.Decimal(10**45), None], pa.decimal256(50, 0)),
        "nested": pa.array([[{"n": 2**32 - 1}], []], pa.list_(pa.struct([("n", pa.uint32())]))),
    }
)


@pytest.fixture(params=["false", "true"], ids=["in-memory", "forced-spill"])
def sql(request, binary, tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet")

    def run(query, *options):
        spill = f"spark.spillgate.testing.forceSpill={request.param}"
        command = [binary, "sql", "--table", f"t={tmp_path / 't.parquet'}", "--conf", spill, *options, query]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_they_pass_through_joins_unions_and_sorts(sql, tmp_path):
    query = "SELECT * FROM t WHERE id = 1 UNION ALL SELECT * FROM t SEMI JOIN (SELECT 2 id) USING (id)"
    sql(f"{query} ORDER BY ns, id", "--output", tmp_path / "out")
    written = pa.concat_tables(pq.read_table(path) for path in sorted((tmp_path / "out").glob("part-*")))
    assert written.equals(pq.read_table(tmp_path / "t.parquet").sort_by("id"))


def test_expressions_see_sparks_types(sql):
    query = """
        SELECT u8 + 1 AS a, string(u64 + 1) AS b, unix_micros(ns) AS c, hex(fixed) AS d, nested[0].n + 1 AS e,
               typeof(u8) AS f, sum(u8) OVER () AS g, n AS h
        FROM t LATERAL VIEW inline(nested)
        WHERE u8 > 200 AND u64 > 5 AND ns > TIMESTAMP '1970-01-01 00:00:00Z'"""
    expected = [256, str(2**64), 1_000_000, "6162", 2**32, "smallint", 255, 2**32 - 1]
    assert list(json.loads(sql(query, "--format", "json")).values()) == expected
