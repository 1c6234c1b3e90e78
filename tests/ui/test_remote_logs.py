"""Logs that are not on the local disk: in S3, behind a History Server, and in a live Spark UI."""

import functools
import http.server
import json
import os
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager

import pytest
import sample_logs
from ui_support import BINARY, ui


def doctor(*locations, env=None):
    command = [BINARY, "doctor", *map(str, locations), "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)


def diagnoses(*locations, env=None):
    result = doctor(*locations, env=env)
    assert result.returncode == 0, result.stderr
    return sorted(json.loads(result.stdout)["applications"], key=lambda each: each["id"])


def assert_refused(result, cause):
    assert result.returncode == 2 and cause in result.stderr, result.stderr


@pytest.fixture
def logs(tmp_path):
    """One file, one rolling directory, one zip, and a file that is no log."""
    directory = tmp_path / "spark logs"
    rolling = directory / "eventlog_v2_app-2"
    rolling.mkdir(parents=True)
    sample_logs.write(directory / "app-1", sizes=[2] * 3000 + [30])
    events = list(sample_logs.events("app-2"))
    for part in range(12):
        (rolling / f"events_{part + 1}_app-2").write_text(sample_logs.lines(events[4 * part : 4 * part + 4]))
    with zipfile.ZipFile(directory / "old.zip", "w") as archive:
        archive.writestr("app-3", sample_logs.lines(sample_logs.events("app-3")))
    (directory / "notes.txt").write_text("not a log")
    return directory


@pytest.mark.s3
def test_logs_in_s3(logs, bucket):
    bucket.put_tree(logs, "logs/spark logs")
    env, url = bucket.env, "s3://bucket/logs/spark logs"
    expected = diagnoses(logs)
    assert len(expected) == 3
    assert diagnoses(f"{url}/", env=env) == expected
    assert diagnoses("s3://bucket/logs", env=env) == expected
    for name, one in zip(["app-1", "eventlog_v2_app-2", "old.zip"], expected, strict=True):
        assert diagnoses(f"s3a://bucket/logs/spark logs/{name}", env=env) == [one]
    assert_refused(doctor("s3://bucket/nothing", env=env), "no Spark event log in s3://bucket/nothing")
    assert_refused(doctor(url, env=env | {"AWS_SECRET_ACCESS_KEY": "wrong"}), "403")


def test_another_server_is_read_by_the_url_of_any_of_its_pages(logs):
    expected = diagnoses(logs)
    with ui(logs) as url:
        assert diagnoses(url) == expected
        for path in ["app/app-2/stages/0/0", "history/app-2/jobs/?id=1", "api/v1/applications/app-2/logs"]:
            assert diagnoses(f"{url}/{path}") == [expected[1]]
        assert_refused(doctor(f"{url}/history/app-9"), "no Spark event log")
    assert_refused(doctor(url), "Connection refused")


class Files(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("ETag", '"1"')
        super().end_headers()


@contextmanager
def file_server(directory):
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Files, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_one_object_by_each_spelling_of_a_gcs_or_azure_url(tmp_path):
    """A file server stands in for the stores. Keys and endpoints are given, so no other address is asked."""
    (tmp_path / "bucket" / "logs").mkdir(parents=True)
    expected = diagnoses(sample_logs.write(tmp_path / "bucket" / "logs" / "app-1"))
    with file_server(tmp_path) as address:
        account = {"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": True}
        env = {
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account | {"gcs_base_url": f"http://{address}"}),
            "GOOGLE_ALLOW_HTTP": "true",
            "AZURE_STORAGE_ACCOUNT_NAME": "me",
            "AZURE_STORAGE_ACCOUNT_KEY": "a2V5",
            "AZURE_STORAGE_ENDPOINT": f"http://{address}",
            "AZURE_ALLOW_HTTP": "true",
        }
        for root in [
            "gs://bucket",
            "az://bucket",
            "abfss://bucket@me.dfs.core.windows.net",
            "wasbs://bucket@me.blob.core.windows.net",
        ]:
            assert diagnoses(f"{root}/logs/app-1", env=env) == expected, root


def test_a_plain_file_over_http(logs):
    with file_server(logs) as address:
        url = f"http://me:hunter2@{address}"
        for name in ["app-1", "old.zip"]:
            assert diagnoses(f"{url}/{name}?signature=hunter2") == diagnoses(logs / name)
        for name, cause in [("", "it is a web page"), ("absent?signature=hunter2", "404")]:
            result = doctor(f"{url}/{name}")
            assert_refused(result, cause)
            assert "hunter2" not in result.stderr


SPILLING_JOB = """
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2]").config(map={
    "spark.driver.memory": "512m", "spark.sql.adaptive.enabled": "false", "spark.sql.shuffle.partitions": "8",
    "spark.eventLog.enabled": "true", "spark.eventLog.dir": sys.argv[1], "spark.ui.port": "0",
    "spark.ui.showConsoleProgress": "false",
}).getOrCreate()
rows = spark.range(500_000, numPartitions=8)
rows = rows.selectExpr("if(id % 3 = 0, id, 0) k", "repeat(hex(xxhash64(id)), 20) v")
rows.createTempView("t")
ranked = spark.sql("SELECT *, rank() OVER (PARTITION BY k ORDER BY v) FROM t")
ranked.write.format("noop").mode("append").save()
spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
print(spark.sparkContext.uiWebUrl.rsplit(":", 1)[1], flush=True)
sys.stdin.read()
spark.stop()
"""


@pytest.mark.spark
def test_a_live_spark_ui_gives_the_diagnosis_of_its_log(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    env = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
    with subprocess.Popen([sys.executable, "-c", SPILLING_JOB, logs], env=env, **options) as job:
        [live] = diagnoses(f"http://127.0.0.1:{int(job.stdout.readline())}/jobs/")
    [logged] = diagnoses(logs)

    def essentials(finding):
        fixes = [fix["fix"] for fix in finding["fixes"]]
        return (
            finding["stageId"],
            finding["verdict"],
            finding["operator"],
            finding["evidence"]["memorySpill"],
            fixes,
        )

    assert live["totals"] == logged["totals"] and logged["findings"][0]["verdict"] == "skew"
    assert list(map(essentials, live["findings"])) == list(map(essentials, logged["findings"]))
    assert "live UI" in " ".join(live["gaps"])
