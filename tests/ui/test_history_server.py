"""Beside Spark's own History Server: the same answers, for Spark's logs and for those that we record."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from ui_support import BINARY, LOGS, differences, get, history_server, ui

pytestmark = [pytest.mark.spark, pytest.mark.shared]
# `cargo test` and `cargo build --examples` build it.
RECORD = Path(BINARY).parent / "examples" / "record"
SCENARIOS = ["explode", "map_side_spill", "out_of_memory", "udf_blocks_pushdown"]
RESOURCES = [
    "jobs",
    "stages?details=true&withSummaries=true",
    "allexecutors",
    "storage/rdd",
    "environment",
    "sql",
]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    for scenario in SCENARIOS:
        for log in (LOGS / "scenarios" / scenario).iterdir():
            shutil.copytree(log, directory / log.name)
    for codec in [[], ["zstd"]]:
        subprocess.run([RECORD, directory, *codec], check=True)
    query = "SELECT id % 1000 AS k, count(*) FROM range(1000000) GROUP BY 1 ORDER BY 1"
    subprocess.run([BINARY, "sql", query, "--event-log", directory], check=True, capture_output=True)
    return directory


@pytest.fixture(scope="module")
def servers(logs):
    with ui(logs) as ours, history_server(logs, len(list(logs.iterdir()))) as sparks:
        yield ours, sparks


def test_both_give_the_same_answers(servers):
    ours, sparks = (f"{url}/api/v1/applications" for url in servers)
    applications = get(sparks)
    assert [each["name"] for each in applications].count("recorded") == 2
    wrong = list(differences(get(ours), applications))
    for path in (f"/{each['id']}/{resource}" for each in applications for resource in RESOURCES):
        wrong += differences(get(ours + path), get(sparks + path), path)
    assert not wrong, "\n".join(wrong)


def test_spark_sees_the_spill_that_we_recorded(servers):
    applications = f"{servers[1]}/api/v1/applications"
    for recorded in (each["id"] for each in get(applications) if each["name"] == "recorded"):
        stages = get(f"{applications}/{recorded}/stages")
        rows = [(stage["status"], stage["numCompleteTasks"], stage["memoryBytesSpilled"]) for stage in stages]
        assert rows == [("FAILED", 2, 160 << 20), ("COMPLETE", 4, 160 << 20)]
        [query] = get(f"{applications}/{recorded}/sql")
        assert "320.0 MiB" in query["nodes"][-1]["metrics"][0]["value"]


def test_the_doctor_reads_a_history_server(servers, logs):
    def diagnoses(location):
        printed = subprocess.check_output([BINARY, "doctor", location, "--format", "json"])
        return {each["id"]: each for each in json.loads(printed)["applications"]}

    expected = diagnoses(logs)
    assert diagnoses(servers[1]) == expected
    one = next(iter(expected))
    assert diagnoses(f"{servers[1]}/history/{one}/stages/") == {one: expected[one]}


@pytest.mark.skipif(not shutil.which("spark-history-cli"), reason="needs spark-history-cli")
def test_a_client_made_for_spark_prints_the_same(servers):
    application = next((LOGS / "scenarios" / "out_of_memory").iterdir()).name.removeprefix("eventlog_v2_")
    for command, word in [
        ("apps", "explode"),
        ("jobs", "FAILED"),
        ("stages", "FAILED"),
        ("executors", "driver"),
    ]:
        ours, sparks = (
            subprocess.check_output(["spark-history-cli", "-s", url, "-a", application, command], text=True)
            for url in servers
        )
        assert ours == sparks and word in ours, command
