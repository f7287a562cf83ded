"""A small fitter from start to end, by the wall clock: one step of it, and its whole process."""
import pathlib
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

from . import frameworks
from .markdown import show, verdict
from .model import BENCHES, Measurement

STEPS, RATE, SAMPLES = 50, 0.001, 256
OVER_OPENING_MS = 150


def expected_weight() -> float:
    """Each step takes the same share off the distance to 3."""
    return 3 * (1 - (1 - 2 * RATE * sum((i / SAMPLES) ** 2 for i in range(SAMPLES))) ** STEPS)


def timed(*command: object) -> tuple[float, subprocess.CompletedProcess[str]]:
    began = time.perf_counter()
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    return 1e3 * (time.perf_counter() - began), result


def fit(label: str, device: str, *command: object) -> tuple[Measurement, float]:
    """The median step, and the time of the process."""
    process_ms, result = timed(*command)
    step = Measurement("fitter", label, device)
    if result.stdout.startswith("skip "):
        step.left_out = result.stdout.removeprefix("skip ").strip()
    elif found := re.fullmatch(r"weight (\S+), (\S+) ms a step\n", result.stdout):
        step.ms, step.error = float(found[2]), abs(float(found[1]) / expected_weight() - 1)
        step.failure = "" if step.error <= 1e-5 else f"wrong result: {found[1]} for {expected_weight()}"
    else:
        step.failure = (result.stdout + result.stderr).strip()[-1500:] or "it printed nothing"
    return step, process_ms


def measure_fitter(dreamc: pathlib.Path, devices: Sequence[str], with_peer: bool, rounds: int = 3) -> list[Measurement]:
    steps, body = [], []
    peer_ms = None
    if with_peer and (lack := frameworks.lack("torch")):
        steps.append(Measurement("fitter", "PyTorch", left_out=lack))
    elif with_peer:
        peer, process_ms = fit("PyTorch", "", sys.executable, BENCHES / "peers" / "fitter.py")
        steps.append(peer)
        if peer_ms := peer.ms:
            body += [["step", "PyTorch", f"{peer_ms:.3f}", "", ""], ["process", "PyTorch", f"{process_ms:.0f}", "", ""]]

    for device in devices:
        label, command = f"dreamc, {device}", [dreamc, "run", "--device", device]
        runs, openings = [], []
        for _ in range(rounds):
            runs.append(fit(label, device, *command, BENCHES / "runtime" / "fitter.dream"))
            openings.append(timed(*command, BENCHES / "runtime" / "open.dream")[0])
        steps += [step for step, _ in runs if step.failure][:1]
        if any(step.failure for step, _ in runs):
            continue
        step_ms = statistics.median(step.ms or 0 for step, _ in runs)
        process_ms = min(ms for _, ms in runs)
        steps.append(Measurement("fitter", label, device, step_ms, error=runs[0][0].error))
        over = process_ms - min(openings)
        bar = f"{OVER_OPENING_MS}: {'met' if over <= OVER_OPENING_MS else 'MISSED'}"
        body.append(["step", label, f"{step_ms:.3f}", *(verdict(step_ms, peer_ms, "PyTorch", 1 / 3) if peer_ms else ["", ""])])
        body.append(["process", label, f"{process_ms:.0f}", f"{over:.0f} ms over opening the device", bar])
    show(["The fitter", "By", "ms", "Ratio", "Bar"], sorted(body, key=lambda row: row[0] != "step"))
    return steps
