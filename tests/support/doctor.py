"""Runs `kernlet doctor` in this process, and reads its table."""

import re
from typing import NamedTuple

from click.testing import CliRunner

from kernlet.cli import kernlet


class Report(NamedTuple):
    status: int
    text: str
    failures: dict[str, str]


def examine(*arguments):
    done = CliRunner().invoke(kernlet, ["doctor", *arguments], catch_exceptions=False, color=False)
    failures = re.findall(r"^(\w[\w ]*?) +FAIL +(.*(?:\n .*)*)", done.stdout, re.M)
    return Report(done.exit_code, done.output, dict(failures))
