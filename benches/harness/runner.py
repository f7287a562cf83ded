"""A process that times some cases, one when it is told to.

Each runner prepares all of its jobs and runs each once, writing output K of job J to `J.K` in its working folder.
Inputs are in the folder above. All files hold little-endian floats, whatever the buffer's type.
It may print `about TEXT`, `skip J REASON`, `first J MILLISECONDS` and `peak J BYTES`, and then prints `ready`. To each line
`J MILLISECONDS` it answers `time MEDIAN` after running job J for that long. It ends with its input.
"""
import contextlib
import dataclasses
import os
import pathlib
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence

from .model import Case, Measurement

PATIENCE_SECONDS = 600


@dataclasses.dataclass
class Job:
    case: Case
    measurement: Measurement
    tolerance: float

    @property
    def alive(self) -> bool:
        return not (self.measurement.failure or self.measurement.left_out)


class Runner:
    def __init__(self, command: Sequence[object], folder: pathlib.Path, jobs: list[Job], environment: Mapping[str, str] | None = None) -> None:
        self.folder, self.jobs = folder, jobs
        self.started = time.monotonic()
        self.about: list[str] = []
        with (folder / "errors.txt").open("w") as errors:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=folder, env={**os.environ, **(environment or {})},
                text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors,
            )

    def prepare(self, patience: float) -> float:
        """Gives the seconds that it took."""
        self._answer("ready", patience)
        return time.monotonic() - self.started

    def time(self, job: int, milliseconds: int) -> None:
        assert self.process.stdin
        # If it has died, the lack of an answer says so.
        with contextlib.suppress(BrokenPipeError):
            print(job, milliseconds, file=self.process.stdin, flush=True)
        if median := self._answer("time", PATIENCE_SECONDS):
            self.jobs[job].measurement.ms = float(median)

    def finish(self) -> None:
        self.process.communicate(timeout=PATIENCE_SECONDS)
        if self.process.returncode != 0:
            self._fail()

    def _answer(self, wanted: str, patience: float) -> str:
        assert self.process.stdout
        watchdog = threading.Timer(patience, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            for line in self.process.stdout:
                word, _, rest = line.strip().partition(" ")
                if word == wanted:
                    return rest
                if word == "about":
                    self.about.append(rest)
                if word == "first":
                    job, milliseconds = rest.split()
                    self.jobs[int(job)].measurement.first_call_s = float(milliseconds) / 1e3
                if word == "peak":
                    job, size = rest.split()
                    self.jobs[int(job)].measurement.peak_bytes = int(size)
                if word == "skip":
                    job, _, reason = rest.partition(" ")
                    self.jobs[int(job)].measurement.left_out = reason
        finally:
            watchdog.cancel()
        self._fail()
        return ""

    def _fail(self) -> None:
        status = self.process.wait()
        said = (self.folder / "errors.txt").read_text().strip()[-1500:]
        for job in self.jobs:
            if job.alive:
                job.measurement.failure = "it was killed, or took too long" if status == -signal.SIGKILL else f"status {status}: {said}"
