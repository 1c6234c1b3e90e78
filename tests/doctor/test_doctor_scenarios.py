"""The doctor against logs of real Spark whose causes are known, and whose fixes were run."""

import json
import shlex

import pytest

pytestmark = pytest.mark.shared

FIXES = [None, "partitions", "cores", "skew", "less-data", "broadcast", "cache", "memory"]
OPTIONS = {"--conf": "", "--cores": "spark.executor.cores=", "--memory": "spark.executor.memory="}


@pytest.fixture
def scenarios(shared):
    folder = shared / "logs" / "scenarios"
    truth = json.loads((folder / "truth.json").read_text())
    for scenario in truth.values():
        for run in [scenario, *scenario["reruns"]]:
            run["log"] = folder / run["log"]
    assert len(truth) >= 17
    return truth


def test_every_verdict_operator_and_first_fix_is_right(doctor, scenarios):
    for name, truth in scenarios.items():
        findings = doctor.application(truth["log"])["findings"]
        assert [finding["stageId"] for finding in findings] == truth["spilling_stage_ids"], name
        for finding, stage in zip(findings, truth["stages"], strict=True):
            assert finding["verdict"] == truth["verdict"].split()[0], name
            assert finding["operator"] == truth["operator"].split()[0], name
            assert finding["cause"]["unattributedBytes"] == stage["unattributed_bytes"], name
            right = [FIXES[fix["number"]] for fix in truth["right_fixes"]]
            prescribed = [fix["fix"] for fix in finding["fixes"]]
            assert prescribed[:1] == right[:1] and set(right) <= set(prescribed), name
            rejected = [fix["fix"] for fix in finding["rejectedFixes"]]
            assert sorted(prescribed + rejected) == sorted(FIXES[1:]), name


def test_a_rerun_keeps_its_verdict_until_it_is_cured(doctor, scenarios):
    for name, truth in scenarios.items():
        for rerun in truth["reruns"]:
            verdicts = [finding["verdict"] for finding in doctor.application(rerun["log"])["findings"]]
            assert verdicts == ([] if rerun["cured"] else [truth["verdict"].split()[0]]), (
                name,
                rerun["args"],
            )


def test_what_if_tells_whether_spill_remains(doctor, scenarios):
    right = []
    for name, truth in scenarios.items():
        for rerun in truth["reruns"]:
            if rerun["args"] == "--fixed" or rerun["expected"] == "logging only":
                continue
            words = shlex.split(rerun["args"])
            pairs = zip(words[::2], words[1::2], strict=True)
            answer = doctor.what_if(truth["log"], dict((OPTIONS[o] + value).split("=") for o, value in pairs))
            right.append((answer["predictedMemoryBytesSpilled"] > 0) == (rerun["memory_spill_bytes"] > 0))
            assert right[-1] or answer["doubts"], f"wrong, and sure of it: {name} {rerun['args']}"
    assert sum(right) >= 0.9 * len(right) > 30


def test_compare_follows_the_spilling_stage_into_each_rerun(doctor, scenarios):
    for name, truth in scenarios.items():
        for rerun in truth["reruns"]:
            comparison = doctor.compare(truth["log"], rerun["log"])
            assert (comparison["outcome"] == "fixed") == rerun["cured"], (name, rerun["args"])
            if not rerun["cured"]:
                (stage,) = comparison["stages"]
                assert stage["samePlan"], (name, rerun["args"])
                assert stage["after"]["memoryBytesSpilled"] == rerun["memory_spill_bytes"]


def test_the_setting_that_governs_is_named(doctor, scenarios):
    governors = {
        "orders_job": (None, "repartition(4)"),
        "too_few_partitions": ("spark.sql.adaptive.advisoryPartitionSizeInBytes", "4 partitions into 3"),
        "high_cardinality_agg": ("spark.sql.shuffle.partitions", "=4"),
        "map_side_spill": ("spark.sql.files.maxPartitionBytes", "splits"),
        "single_partition_window": (None, "one partition"),
    }
    for name, (setting, words) in governors.items():
        governor = doctor.finding(scenarios[name]["log"])["cause"]["governor"]
        assert governor["setting"] == setting and words in governor["explanation"], name


def test_public_logs_are_diagnosed_in_every_format(doctor, shared):
    folder = shared / "logs" / "public" / "spark-rapids-tools"
    logs = [
        folder / name
        for name in ("gpu_oom_eventlog.zstd", "aqeshuffle_eventlog.zstd", "spark2-eventlog.zstd")
    ]
    gpu, join, old = json.loads(doctor.text(*logs, "--format=json"))["applications"]
    assert gpu["findings"][0]["failure"]["kind"] == "gpu"
    assert all(fix["predictedMemoryBytesSpilled"] is None for fix in gpu["findings"][0]["fixes"])
    assert join["findings"][0]["cause"]["work"] == "sort-merge-join"
    assert old["findings"] == []
    for form in ("text", "markdown"):
        assert "3 applications, 2 with findings" in doctor.text(*logs, "--all", "--format", form)
