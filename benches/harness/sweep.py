"""Many programs of one case each, beside PyTorch. They are too many to hold a device all at once, so they go in rounds."""
import itertools
import multiprocessing
import pathlib
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

from . import frameworks
from .dream import DreamRunner
from .markdown import show
from .measure import Run
from .model import Case, Framework, Measurement, Program
from .runner import Runner
from .table import against

NO_CACHES = {"DREAM_CACHE_DIR": "", "CUDA_CACHE_DISABLE": "1", "__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
WARM_UP_MS = 200


def complete(run: Run, runners: Sequence[Runner], expected: dict[str, list[np.ndarray]]) -> None:
    """Prepares them side by side, and times each alone."""
    with ThreadPoolExecutor(len(runners) or 1) as threads:
        list(threads.map(lambda runner: runner.prepare(run.patience), runners))
    run.conclude(runners, expected, WARM_UP_MS)


def measure_sweep(run: Run, programs: Sequence[Program], at_once: int) -> None:
    cases = [case for program in programs for case in program.cases]
    home = pathlib.Path(tempfile.mkdtemp(prefix="sweep-", dir=run.folder))
    for data in (it for case in cases for it in case.inputs()):
        data.save(home)

    def folder(name: str) -> pathlib.Path:
        (home / name).mkdir()
        return home / name

    peers = [(case, peer) for case in cases for peer in case.peers if isinstance(peer, Framework) and run.present(case, peer)]
    runners = [frameworks.framework_runner(peers, folder("peer"))] if peers else []
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        references = {case.name: pool.submit(case.reference) for case in cases}
        expected = {name: reference.result() for name, reference in references.items()}
    complete(run, runners, expected)

    waiting = list(itertools.product(programs, run.devices))
    for start in range(0, len(waiting), at_once):
        runners = [
            DreamRunner(run.dreamc, device, program, folder(f"{program.cases[0].name} {device}".replace(" ", "-")), NO_CACHES)
            for program, device in waiting[start : start + at_once]
        ]
        complete(run, runners, expected)
        for job in (job for runner in runners for job in runner.jobs):
            print(*row(job.case, job.measurement, run.measurements), sep="  ", file=sys.stderr)


def row(case: Case, it: Measurement, measurements: Sequence[Measurement]) -> list[str]:
    (bar,) = case.bars
    ratio, verdict = against(bar, it, measurements) if it.device else ["", ""]
    first_call = ""
    if it.first_call_s is not None and bar.first_call_s:
        first_call = f"{it.first_call_s:.1f} s; {bar.first_call_s:g}: {'met' if it.first_call_s <= bar.first_call_s else 'MISSED'}"
    time, error = f"{it.ms:.4f}" if it.ms else "", "" if it.error is None else f"{it.error:.0e}"
    return [case.name, it.label, time, ratio, "FAILED" if it.failure else verdict, first_call, error]


def show_sweep(programs: Sequence[Program], measurements: Sequence[Measurement]) -> None:
    cases = [case for program in programs for case in program.cases]
    body = [row(case, it, measurements) for case in cases for it in measurements if it.case == case.name and not it.left_out]
    show(["Network", "By", "ms", "Ratio", "Bar", "First call", "Error"], body)
