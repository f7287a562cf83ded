"""Host code and the CPU device beside the same work in C at -O2, and the CPU device beside lavapipe."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence

from .rows import HERE, Path, Row, Run, WrongResult, check, run

BAR = 2.0
# The workloads cover a square of numbers. On all cores, a larger one outlasts the waking of threads.
SIDE = 1024
SIDE_ON_ALL_CORES = 2048
SIDE_OF_TEN_TIMES = 3264
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
ONE_THREAD = {"RAYON_NUM_THREADS": "1", "LP_NUM_THREADS": "1"}
ALL_THREADS = {name: str(CORES) for name in ("RAYON_NUM_THREADS", "LP_NUM_THREADS", "OMP_NUM_THREADS")}
SCALAR = ["-fno-tree-vectorize", "-fno-tree-slp-vectorize"]

# For each workload, its best time in ms and the digest of its results.
Timings = dict[str, tuple[float, float]]


def timings(finished: Run) -> Timings:
    lines = map(str.split, finished.output.splitlines())
    return {name: (float(ms), float(digest)) for name, ms, digest in lines}


def in_dream(
    dreamc: Path, program: str, side: int, threads: dict[str, str], device: str = "cpu", only: Sequence[str] = ()
) -> Run:
    return run([dreamc, "run", "--device", device, HERE / f"{program}.dream", "--", str(side), *only], threads)


def in_c(
    program: str, side: int, threads: dict[str, str], flags: list[str], only: Sequence[str] = ()
) -> Timings | None:
    """`None` if there is no compiler that takes these flags."""
    if shutil.which("cc") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        binary = f"{folder}/{program}"
        try:
            run(["cc", "-O2", "-ffp-contract=off", *flags, HERE / f"{program}.c", "-o", binary, "-lm"])
        except WrongResult:
            if "-fopenmp" in flags:
                return None
            raise
        return timings(run([binary, str(side), *only], threads))


def beside(ours: Timings, peer: str, theirs: Timings | None, bar: float | None, tolerance: float) -> Iterator[Row]:
    for name, (ms, digest) in ours.items():
        if theirs is None or name not in theirs:
            yield Row(name, ms, peer, None, bar, f"no {peer} here, so the result is unchecked")
            continue
        check(f"`{name}`, against {peer},", digest, theirs[name][1], tolerance)
        yield Row(name, ms, peer, theirs[name][0], bar)


def loops(dreamc: Path) -> Iterator[Row]:
    ours = timings(in_dream(dreamc, "host", SIDE, ONE_THREAD))
    for row in beside(ours, "C", in_c("host", SIDE, ONE_THREAD, []), BAR, 1e-6):
        # The bar is for loops, and this times the allocator.
        yield row._replace(bar=None) if row.name == "trees" else row


def kernels(dreamc: Path) -> Iterator[Row]:
    ours = timings(in_dream(dreamc, "kernels", SIDE, ONE_THREAD))
    yield from beside(ours, "C on 1 thread", in_c("kernels", SIDE, ONE_THREAD, SCALAR), BAR, 1e-6)
    ours = timings(in_dream(dreamc, "kernels", SIDE_ON_ALL_CORES, ALL_THREADS))
    theirs = in_c("kernels", SIDE_ON_ALL_CORES, ALL_THREADS, [*SCALAR, "-fopenmp"])
    yield from beside(ours, f"C with OpenMP on {CORES} threads", theirs, BAR, 1e-6)


def lavapipe(dreamc: Path) -> Iterator[Row]:
    """The same shaders, as dreamc compiles them for Vulkan. Its sines and sums are less exact."""
    ours, theirs = timings(in_dream(dreamc, "kernels", SIDE, ALL_THREADS)), None
    if "llvmpipe" in run([dreamc, "devices"]).output:
        theirs = timings(in_dream(dreamc, "kernels", SIDE, ALL_THREADS, "llvmpipe"))
    yield from beside(ours, "lavapipe", theirs, 1.0, 1e-3)


def data_growth(dreamc: Path) -> Iterator[Row]:
    """The workloads whose work is in proportion to their data, at ten times its size."""
    for program, names in [
        ("host", ["saxpy", "stencil", "growing_list"]),
        ("kernels", ["map", "fit", "pendulum_gradient"]),
    ]:
        usual, large = (
            in_dream(dreamc, program, side, ALL_THREADS, "cpu", names) for side in (SIDE, SIDE_OF_TEN_TIMES)
        )
        memory = f"{usual.peak_mib:.0f} MiB to {large.peak_mib:.0f} MiB for all of {program}.dream"
        expected = in_c(program, SIDE_OF_TEN_TIMES, ONE_THREAD, [], names)
        for row in beside(timings(large), "C", expected, None, 1e-6):
            yield Row(
                f"{row.name}, 10 x the data",
                row.ms,
                "the usual size",
                timings(usual)[row.name][0],
                None,
                row.note or memory,
            )
