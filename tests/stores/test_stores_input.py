"""Tables in S3 give DuckDB's results, and the files that the same path gives on a disk."""

import time

import duckdb
import pyarrow.parquet as pq
import pytest
from pyspark.sql.connect.session import SparkSession
from s3_server import KEY, SECRET
from servers import serve
from stores_support import key_of, refusal, relay
from ui_support import free_port

pytestmark = pytest.mark.s3

ROWS = """SELECT i AS id, i % 7 AS k, md5(i::VARCHAR) AS text, if(i % 5 = 0, NULL, i / 4) AS amount
FROM range({}) r(i)"""
SUMMARY = """SELECT k, count(*) n, count(amount) known, sum(amount) total, min(text) low, max(text) high,
count(DISTINCT id) ids FROM t GROUP BY k ORDER BY k"""


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.csv.gz", "t.json", "a b+c%20d.csv"])
def test_each_format_gives_duckdbs_result(sql, bucket, url, tmp_path, name):
    rows = ROWS.format(100_000)
    duckdb.sql(f"COPY ({rows}) TO '{tmp_path / name}'")
    bucket.put(f"{key_of(url)}/{name}", (tmp_path / name).read_bytes())
    expected = duckdb.sql(f"WITH t AS ({rows}) {SUMMARY}").fetchall()
    assert sql.rows(SUMMARY, f"{url}/{name}") == expected
    assert sql.rows(SUMMARY, url, "--conf=spark.spillgate.testing.forceSpill=true") == expected


@pytest.mark.parametrize(
    "layout",
    [
        {"data_page_size": 1024, "write_batch_size": 100},
        {"data_page_size": 64 << 20, "max_rows_per_page": 1 << 20},
        {"data_page_size": 1024, "write_batch_size": 100, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
    ],
    ids=["small pages", "one page", "the stock reader"],
)
def test_parquet_costs_a_request_for_each_window_and_not_each_page(sql, bucket, url, tmp_path, layout):
    rows = ROWS.format(200_000)
    table = duckdb.sql(rows).to_arrow_table()
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=False, compression="none", **layout)
    bucket.put(f"{key_of(url)}/t.parquet", (tmp_path / "t.parquet").read_bytes())
    with relay(bucket) as (env, requests):
        assert sql.rows(SUMMARY, url, env=env) == duckdb.sql(f"WITH t AS ({rows}) {SUMMARY}").fetchall()
    assert len(requests) < 40, requests


def test_a_sort_from_store_to_store_holds_a_budget_smaller_than_its_rows(sql, url):
    rows = "SELECT id, repeat(md5(string(id)), 250) AS text FROM range(0, 40000, 1, 4)"
    sql.run(rows, f"--output={url}/in", "--option=compression=none", memory=160)
    options = [f"--table=t={url}/in", f"--output={url}/out", "--option=compression=none"]
    sql.run("SELECT * FROM t ORDER BY text", *options, memory=160)
    found = sql.rows("SELECT count(DISTINCT id), sum(octet_length(text)) FROM t", f"{url}/out", memory=160)
    assert found == [(40000, 40000 * 8000)]


def test_paths_globs_and_partitions_mean_what_they_do_on_a_disk(sql, bucket, url, tmp_path):
    names = ["hive/y=1/m=a%3Ab/p.csv", "hive/y=2/m=c/p.csv", "hive/y=2/m=c/_p.csv", "hive/_temporary/p.csv"]
    names += ["flat/a.csv", "flat/b.csv", "flat/.c.csv", "flat/deep/d.csv", "flatter/e.csv", "x[1]/f.csv"]
    for number, name in enumerate(names):
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"id,name\n{number},row\n")
    bucket.put_tree(tmp_path / "data", key_of(url))
    cases = {"hive": [0, 1], "hive/y=2": [1], "hive/y=*": [0, 1], "hive/*/*/*.csv": [0, 1], "flat/": [4, 5]}
    cases |= {"flat/?.csv": [4, 5], "flat/*": [4, 5, 7], "flat*": [4, 5, 8], "flat/**/*.csv": [4, 5, 7]}
    cases |= {"{flat/a,flatter/[d-f]}.csv": [4, 8], "x[1]": [9]}
    for path, ids in cases.items():
        rows = sql.rows("SELECT * FROM t ORDER BY id", f"{url}/{path}")
        assert rows == sql.rows("SELECT * FROM t ORDER BY id", f"{tmp_path}/data/{path}"), path
        assert [row[0] for row in rows] == ids, path
    assert sql.rows("SELECT y, m FROM t WHERE y < 2", f"{url}/hive") == [(1, "a:b")]
    for path in ["fla", "flat/*.json"]:
        assert f"no file matches {url}/{path}" in sql.error("SELECT * FROM t", f"--table=t={url}/{path}")


def test_an_object_replaced_during_a_query_is_an_error(sql, bucket, url):
    key = f"{key_of(url)}/t.csv"
    bucket.put(key, b"id,name\n1,old\n")

    def replace(request):
        if request == f"GET /bucket/{key}":
            bucket.put(key, b"id,name\n2,new\n")

    with relay(bucket, replace) as (env, _):
        assert "replaced after it was listed" in sql.error("SELECT * FROM t", f"--table=t={url}", env=env)


def test_a_burst_of_throttling_is_waited_out(sql, bucket, url):
    bucket.put(f"{key_of(url)}/t.csv", b"id,name\n1,a\n")
    answers = iter([refusal(503, "SlowDown"), refusal(429, "SlowDown"), None, None, refusal(503, "SlowDown")])
    with relay(bucket, lambda _: next(answers, None)) as (env, _):
        assert sql.ids(url, env=env) == [1]


def test_a_store_that_fails_says_why_promptly_and_shows_no_credential(sql, bucket, url):
    def error(env, table=url):
        started = time.monotonic()
        message = sql.error("SELECT * FROM t", f"--table=t={table}", env=env)
        assert time.monotonic() - started < 30
        assert not any(secret in message + sql.logged() for secret in [KEY, SECRET, "hunter2"]), message
        return message

    assert "refused access" in error({"AWS_SECRET_ACCESS_KEY": "hunter2-hunter2"})
    assert "NoSuchBucket" in error({}, "s3://absent/t")
    assert "cannot be reached" in error({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"})
    with relay(bucket, lambda _: refusal(503, "SlowDown")) as (env, _):
        assert "throttling" in error(env)
    # S3 quotes the request that it refuses.
    quoted = f"<Message>No {KEY}</Message><CanonicalRequest>x-amz-security-token:hunter2</CanonicalRequest>"
    with relay(bucket, lambda _: refusal(403, "SignatureDoesNotMatch", quoted)) as (env, _):
        assert "SignatureDoesNotMatch" in error(env | {"AWS_SESSION_TOKEN": "hunter2"})
    assert "hdfs:// is not supported" in error({}, "hdfs://127.0.0.1:1/t")


@pytest.mark.parametrize(
    "secret_url",
    ["s3://me:hunter2@bucket/t", "s3a://me:a/hunter2@bucket/t", "s3://bucket/t?X-Amz-Signature=hunter2"],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(sql, secret_url):
    for arguments in [
        ["SELECT * FROM t", f"--table=t={secret_url}"],
        ["SELECT 1", f"--output={secret_url}"],
        [f"SELECT * FROM parquet.`{secret_url}`"],
        [f"INSERT OVERWRITE DIRECTORY '{secret_url}' USING parquet SELECT 1"],
    ]:
        message = sql.error(*arguments)
        assert "in the environment" in message and "hunter2" not in message + sql.logged(), arguments


def test_pyspark_lists_a_tables_files_by_their_urls(binary, bucket, url, monkeypatch):
    bucket.put(f"{key_of(url)}/t.csv", b"1\n")
    monkeypatch.setenv("SPILLGATE_BIN", str(binary))
    with serve(env=bucket.env) as (_, address), SparkSession(address) as spark:
        assert spark.read.csv(url).inputFiles() == [f"{url}/t.csv"]
