"""Small event logs of our own."""

import json

MIB = 1 << 20
SQL = "org.apache.spark.sql.execution.ui.SparkListener"


def events(app_id="app-1", sizes=(2,) * 15 + (30,), text="sort", host="node", properties=None):
    """One query whose stage reads `sizes` MiB in each task. A task that reads over 10 MiB spills."""
    metrics = [{"name": "spill size", "accumulatorId": 1, "metricType": "size"}]
    exchange = {
        "nodeName": "Exchange",
        "simpleString": f"Exchange hashpartitioning(key#1, {len(sizes)}), ENSURE_REQUIREMENTS",
        "children": [],
        "metrics": [{"name": "records read", "accumulatorId": 2, "metricType": "sum"}],
    }
    plan = {"nodeName": "Sort", "simpleString": f"Sort {text}", "children": [exchange], "metrics": metrics}
    stage = {"Stage ID": 0, "Stage Attempt ID": 0, "Stage Name": text, "Number of Tasks": len(sizes)}
    settings = {"spark.sql.shuffle.partitions": str(len(sizes)), "spark.executor.memory": "512m"}
    manager = {"Executor ID": "1", "Host": host, "Port": 1}

    def event(name, members):
        return {"Event": name if "." in name else f"SparkListener{name}", **members}

    yield event("LogStart", {"Spark Version": "3.5.0"})
    yield event("EnvironmentUpdate", {"Spark Properties": settings | (properties or {})})
    yield event("ApplicationStart", {"App Name": text, "App ID": app_id, "Timestamp": 1000, "User": "u"})
    yield event("ExecutorAdded", {"Executor ID": "1", "Executor Info": {"Host": host, "Total Cores": 2}})
    yield event("BlockManagerAdded", {"Block Manager ID": manager, "Maximum Memory": 133378867})
    query = {"description": text, "physicalPlanDescription": text, "sparkPlanInfo": plan}
    yield event(f"{SQL}SQLExecutionStart", {"executionId": 0, "time": 1000, **query})
    job = {"Stage Infos": [stage], "Stage IDs": [0], "Properties": {"spark.sql.execution.id": "0"}}
    yield event("JobStart", {"Job ID": 0, "Submission Time": 1000, **job})
    stage = stage | {"Submission Time": 1000}
    yield event("StageSubmitted", {"Stage Info": stage})
    for index, size in enumerate(sizes):
        spilled = 56 * MIB if size > 10 else 0
        info = {"Task ID": index, "Index": index, "Launch Time": 1000, "Executor ID": "1", "Host": host}
        yield event("TaskStart", {"Stage ID": 0, "Task Info": info})
        updates = [{"ID": 1, "Update": spilled}, {"ID": 2, "Update": size * 10_000}]
        ended = {"Finish Time": 1000 + 100 * size, "Accumulables": [u | {"Metadata": "sql"} for u in updates]}
        measured = {
            "Executor Run Time": 100 * size,
            "Peak Execution Memory": min(size * 3, 56) * MIB,
            "Memory Bytes Spilled": spilled,
            "Disk Bytes Spilled": spilled // 4,
            "Shuffle Read Metrics": {"Local Bytes Read": size * MIB, "Total Records Read": size * 10_000},
        }
        members = {
            "Task End Reason": {"Reason": "Success"},
            "Task Info": info | ended,
            "Task Metrics": measured,
        }
        yield event("TaskEnd", {"Stage ID": 0, **members})
    yield event("StageCompleted", {"Stage Info": stage | {"Completion Time": 5000}})
    yield event("JobEnd", {"Job ID": 0, "Completion Time": 5000, "Job Result": {"Result": "JobSucceeded"}})
    yield event(f"{SQL}SQLExecutionEnd", {"executionId": 0, "time": 5000})
    yield event("ApplicationEnd", {"Timestamp": 6000})


def lines(some_events):
    return "".join(json.dumps(event) + "\n" for event in some_events)


def write(path, **options):
    path.write_text(lines(events(**options)))
    return path
