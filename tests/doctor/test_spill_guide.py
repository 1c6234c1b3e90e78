"""Runs the guide's commands in one shell, as a reader would."""

import os
import re
import subprocess
from pathlib import Path

GUIDE = Path(__file__).parents[2] / "docs" / "spill-guide.md"
EXPECTATION = re.compile(r"^# => (.*)$", re.MULTILINE)


def test_each_command_prints_what_the_guide_says(binary, tmp_path):
    script = "".join(re.findall(r"```sh\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    (tmp_path / "spillgate").symlink_to(binary)
    done = subprocess.run(
        ["bash", "-ec", EXPECTATION.sub("echo ======", script)],
        cwd=tmp_path,
        env={**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    expected, outputs = EXPECTATION.findall(script), done.stdout.split("======\n")[:-1]
    assert len(expected) > 7
    for text, output in zip(expected, outputs, strict=True):
        assert text in " ".join(output.split()), output
