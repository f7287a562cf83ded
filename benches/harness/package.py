"""The Python package: the cost of a call, whole workloads through PyTorch's autograd, and the time to start."""
import dataclasses
import sys
from collections.abc import Sequence

import numpy as np
from workloads import from_python, pendulum
from workloads.from_python import OUR_SHADER, OURS, TRITON, TRITON_ALONE

from . import frameworks
from .fitter import timed
from .markdown import show, verdict
from .measure import Run
from .model import BENCHES, Measurement

OVER_NUMPY_MS = 200


def measure_start(rounds: int = 4) -> list[Measurement]:
    """The best of several processes, of which the first fills the cache."""
    start = [0.9, 0.1, 0.5, 0.3]
    program = f"import dreamc; print(dreamc.load({str(BENCHES / 'pendulum.dream')!r}).energy({start}, 64))"
    ours, numpy = ([timed(sys.executable, "-c", it) for _ in range(rounds)] for it in (program, "import numpy"))
    found, result = Measurement("start", "dreamc in NumPy", ms=min(ms for ms, _ in ours[1:])), ours[-1][1]
    if result.returncode:
        found.failure = result.stderr.strip()[-1500:] or "it crashed"
    else:
        found.error = float(abs(float(result.stdout) / pendulum.energy(64, np.array(start)) - 1))
        found.failure = "" if found.error <= 1e-4 else f"wrong result: {result.stdout.strip()}"
    return [found, Measurement("start", "importing NumPy", ms=min(ms for ms, _ in numpy))]


def rows(measurements: Sequence[Measurement], native: str) -> list[list[str]]:
    bars: dict[tuple[str, str], list[tuple[str, float | None]]] = {
        ("call", OURS): [(TRITON, 1.5), (TRITON_ALONE, 1.5)],
        ("call", OUR_SHADER): [(TRITON_ALONE, 1.5)],
        ("brdf-autograd", OURS): [("torch.compile", 1.0), (native, 1.1)],
        (f"pendulum-{from_python.STEPS}-autograd", OURS): [("PyTorch", 0.05), (native, None)],
    }
    right = {(it.case, it.label): it for it in measurements if it.ms and not it.failure}
    body = []
    for it in measurements:
        # That one is the device's time, and the row is about the host's.
        if it.left_out or (it.case, it.label) == ("call", native):
            continue
        verdicts = [["", "FAILED"]] if it.failure else []
        for label, limit in [] if it.failure else bars.get((it.case, it.label), []):
            if (peer := right.get((it.case, label))) and it.ms and peer.ms:
                verdicts.append(verdict(it.ms, peer.ms, label, limit))
                if label == "PyTorch" and it.peak_bytes and peer.peak_bytes:
                    verdicts.append(verdict(it.peak_bytes, peer.peak_bytes, "PyTorch's memory", 0.1))
        if it.case == "start" and it.ms and it.error is not None and not it.failure:
            over = it.ms - (right["start", "importing NumPy"].ms or 0)
            verdicts.append([f"{over:.0f} ms over NumPy", f"{OVER_NUMPY_MS}: {'met' if over <= OVER_NUMPY_MS else 'MISSED'}"])
        first, *further = verdicts or [["", ""]]
        memory = f"{it.peak_bytes / 2**20:.3g}" if it.peak_bytes and it.case != "call" else ""
        name = "1000 calls" if it.case == "call" else it.case
        body.append([name, it.label, f"{it.ms:.3f}" if it.ms else "", memory, *first, "" if it.error is None else f"{it.error:.0e}"])
        body += [["", "", "", "", *more, ""] for more in further]
    return body


def measure_package(run: Run, small: bool) -> None:
    """On CUDA, or else on the CPU at small sizes, since PyTorch has no other device."""
    if lack := frameworks.lack("dreamc") or frameworks.lack("torch"):
        run.measurements.append(Measurement("python", OURS, left_out=lack))
        return
    device = "cuda" if "cuda" in run.devices else "cpu"
    own = dataclasses.replace(run, devices=[device], measurements=[])
    own.measure(from_python.programs(device, small or device == "cpu"))
    own.measurements += measure_start()
    show(["From Python", "By", "ms", "MiB", "Ratio", "Bar", "Error"], rows(own.measurements, f"dreamc, {device}"))
    run.measurements += own.measurements
