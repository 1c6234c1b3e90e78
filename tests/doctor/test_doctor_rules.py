"""Verdicts, fixes and predictions on clusters, failures and unfinished runs."""

import pytest
from made_log import (
    GIB,
    MIB,
    SQL,
    Log,
    Task,
    exchange,
    join_log,
    node,
    settings,
    sort,
    sort_log,
    sorting_task,
)

PARTITIONS = "spark.sql.shuffle.partitions"
HEAP_ERROR = {"Reason": "ExceptionFailure", "Class Name": "java.lang.OutOfMemoryError", "Description": "heap"}
KILLED = {
    "Reason": "ExecutorLostFailure",
    "Executor ID": "0",
    "Exit Caused By App": True,
    "Loss Reason": "Container killed by YARN for exceeding physical memory limits. 4.5 GB of 4.4 GB used.",
}


def fixes(finding):
    return {fix["fix"]: fix for fix in finding["fixes"]}


def reasons(finding):
    return {fix["fix"]: fix["reason"] for fix in finding["rejectedFixes"]}


def test_the_layout_comes_from_the_executors(doctor):
    memory = doctor.finding(sort_log([GIB] * 16))["evidence"]["memory"]
    assert (memory["heap"] // MIB, memory["runningTasks"], memory["taskShare"] // MIB) == (4096, 4, 569)


def test_each_setting_advised_ends_the_spill_and_a_lesser_one_does_not(doctor):
    log = sort_log([GIB] * 16)
    finding = doctor.finding(log)
    assert [fix["fix"] for fix in finding["fixes"]] == ["partitions", "cores", "memory"]
    for fix in finding["fixes"]:
        assert doctor.what_if(log, fix["conf"])["atMost"] == 0
        assert doctor.what_if(log, fix["smallestConf"])["predictedMemoryBytesSpilled"] == 0
    least = int(finding["fixes"][0]["smallestConf"][PARTITIONS])
    assert 29 <= least <= 33 < int(finding["fixes"][0]["conf"][PARTITIONS]) <= 42
    assert doctor.what_if(log, {PARTITIONS: least - 1})["predictedMemoryBytesSpilled"] > 0


def test_a_running_stage_is_sized_by_all_of_its_data(doctor):
    whole, running = (doctor.application(sort_log([GIB] * 16, finished=n)) for n in (None, 4))
    assert not running["complete"]
    first_fixes = [application["findings"][0]["fixes"][0] for application in (whole, running)]
    assert first_fixes[0]["conf"] == first_fixes[1]["conf"]
    assert not first_fixes[0]["doubts"] and "not in the log" in first_fixes[1]["doubts"][0]


def test_a_count_in_the_code_ignores_the_setting(doctor):
    log = sort_log([GIB] * 16, origin="REPARTITION_BY_NUM")
    fix = fixes(doctor.finding(log))["partitions"]
    assert fix["conf"] == {} and "repartition(" in fix["code"]
    assert doctor.what_if(log, {PARTITIONS: 1000})["predictedMemoryBytesSpilled"] == 16 * GIB


def test_what_if_finds_spill_that_a_healthy_run_would_get(doctor):
    log = sort_log([300 * MIB] * 16)
    assert doctor.what_if(log, {"spark.executor.memory": "8g"})["atMost"] == 0
    for conf in ({"spark.executor.memory": "1g"}, {PARTITIONS: 4}, {"spark.memory.fraction": 0.2}):
        assert doctor.what_if(log, conf)["atLeast"] > 0, conf


@pytest.mark.parametrize(
    ("sizes", "verdict"),
    [
        ([8 * GIB] + [100 * MIB] * 15, "skew"),
        ([2 * GIB] * 3 + [0] * 13, "skew"),
        ([540 * MIB] + [500 * MIB] * 15, "memory"),
        ([3 * GIB] + [GIB] * 31, "memory"),
        ([40 * GIB] + [600 * MIB] * 15, "skew"),
    ],
    ids=["hot key", "few keys", "one task just too big", "skew beside a shortage", "shortage beside skew"],
)
def test_the_verdict_follows_sizes(doctor, sizes, verdict):
    assert doctor.finding(sort_log(sizes))["verdict"] == verdict


@pytest.mark.parametrize(
    ("kind", "hot_side", "version", "by_aqe"),
    [
        ("Inner", 1, "3.5.3", True),
        ("LeftOuter", 0, "3.5.3", True),
        ("LeftOuter", 1, "3.5.3", False),
        ("FullOuter", 0, "3.5.3", False),
        ("Inner", 0, "2.4.8", False),
    ],
)
def test_aqe_is_advised_only_where_it_can_split(doctor, kind, hot_side, version, by_aqe):
    sides = [[100 * MIB] * 16, [100 * MIB] * 16]
    sides[hot_side][3] = 4 * GIB
    finding = doctor.finding(join_log(*sides, kind, version=version))
    first = finding["fixes"][0]
    assert first["fix"] == "skew" and "one key" in reasons(finding)["partitions"]
    assert ("spark.sql.adaptive.enabled" in first["conf"], "salt" in first["action"]) == (by_aqe, not by_aqe)


def test_a_broadcast_is_advised_only_for_a_small_side_that_the_join_allows(doctor):
    adaptive = {
        "spark.sql.adaptive.enabled": "true",
        "spark.sql.adaptive.coalescePartitions.enabled": "false",
    }
    large, small = [GIB] * 16, [4 * MIB] * 16
    threshold = fixes(doctor.finding(join_log(large, small, conf=adaptive)))["broadcast"]["conf"]
    assert threshold == {"spark.sql.adaptive.autoBroadcastJoinThreshold": "96m"}
    assert "F.broadcast" in fixes(doctor.finding(join_log(large, small)))["broadcast"]["code"]
    for log in (
        join_log(large, large),
        join_log(small, large, "LeftOuter"),
        join_log(large, small, "FullOuter"),
    ):
        assert "broadcast" in reasons(doctor.finding(log))


def test_the_branches_of_a_union_are_not_mistaken_for_skew(doctor):
    shuffles = exchange(16), exchange(16)
    sorts = [sort(shuffle) for shuffle in shuffles]
    sizes = [[GIB] * 16, [10 * MIB] * 16]
    log = Log(settings(16)).query(node("Union", *sorts))
    log.write_shuffle(0, shuffles[0], sizes[0]).write_shuffle(1, shuffles[1], sizes[1])
    log.stage(2, [sorting_task((sorts[side], size)) for side in (0, 1) for size in sizes[side]])
    finding = doctor.finding(log)
    assert finding["verdict"] == "memory"
    assert finding["fixes"][0]["conf"] == doctor.finding(sort_log(sizes[0]))["fixes"][0]["conf"]


def test_an_rdd_stage_is_diagnosed_without_a_plan(doctor):
    rdd = {"RDD ID": 1, "Name": "ShuffledRDD", "Scope": '{"id":"1","name":"groupByKey"}'}
    tasks = [Task(read=300 * MIB, rows=10**6, spill=GIB, peak=500 * MIB)] * 16
    finding = doctor.finding(Log().stage(1, tasks, rdds=[rdd]))
    assert (finding["operator"], finding["cause"]["callSite"]) == ("groupByKey", "map at Job.scala:7")
    assert "numPartitions" in fixes(finding)["partitions"]["code"]


def test_a_python_worker_is_not_given_more_heap(doctor):
    tasks = [Task(read=300 * MIB, rows=1000, spill=GIB)] * 16
    finding = doctor.finding(Log().stage(1, tasks, rdds=[{"RDD ID": 1, "Name": "PythonRDD"}]))
    assert fixes(finding)["memory"]["conf"] == {"spark.python.worker.memory": "1g"}
    assert "cores" in reasons(finding)


def test_stage_attempts_keep_their_own_totals(doctor):
    spilling = Task(read=300 * MIB, rows=1000, spill=GIB, peak=500 * MIB)
    failed = Task(read=MIB, spill=GIB, failure={"Reason": "FetchFailed", "Message": "OutOfMemoryError there"})
    log = Log().stage(1, [spilling] * 3 + [failed]).stage(1, [spilling], attempt=1)
    findings = doctor.application(log)["findings"]
    rows = [(f["attemptId"], f["evidence"]["memoryBytesSpilled"], f["failure"]) for f in findings]
    assert rows == [(0, 4 * GIB, None), (1, GIB, None)]


def test_a_peak_that_was_not_logged_is_unknown_not_zero(doctor):
    log = Log(version="1.6.1").stage(1, [Task(read=300 * MIB, rows=1000, spill=GIB)] * 8)
    assert doctor.finding(log)["evidence"]["peakExecutionMemory"] is None


def test_a_killed_container_needs_overhead_not_heap(doctor):
    finding = doctor.finding(Log().stage(1, [Task(read=MIB, rows=1000)] * 7 + [Task(failure=KILLED)]))
    assert (finding["rule"], finding["failure"]["kind"]) == ("SG006", "container")
    memory = fixes(finding)["memory"]
    assert memory["conf"] == {"spark.executor.memoryOverhead": "820m"}
    assert memory["predictedMemoryBytesSpilled"] is None


def test_a_stage_in_which_every_task_died_is_diagnosed(doctor):
    finding = doctor.finding(Log().stage(1, [Task(read=GIB, rows=1000, failure=HEAP_ERROR)] * 8))
    assert (finding["verdict"], finding["failure"]["fatal"]) == ("memory", True)
    assert finding["fixes"] and all(fix["doubts"] for fix in finding["fixes"])


def test_a_driver_that_ran_out_of_memory_is_not_called_healthy(doctor):
    log = sort_log([MIB] * 4)
    error = "Not enough memory to build and broadcast the table to all worker nodes."
    log.add(f"{SQL}End", {"executionId": log.execution, "time": log.now, "errorMessage": error})
    report = doctor.run("doctor", log, "--fail-on=oom", status=1).stdout
    assert "healthy" not in report and "autoBroadcastJoinThreshold" in report


def test_small_spills_are_harmless_until_they_add_up(doctor):
    def verdicts(spilling_stages):
        log = Log().stage(0, [Task(ms=400_000)] * 8)
        for stage in range(1, spilling_stages + 1):
            log.stage(stage, [Task(read=150 * MIB, rows=1000, spill=512 * MIB, peak=528 * MIB)] * 8)
        return [finding["verdict"] for finding in doctor.application(log)["findings"]]

    assert verdicts(1) == ["harmless"]
    many = verdicts(30)
    assert many.count("memory") > 20 and many[-1] == "harmless"


def test_findings_rank_by_time_not_by_bytes(doctor):
    even = [Task(read=200 * MIB, rows=1000, spill=512 * MIB, peak=528 * MIB)] * 16
    hot = [Task(read=GIB, rows=50_000, spill=2 * GIB, peak=528 * MIB, ms=600_000)]
    log = Log().stage(1, even).stage(2, hot + [Task(read=20 * MIB, rows=1000, peak=64 * MIB)] * 15)
    findings = doctor.application(log)["findings"]
    assert [(f["stageId"], f["cost"]["onLongestStage"]) for f in findings] == [(2, True), (1, False)]


def test_one_setting_cures_every_query(doctor):
    log = Log(settings(16))
    for first_stage, size in [(0, 4 * GIB), (2, GIB)]:
        shuffle = exchange(16)
        sorter = sort(shuffle)
        log.query(sorter).write_shuffle(first_stage, shuffle, [size] * 16)
        log.stage(first_stage + 1, [sorting_task((sorter, size))] * 16)
    larger, smaller = (finding["fixes"][0] for finding in doctor.application(log)["findings"])
    assert larger["conf"] == smaller["conf"] and larger["smallestConf"] != smaller["smallestConf"]
    assert doctor.what_if(log, smaller["conf"])["atMost"] == 0


def test_a_setting_made_in_the_session_must_be_changed_there(doctor):
    shuffle = exchange(16)
    sorter = sort(shuffle)
    log = Log().query(sorter, conf=settings(16)).write_shuffle(0, shuffle, [GIB] * 16)
    finding = doctor.finding(log.stage(1, [sorting_task((sorter, GIB))] * 16))
    assert finding["cause"]["governor"]["value"] == "16"
    assert "overrides --conf" in finding["fixes"][0]["action"]


@pytest.mark.parametrize(
    ("merged", "verdict"),
    [([630, 1000, 630], "skew"), ([1000, 1000, 260], "memory")],
    ids=["the first task was closed with room to spare", "every task but the last is full"],
)
def test_a_hot_key_is_found_inside_a_merged_task(doctor, merged, verdict):
    shuffle = exchange(40)
    sorter = sort(node("AQEShuffleRead coalesced", shuffle))
    conf = {PARTITIONS: "40", "spark.sql.adaptive.advisoryPartitionSizeInBytes": "256m"}
    sizes = [size * MIB for size in merged]
    log = Log({**conf, "spark.default.parallelism": "1"}).query(sorter).write_shuffle(0, shuffle, sizes)
    log.stage(1, [sorting_task((sorter, size)) for size in sizes])
    assert doctor.finding(log)["verdict"] == verdict


def test_a_threshold_below_the_real_size_may_still_meet_sparks_estimate(doctor):
    answer = doctor.what_if(
        join_log([GIB] * 16, [4 * MIB] * 16), {"spark.sql.autoBroadcastJoinThreshold": "20m"}
    )
    assert answer["predictedMemoryBytesSpilled"] > 0 and "estimate" in answer["doubts"][0]
