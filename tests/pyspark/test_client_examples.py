"""The examples in the client's docstrings pass or are refused by name: none gets a wrong answer."""

from collections import Counter

import doctests


def faults(results):
    return [
        f"{result.owner}.{result.name}: {result.detail}" for result in results if result.verdict == "wrong"
    ]


def test_dataframe_api():
    results = doctests.run(doctests.API)
    assert faults(results) == []
    counts = Counter(result.verdict for result in results)
    assert counts["passed"] + counts["reordered"] >= 0.85 * (len(results) - counts["left out"])
    assert doctests.api_table(results) in doctests.MANUAL.read_text(), "run doctests.py --write"


def test_functions():
    results = doctests.run(["functions"])
    assert faults(results) == []
    assert sum(result.verdict == "passed" for result in results) > 250
