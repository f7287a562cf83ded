"""A run: everything is prepared side by side, and then timed one thing at a time, with no pause for the clock to sag."""
import dataclasses
import multiprocessing
import pathlib
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np

from . import built, frameworks
from .check import check
from .dream import DreamRunner
from .model import Case, Framework, Measurement, Program, Spirv
from .runner import Runner
from .vulkan import Shelf, vulkan_runner

WARM_UP_MS = 1000


@dataclasses.dataclass
class Run:
    dreamc: pathlib.Path
    devices: Sequence[str]
    shelf: Shelf
    wanted: Callable[[Spirv | Framework], bool]
    folder: pathlib.Path
    milliseconds: int
    patience: float
    is_built: Callable[[Case], bool]
    measurements: list[Measurement] = dataclasses.field(default_factory=list)
    about: set[str] = dataclasses.field(default_factory=set)

    def present(self, case: Case, peer: Spirv | Framework) -> bool:
        if not self.wanted(peer):
            return False
        lack = self.shelf.lack(peer) if isinstance(peer, Spirv) else frameworks.lack(peer.library)
        if lack:
            self.measurements.append(Measurement(case.name, peer.label, left_out=lack))
        return not lack

    def _start(self, program: Program) -> list[Runner]:
        home = pathlib.Path(tempfile.mkdtemp(prefix=f"{program.cases[0].name}-", dir=self.folder))
        for data in {it.name: it for case in program.cases for it in case.inputs()}.values():
            data.save(home)

        def folder(name: str) -> pathlib.Path:
            (home / name).mkdir()
            return home / name

        runners: list[Runner] = [DreamRunner(self.dreamc, it, program, folder(f"dreamc-{it}")) for it in self.devices]
        if cases := list(filter(self.is_built, program.cases)):
            for device in self.devices:
                if lack := built.lack(self.shelf, device):
                    self.measurements += [dataclasses.replace(built.measurement(case, device), left_out=lack) for case in cases]
                else:
                    chosen = dataclasses.replace(program, cases=cases)
                    runners.append(built.built_runner(self.dreamc, self.shelf, device, chosen, folder(f"built-{device}")))
        peers = [(case, peer) for case in program.cases for peer in case.peers if self.present(case, peer)]
        if shaders := [(case, peer) for case, peer in peers if isinstance(peer, Spirv)]:
            runners.append(vulkan_runner(self.shelf, shaders, folder("vkrun")))
        # Compiling takes long, so a case that needs it has a process of its own.
        processes: dict[str, list[tuple[Case, Framework]]] = {}
        for case, peer in peers:
            if isinstance(peer, Framework):
                is_slow = peer.compiled or peer.library == "jax"
                processes.setdefault(f"{peer.library}-{case.name}" if is_slow else peer.library, []).append((case, peer))
        return runners + [frameworks.framework_runner(functions, folder(name)) for name, functions in processes.items()]

    def measure(self, programs: Sequence[Program]) -> None:
        began = time.monotonic()
        cases = [case for program in programs for case in program.cases]
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
            references = {case.name: pool.submit(case.reference) for case in cases}
            runners = [runner for program in programs for runner in self._start(program)]
            with ThreadPoolExecutor(len(runners) or 1) as threads:
                waits = list(threads.map(lambda runner: runner.prepare(self.patience), runners))
            expected = {name: reference.result() for name, reference in references.items()}
        prepared = time.monotonic()
        slowest = sorted(zip(waits, (f"{it.jobs[0].case.name}/{it.folder.name}" for it in runners), strict=True))[:-9:-1]
        print("slowest to prepare:", ", ".join(f"{name} {wait:.0f} s" for wait, name in slowest), file=sys.stderr)

        self.conclude(runners, expected, WARM_UP_MS)
        print(f"prepared in {prepared - began:.0f} s, timed and checked in {time.monotonic() - prepared:.0f} s", file=sys.stderr)

    def conclude(self, runners: Sequence[Runner], expected: dict[str, list[np.ndarray]], warm_up_ms: int) -> None:
        """Times the jobs of prepared runners, checks them, and records them."""
        for runner in runners:
            for number, job in enumerate(runner.jobs):
                if job.alive:
                    runner.time(number, self.milliseconds + warm_up_ms)
                    warm_up_ms = 0

        def finish(runner: Runner) -> None:
            runner.finish()
            check(runner, expected)

        with ThreadPoolExecutor() as threads:
            list(threads.map(finish, runners))
        self.measurements += [job.measurement for runner in runners for job in runner.jobs]
        self.about.update(line for runner in runners for line in runner.about)
