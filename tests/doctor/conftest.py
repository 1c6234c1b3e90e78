import json
import subprocess

import pytest


class Doctor:
    """Runs the binary. A log is a path, or a `made_log.Log` that is saved first."""

    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder

    def run(self, command, *args, status=0):
        args = [
            arg.save(self.folder / f"log{index}") if hasattr(arg, "save") else arg
            for index, arg in enumerate(args)
        ]
        done = subprocess.run([self.binary, command, *args], capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        return done

    def text(self, *args):
        return self.run("doctor", *args).stdout

    def application(self, *args):
        (application,) = json.loads(self.text(*args, "--format", "json"))["applications"]
        return application

    def finding(self, log):
        (finding,) = self.application(log)["findings"]
        return finding

    def what_if(self, log, conf):
        return self.application(log, *(f"--what-if={key}={value}" for key, value in conf.items()))["whatIf"]

    def compare(self, before, after):
        return json.loads(self.run("compare", before, after, "--format", "json").stdout)


@pytest.fixture
def doctor(binary, tmp_path):
    return Doctor(binary, tmp_path)
