"""Input past each stated limit is refused by name, inside a small budget and a cap on CPU time."""

import json
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import zstandard
from pyspark.sql.connect.proto import ExecutePlanRequest

CAP = ["prlimit", "--cpu=5", f"--as={8 << 30}"]
MIB = 1 << 20


def a_gibibyte(head, filler):
    return zstandard.compress(head) + zstandard.compress(filler * (16 * MIB)) * 64


def keys(count, value=1):
    return {f"k{number}": value for number in range(count)}


def nested(opening, middle, closing, depth):
    return opening * depth + middle + closing * depth


def doubling(steps):
    unions = (f", t{step + 1} AS (TABLE t{step} UNION ALL TABLE t{step})" for step in range(steps))
    return f"WITH t0 AS (SELECT 1){''.join(unions)} TABLE t{steps}"


def parquet_of_nested_structs(levels, unknown_fields=b""):
    """A file with no rows, spelled out in Thrift's compact protocol since no writer goes so deep."""
    count = bytes((levels + 2) >> shift & 127 | 128 for shift in (0, 7, 14)) + b"\0"
    group, leaf = b"\x35\x02\x18\x01a\x15\x02" + unknown_fields + b"\0", b"\x15\x02\x25\x02\x18\x01a\0"
    footer = b"\x15\x02\x19\xfc" + count + group * (levels + 1) + leaf + b"\x16\0\x19\x0c\0"
    return b"PAR1" + footer + struct.pack("<I", len(footer)) + b"PAR1"


# The file's name, what it holds, and what the message must say.
PAST = {
    "CSV record": ("t.csv.zst", lambda: a_gibibyte(b"a,b\n1,", b"x"), "limit of 64 MiB"),
    "JSON record": ("t.json.zst", lambda: a_gibibyte(b'{"a":"', b"x"), "limit of 64 MiB"),
    "columns": ("t.csv", lambda: ",".join(keys(20_481)), "limit of 20480"),
    "separators": ("t.csv.zst", lambda: a_gibibyte(b"a,b\n1,2", b","), "limit of"),
    "JSON nesting": ("t.json", lambda: nested('{"a":', "1", "}", 100_000), "limit of 100"),
    "Parquet nesting": ("t.parquet", lambda: parquet_of_nested_structs(10_001), "limit of 10000 levels"),
    "Parquet nesting, far past": (
        "t.parquet",
        lambda: parquet_of_nested_structs(10**6, b"\xf9\x21\1\2\x1b\1\x35\0\0"),
        "limit of 10000 levels",
    ),
    "keys": ("t.json", lambda: json.dumps(keys(10_001)), "limit of 10000"),
    "keys in all": ("t.json", lambda: json.dumps(keys(1000, keys(1000))), "limit"),
    "compressed block": ("t.csv.snappy", lambda: struct.pack(">II", 1 << 30, 1) + b"x", "Hadoop's blocks"),
    "script": ("q.sql", lambda: " " * (200 * MIB), "8388608"),
    "tokens": ("q.sql", lambda: "SELECT 1" + " + 1" * 1_000_000, "QUERY_TOO_LARGE"),
    "brackets": ("q.sql", lambda: "SELECT " + nested("(", "1", ")", 100_000), "nesting is 2000"),
    "subqueries": ("q.sql", lambda: nested("SELECT * FROM (", "SELECT 1", ")", 5000), "nesting is 2000"),
    "type": ("q.sql", lambda: "SELECT NULL::" + nested("ARRAY<", "INT", ">", 101), "type is 100"),
    "expression": ("q.sql", lambda: f"SELECT {nested('nullif(', 'id', ', 0)', 40)} FROM range(1)", "200000"),
    "plan": ("q.sql", lambda: doubling(40), "operators is 50000"),
    "grouping sets": ("q.sql", lambda: f"SELECT 1 FROM range(1) GROUP BY CUBE(id{', id' * 40})", "4096"),
    "glob": ("q.sql", lambda: f"SELECT * FROM csv.`missing{'{a,b}' * 40}`", "limit of"),
}


@pytest.mark.parametrize("limit", PAST)
def test_input_past_a_limit_is_refused(engine, limit):
    name, make, message = PAST[limit]
    path, contents = engine.directory / name, make()
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    arguments = [f"--file={path}"] if name == "q.sql" else ["SELECT count(*) FROM t", f"--table=t={path}"]
    assert message in engine.error(*arguments, wrapper=CAP, memory=160)
    path.unlink()


def test_parquet_nested_up_to_the_limit_is_read(engine):
    path = engine.tables["t"] = engine.directory / "t.parquet"
    path.write_bytes(parquet_of_nested_structs(10_000))
    assert engine.rows("SELECT count(*) AS n FROM t") == [{"n": 0}]


def test_text_far_larger_than_the_budget_is_decompressed_as_it_is_read(engine):
    path = engine.tables["t"] = engine.directory / "t.csv.zst"
    path.write_bytes(a_gibibyte(b"a,b\n1,2\n", b"\n") + zstandard.compress(b"3,4\n"))
    assert engine.rows("SELECT sum(a) AS a FROM t", memory=96) == [{"a": 4}]


def test_a_zstd_window_larger_than_the_budget(engine):
    path = engine.tables["t"] = engine.directory / "t.csv.zst"
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=27)
    with zstandard.open(path, "wb", zstandard.ZstdCompressor(compression_params=parameters)) as file:
        file.write(b"a,b\n" + (b"1," + b"x" * 997 + b"\n") * 160_000)
    assert "t.csv.zst" in engine.error("SELECT count(*) FROM t", memory=128)
    assert engine.rows("SELECT count(*) AS n FROM t", memory=2048) == [{"n": 160_000}]


def test_many_large_requests_at_once_do_not_end_the_server(binary):
    def outcome(size):
        request = ExecutePlanRequest(session_id="large")
        request.plan.root.project.input.sql.query = "SELECT 1"
        column = request.plan.root.project.expressions.add().alias
        column.name.append("n")
        column.expr.unresolved_function.function_name = "length"
        column.expr.unresolved_function.arguments.add().literal.string = "x" * size
        try:
            list(execute(request.SerializeToString(), metadata=[("spillgate-token", token)], timeout=60))
        except grpc.RpcError as error:
            return error.details()
        return "answered"

    command = [binary, "serve", "--port=0", "--memory=256m", "--conf=spark.ui.enabled=false"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, token = server.stdout.readline().strip().removeprefix("sc://").split("/;token=")
            with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                execute = channel.unary_stream("/spark.connect.SparkConnectService/ExecutePlan")
                with ThreadPoolExecutor(32) as clients:
                    outcomes = set(clients.map(outcome, [15 * MIB] * 32))
                assert server.poll() is None and outcome(1) == "answered"
            assert "answered" in outcomes and all("limit" in other for other in outcomes - {"answered"})
        finally:
            server.terminate()
