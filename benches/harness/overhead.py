"""What the runtime itself costs, by the wall clock, beside the same work on bare wgpu."""
import json
import pathlib
import shutil
import subprocess
import sys
from collections.abc import Sequence

from .markdown import show, verdict
from .model import BENCHES, Measurement

PEER = "bare wgpu"
# Each task of `overhead.dream`: which of the peer's times it goes beside, and its bar.
TASKS = {
    "write, dispatch, read": (0, 1.3),
    "write, awaited dispatch, read": (0, None),
    "1000 encoded dispatches": (1, 1.0),
    "1000 enqueued dispatches": (1, None),
    "1000 dispatches submitted again": (1, None),
    "the call that enqueues those": (1, None),
    "upload of 256 MiB": (2, None),
    "read of 256 MiB": (3, None),
}


def build_bare_wgpu(folder: pathlib.Path) -> pathlib.Path:
    """Where the peer should be. Without cargo, one that was built elsewhere will do."""
    path = folder / "bare-wgpu"
    if shutil.which("cargo"):
        print(f"building {path}", file=sys.stderr)
        command = ["cargo", "build", "--release", "--bench", "overhead", "--message-format=json-render-diagnostics"]
        messages = map(json.loads, subprocess.check_output(command, cwd=BENCHES, text=True).splitlines())
        shutil.copy(next(it["executable"] for it in messages if it.get("target", {}).get("kind") == ["bench"]), path)
    return path


def bare_times(path: pathlib.Path) -> tuple[list[float], str]:
    """Or else why there are none."""
    if not path.exists():
        return [], "cargo is not installed"
    result = subprocess.run([str(path)], capture_output=True, text=True, check=False)
    return ([], "wgpu finds no GPU") if result.returncode else ([float(line) for line in result.stdout.split()], "")


def measure_overhead(dreamc: pathlib.Path, devices: Sequence[str], peers: pathlib.Path) -> list[Measurement]:
    bare, lack = bare_times(build_bare_wgpu(peers))
    found = [Measurement("overhead", PEER, left_out=lack)] if lack else []
    found += [Measurement(task, PEER, ms=bare[peer]) for task, (peer, _) in TASKS.items() if bare]
    body = []
    for device in devices:
        label, command = f"dreamc, {device}", [str(dreamc), "run", "--device", device, str(BENCHES / "runtime" / "overhead.dream")]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            found.append(Measurement("overhead", label, device, failure=result.stderr.strip()[-1500:] or "it crashed"))
            continue
        for task, _, time in (line.rpartition(": ") for line in result.stdout.splitlines()):
            ms, (peer, limit) = float(time), TASKS[task]
            found.append(Measurement(task, label, device, ms))
            cells = verdict(ms, bare[peer], f"{PEER} ({bare[peer]:.3f})", limit) if bare else ["", ""]
            body.append([task, label, f"{ms:.3f}", *cells])
    show(["The runtime", "By", "ms", "Ratio", "Bar"], body)
    return found
