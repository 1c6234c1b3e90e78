"""Output to S3: what each mode does, and what a failure or a kill at each request leaves."""

import itertools
import re
import signal
import subprocess

import duckdb
import pytest
from s3_server import READER_KEY
from stores_support import key_of, refusal, relay

pytestmark = pytest.mark.s3

OLD, NEW = list(range(4)), list(range(10, 14))


def select(ids):
    return f"SELECT id, 'row' AS name FROM range({ids[0]}, {ids[-1] + 1}, 1, 2)"


def download(bucket, url, directory):
    for name, content in bucket.contents(key_of(url)).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    assert [file.name for file in directory.glob("_*")] == ["_SUCCESS"]
    return directory


@pytest.mark.parametrize("format", ["parquet", "csv", "json"])
def test_duckdb_reads_a_partitioned_output(sql, bucket, url, tmp_path, format):
    query = "SELECT id, concat('a:b ', id % 9) AS k FROM range(1000)"
    sql.run(query, f"--output={url}", f"--format={format}", "--partition-by=k")
    files = f"{download(bucket, url, tmp_path / 'copy')}/*/*.{format}"
    expected = [(number, f"a:b {number % 9}") for number in range(1000)]
    assert duckdb.sql(f"SELECT id, k FROM '{files}' ORDER BY id").fetchall() == expected
    assert sql.rows("SELECT id, k FROM t ORDER BY id", url) == expected


def test_files_of_several_parts_keep_a_sorts_order(sql, bucket, url, tmp_path):
    query = "SELECT id, repeat(md5(string(id)), 30) AS text FROM range(40000) ORDER BY id DESC"
    with relay(bucket) as (env, requests):
        sql.run(query, f"--output={url}", "--format=csv", env=env)
    assert any("partNumber=2" in request for request in requests)
    files = f"{download(bucket, url, tmp_path / 'copy')}/*.csv"
    found = duckdb.sql(f"SELECT id, text = repeat(md5(id::VARCHAR), 30) FROM '{files}'").fetchall()
    assert found == [(number, True) for number in reversed(range(40000))]
    assert sql.rows("SELECT count(*), sum(length(text)) FROM t", url) == [(40000, 40000 * 960)]


def test_modes(sql, bucket, url):
    sql.run(select(NEW), f"--output={url}-beside")
    sql.run(select(OLD), f"--output={url}/")
    assert "already exists" in sql.error(select(NEW), f"--output={url}")
    sql.run(select(NEW), f"--output={url}", "--mode=ignore")
    assert sql.ids(url) == OLD
    sql.run(select(NEW), f"--output={url}", "--mode=append")
    assert sql.ids(url) == OLD + NEW
    sql.run("SELECT * FROM t WHERE id > 11", f"--table=t={url}", f"--output={url}", "--mode=overwrite")
    assert sql.ids(url) == [12, 13]
    for format in ["json", "parquet"]:
        sql.run(f"{select(OLD)} WHERE id < 0", f"--output={url}", "--mode=overwrite", f"--format={format}")
        assert len(bucket.contents(key_of(url))) == 2
    assert sql.ids(url) == []
    assert sql.ids(f"{url}-beside") == NEW


def test_a_dynamic_overwrite_keeps_the_other_partitions(sql, url):
    options = [
        f"--output={url}",
        "--partition-by=k",
        "--mode=overwrite",
        "--option=partitionOverwriteMode=dynamic",
    ]
    sql.run("SELECT id, id AS k FROM range(12)", *options)
    sql.run("SELECT 100L AS id, 1 AS k", *options)
    assert sql.ids(url) == [0, *range(2, 12), 100]


def test_what_is_no_data_set_is_not_overwritten(sql, bucket, url):
    bucket.put(f"{key_of(url)}/thesis.txt", b"years of work")
    reasons = {url: "no data set", f"{url}/thesis.txt": "a file", "s3://bucket": "refusing"}
    for target, reason in reasons.items():
        assert reason in sql.error(select(NEW), f"--output={target}", "--mode=overwrite")
    assert bucket.contents(key_of(url)) == {"thesis.txt": b"years of work"}


def test_a_failed_query_or_a_readers_key_changes_nothing(sql, bucket, url):
    sql.run(select(OLD), f"--output={url}")
    before, options = bucket.contents(key_of(url)), [f"--output={url}", "--mode=overwrite"]
    uploads = bucket.open_uploads()
    failing = "SELECT id, 1 DIV (id - 99999) AS x FROM range(0, 100000, 1, 4)"
    with relay(bucket) as (env, requests):
        assert "DIVIDE_BY_ZERO" in sql.error(failing, *options, env=env)
    assert any("partNumber" in request for request in requests)
    assert "refused access" in sql.error(failing, *options, env={"AWS_ACCESS_KEY_ID": READER_KEY})
    assert bucket.contents(key_of(url)) == before and bucket.open_uploads() == uploads


def test_two_commits_never_overlap(sql, bucket, url):
    sql.run(select(OLD), f"--output={url}")
    options, rivals = [f"--output={url}", "--mode=overwrite"], []

    def rival(request):
        if request.startswith("POST") and "uploadId" in request and not rivals:
            rivals.append(sql.attempt(select([20]), *options))

    with relay(bucket, rival) as (env, _):
        sql.run(select(NEW), *options, env=env)
    assert "under way" in rivals[0].stderr
    assert sql.ids(url) == NEW


def settled_ids(sql, bucket, url):
    """The rows that a reader gets, after doing what the error says if the commit was cut short."""
    run = sql.attempt("SELECT * FROM t", f"--table=t={url}")
    if run.returncode != 0:
        keeps_new, job = re.search(r"cut short\n.* with(out)? (\S+) in their names", run.stderr).groups()
        for name in bucket.contents(key_of(url)):
            if name.startswith("_SPILLGATE") or (job in name) != bool(keeps_new):
                bucket.delete(f"{key_of(url)}/{name}")
    return sql.ids(url)


@pytest.mark.parametrize("mode", ["overwrite", "append"])
@pytest.mark.parametrize("fault", ["refusal", "kill"])
def test_a_fault_at_each_request_leaves_the_old_rows_or_the_new(sql, bucket, url, fault, mode):
    sql.run(select(OLD), f"--output={url}/old")
    old, outcomes = bucket.contents(f"{key_of(url)}/old"), []
    committed = NEW if mode == "overwrite" else OLD + NEW
    for step in itertools.count(1):
        target = f"{url}/{step}"
        for name, content in old.items():
            bucket.put(f"{key_of(target)}/{name}", content)
        seen, running = itertools.count(1), []

        def interfere(request, step=step, seen=seen, running=running):
            if next(seen) != step:
                return None
            if fault == "kill":
                running[0].send_signal(signal.SIGKILL)
            return refusal(400, "InvalidRequest")

        with relay(bucket, interfere) as (env, requests):
            command = sql.command(select(NEW), f"--output={target}", f"--mode={mode}")
            running.append(subprocess.Popen(command, env=sql.env | env, stderr=subprocess.PIPE, text=True))
            message = running[0].communicate(timeout=60)[1]
        if len(requests) < step:
            assert running[0].returncode == 0 and sql.ids(target) == committed
            break
        assert running[0].returncode != 0, requests
        if fault == "refusal" and "under way or was cut short" not in message:
            assert bucket.contents(key_of(target)) == old, requests
        outcomes.append(settled_ids(sql, bucket, target))
        assert outcomes[-1] in (OLD, committed), requests
    assert bucket.open_uploads() or fault != "kill"
    assert OLD in outcomes and (committed in outcomes or mode == "append")
