"""What the suites report, and how they run a program."""

import math
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

HERE = pathlib.Path(__file__).resolve().parent

Path = str | pathlib.Path


class Row(NamedTuple):
    name: str
    ms: float
    peer: str
    # `None` if the peer was left out; the note says why.
    peer_ms: float | None
    # The most that `ms / peer_ms` should be.
    bar: float | None = None
    note: str = ""


class WrongResult(Exception):
    """A program failed, or did not give what it should."""


class Run(NamedTuple):
    output: str
    ms: float
    peak_mib: float


def run(command: Sequence[Path], variables: Mapping[str, str] | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        environment = {**os.environ, **(variables or {})}
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as child:
            output = child.stdout.read() if child.stdout else ""
            _, status, usage = os.wait4(child.pid, 0)
        ms = 1e3 * (time.perf_counter() - start)
        if status != 0:
            errors.seek(0)
            raise WrongResult(f"`{' '.join(map(str, command))}` failed: {errors.read()}")
    return Run(output, ms, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10))


def best_of(count: int, command: Sequence[Path]) -> Run:
    return min((run(command) for _ in range(count)), key=lambda each: each.ms)


def check(what: str, found: float, expected: float, tolerance: float) -> None:
    if not math.isclose(found, expected, rel_tol=tolerance):
        raise WrongResult(f"{what} gave {found}, not {expected}")
