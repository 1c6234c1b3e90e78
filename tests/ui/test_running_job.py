"""`sql --ui-port`: the pages and the API of a job while it runs."""

import json
import subprocess

from ui_support import BINARY, get, page, running, until

# Its rows are never read from the pipe, so the job stays open.
QUERY = "SELECT id % 100000 AS k, count(*) FROM range(1000000) GROUP BY 1"


def test_a_running_job_is_served_and_diagnosed():
    command = [BINARY, "sql", QUERY, "--format", "csv", "--ui-port", "0", "--memory", "512m"]
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        url = job.stderr.readline().split()[-1]
        [application] = get(f"{url}/api/v1/applications?status=running")
        stages = until(lambda: get(f"{url}/api/v1/applications/{application['id']}/stages?status=complete"))
        assert stages[-1]["shuffleWriteBytes"] > 0
        assert "No spill in" in page(url)
        assert "Summary Metrics" in page(f"{url}/app/{application['id']}/stages/{stages[-1]['stageId']}/0")
        assert "Aggregate" in page(f"{url}/app/{application['id']}/queries/0")
        [diagnosis] = json.loads(subprocess.check_output([BINARY, "doctor", url, "--format", "json"]))[
            "applications"
        ]
        assert diagnosis["totals"]["shuffleWriteBytes"] >= stages[-1]["shuffleWriteBytes"]
        job.kill()
