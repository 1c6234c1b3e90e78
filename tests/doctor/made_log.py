"""Builds small event logs, for the cases that a local Spark run cannot give."""

import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path

MIB = 2**20
GIB = 2**30
RECORDED = Path(__file__).parent / "logs"
SQL = "org.apache.spark.sql.execution.ui.SparkListenerSQLExecution"

ids = itertools.count(1)


def node(text, *children, metrics=()):
    return {
        "nodeName": text.split(" ")[0],
        "simpleString": text,
        "children": list(children),
        "metrics": [{"name": name, "accumulatorId": next(ids), "metricType": "sum"} for name in metrics],
    }


def metric(plan_node, name):
    return next(entry["accumulatorId"] for entry in plan_node["metrics"] if entry["name"] == name)


def exchange(partitions, origin="ENSURE_REQUIREMENTS"):
    names = ["data size", "shuffle records written", "shuffle bytes written", "records read"]
    return node(f"Exchange hashpartitioning(key#1L, {partitions}), {origin}", node("Scan"), metrics=names)


def sort(child):
    return node("Sort [key#1L ASC NULLS FIRST], false, 0", child, metrics=["spill size", "peak memory"])


@dataclass
class Task:
    read: int = 0
    rows: int = 0
    spill: int = 0
    peak: int = 0
    ms: int = 10_000
    written: int = 0
    sql: dict = field(default_factory=dict)
    failure: dict | None = None
    index: int | None = None


class Log:
    """An application on YARN whose executors have 4 cores, 4 GiB of heap and so 569 MiB for a task."""

    POOL = round((4 * GIB - 300 * MIB) * 0.6)

    def __init__(self, conf=None, name="made", app_id="app-1", version="3.5.3", executors=2):
        self.now, self.executors, self.ended = 1000, executors, True
        properties = {"spark.master": "yarn", "spark.executor.memory": "4g", **(conf or {})}
        self.events = [{"Event": "SparkListenerLogStart", "Spark Version": version}]
        self.add("EnvironmentUpdate", {"Spark Properties": properties})
        self.add("ApplicationStart", {"App Name": name, "App ID": app_id, "Timestamp": self.now})
        for executor in map(str, range(executors)):
            info = {"Host": "host", "Total Cores": 4}
            self.add("ExecutorAdded", {"Timestamp": self.now, "Executor ID": executor, "Executor Info": info})
            manager = {"Executor ID": executor, "Host": "host", "Port": 1}
            self.add("BlockManagerAdded", {"Block Manager ID": manager, "Maximum Memory": self.POOL})
        self.execution = None

    def add(self, event, fields):
        self.events.append({"Event": event if "." in event else f"SparkListener{event}", **fields})
        return self

    def query(self, plan, description="a query", conf=None):
        self.execution = next(ids)
        fields = {"executionId": self.execution, "description": description, "sparkPlanInfo": plan}
        return self.add(f"{SQL}Start", {**fields, "time": self.now, "modifiedConfigs": conf or {}})

    def stage(self, stage_id, tasks, attempt=0, planned=None, name="map at Job.scala:7", rdds=()):
        """Add a stage in a job of its own. With more `planned` tasks than given, it is still running."""
        info = {
            "Stage ID": stage_id,
            "Stage Attempt ID": attempt,
            "Stage Name": name,
            "Number of Tasks": planned or len(tasks),
            "Parent IDs": [stage_id - 1] if any(task.read for task in tasks) else [],
            "RDD Info": list(rdds),
            "Submission Time": self.now,
        }
        job = {
            "Job ID": next(ids),
            "Submission Time": self.now,
            "Stage Infos": [info],
            "Stage IDs": [stage_id],
        }
        properties = {"spark.sql.execution.id": str(self.execution)} if self.execution else {}
        self.add("JobStart", {**job, "Properties": properties}).add("StageSubmitted", {"Stage Info": info})
        for index, task in enumerate(tasks):
            self.task({"Stage ID": stage_id, "Stage Attempt ID": attempt}, index, task)
        self.now += max(
            max(task.ms for task in tasks), sum(task.ms for task in tasks) // (4 * self.executors)
        )
        self.ended = not planned
        if self.ended:
            self.add("StageCompleted", {"Stage Info": {**info, "Completion Time": self.now}})
            result = {"Job Result": {"Result": "JobSucceeded"}, "Completion Time": self.now}
            self.add("JobEnd", {"Job ID": job["Job ID"], **result})
        return self

    def task(self, stage, index, task):
        info = {
            "Task ID": next(ids),
            "Index": index if task.index is None else task.index,
            "Launch Time": self.now,
            "Executor ID": str(index % self.executors),
        }
        self.add("TaskStart", {**stage, "Task Info": info})
        updates = [
            {"ID": key, "Update": str(value), "Internal": True, "Metadata": "sql"}
            for key, value in task.sql.items()
        ]
        metrics = {
            "Executor Run Time": task.ms,
            "Peak Execution Memory": task.peak,
            "Memory Bytes Spilled": task.spill,
            "Disk Bytes Spilled": task.spill // 4,
            "Shuffle Read Metrics": {"Remote Bytes Read": task.read, "Total Records Read": task.rows},
            "Shuffle Write Metrics": {"Shuffle Bytes Written": task.written},
        }
        lost = task.failure and task.failure["Reason"] == "ExecutorLostFailure"
        end = {"Finish Time": self.now + task.ms, "Failed": bool(task.failure), "Accumulables": updates}
        fields = {"Task End Reason": task.failure or {"Reason": "Success"}, "Task Info": {**info, **end}}
        self.add("TaskEnd", {**stage, **fields, **({} if lost else {"Task Metrics": metrics})})

    def write_shuffle(self, stage_id, shuffle, sizes, maps=16):
        """Add the stage that writes partitions of these sizes in memory: 1,000 bytes a row, 250 on disk."""
        size = sum(sizes) // maps
        values = {
            "data size": size,
            "shuffle records written": size // 1000,
            "shuffle bytes written": size // 4,
        }
        sql = {metric(shuffle, name): value for name, value in values.items()}
        return self.stage(stage_id, [Task(written=size // 4, ms=1000, sql=sql)] * maps)

    def save(self, path):
        end = [{"Event": "SparkListenerApplicationEnd", "Timestamp": self.now}] * self.ended
        Path(path).write_text("".join(json.dumps(event) + "\n" for event in self.events + end))
        return path


def sorting_task(*sorts_and_sizes):
    """A task that sorts as Spark would in 569 MiB: runs of 512 MiB, in pages of 32 MiB."""
    task = Task(ms=0)
    for sorter, size in sorts_and_sizes:
        spill = size // (512 * MIB) * 512 * MIB
        peak = min(-(-size // (32 * MIB)) * 32 * MIB, 512 * MIB) + 16 * MIB
        task.sql |= {metric(sorter, "spill size"): spill, metric(sorter, "peak memory"): peak}
        shuffle = sorter["children"][0]
        shuffle = shuffle if shuffle["metrics"] else shuffle["children"][0]
        task.sql[metric(shuffle, "records read")] = size // 1000
        task.read, task.rows = task.read + size // 4, task.rows + size // 1000
        task.spill, task.peak, task.ms = task.spill + spill, task.peak + peak, task.ms + size // 40_000
    return task


def settings(partitions, conf=None):
    return {
        "spark.sql.shuffle.partitions": str(partitions),
        "spark.sql.adaptive.enabled": "false",
        **(conf or {}),
    }


def sort_log(sizes, origin="ENSURE_REQUIREMENTS", finished=None, log=None, description="a query"):
    """A shuffle into partitions of these sizes, each of which is sorted."""
    shuffle = exchange(len(sizes), origin)
    sorter = sort(shuffle)
    log = (log or Log(settings(len(sizes)))).query(sorter, description).write_shuffle(0, shuffle, sizes)
    tasks = [sorting_task((sorter, size)) for size in sizes[:finished]]
    return log.stage(1, tasks, planned=finished and len(sizes))


def join_log(left, right, kind="Inner", conf=None, version="3.5.3"):
    shuffles = exchange(len(left)), exchange(len(left))
    sorts = [sort(shuffle) for shuffle in shuffles]
    log = Log(settings(len(left), conf), version=version)
    log.query(node(f"SortMergeJoin [key#1L], [key#2L], {kind}", *sorts))
    log.write_shuffle(0, shuffles[0], left, maps=64).write_shuffle(1, shuffles[1], right)
    return log.stage(
        2, [sorting_task(*zip(sorts, sizes, strict=True)) for sizes in zip(left, right, strict=True)]
    )
