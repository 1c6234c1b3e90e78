"""The REST API against answers that Spark gave."""

import csv
import json

import pytest
from ui_support import LOGS, differences, get, ui

pytestmark = pytest.mark.shared
APACHE = LOGS / "public" / "apache-spark"
SAVED_PATHS = {"sql": "sql?details=true&planDescription=true", "storage_rdd": "storage/rdd"}


def test_apache_sparks_own_expectations():
    with (APACHE / "cases.tsv").open() as cases:
        cases = list(csv.DictReader(cases, delimiter="\t"))
    assert len(cases) == 60
    wrong = []
    with ui(APACHE / "spark-events") as url:
        for case in cases:
            expected = json.loads((APACHE / "HistoryServerExpectations" / case["expectation"]).read_text())
            wrong += differences(get(url + case["request"]), expected, case["request"])
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    "scenario",
    ["cache_pressure", "orders_job", "out_of_memory", "skewed_join", "skewed_window", "task_retry"],
)
def test_the_history_servers_saved_answers(scenario):
    saved = sorted((LOGS / "rest" / scenario).glob("*.json"))
    assert len(saved) >= 8
    wrong = []
    with ui(LOGS / "scenarios" / scenario) as url:
        [application] = get(f"{url}/api/v1/applications")
        for file in saved:
            path = SAVED_PATHS.get(file.stem, file.stem.replace("stage_", "stages_").replace("_", "/"))
            path += "?quantiles=0,0.25,0.5,0.75,1" if path.endswith("taskSummary") else ""
            answer = get(f"{url}/api/v1/applications/{application['id']}/{path}")
            wrong += differences(answer, json.loads(file.read_text()), path)
    assert not wrong, "\n".join(wrong)
