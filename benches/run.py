#!/usr/bin/env python3
"""Times the workloads in this folder and their peers in one run, and prints the ratios.

  run.py DREAMC [--peers DIR] [--device NAME] [WORKLOAD]...

DIR is what peers/build.sh wrote. Without it, only dreamc's own times are shown.
"""
import argparse
import json
import pathlib
import re
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).resolve().parent
M = 1 << 20


def ours(workload: str, *words: int) -> dict[str, float]:
    """The median device time of each shader, in ms."""
    with tempfile.TemporaryDirectory() as folder:
        profile = pathlib.Path(folder) / "times.json"
        command = [args.dreamc, "run", "--require-gpu", "--device", args.device, "--profile", profile]
        result = subprocess.run([*command, HERE / f"{workload}.dream", "--", *map(str, words)], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stdout + result.stderr)
        report = json.loads(profile.read_text())
    print(f"{workload} {' '.join(map(str, words))} on {report['device']}", *result.stdout.splitlines(), sep="; ")
    return {name: shader["median_ms"] for name, shader in report["shaders"].items()}


def peer(name: str, groups: int, *words: str) -> float | None:
    """The median device time of a peer, or None if it is not there or does not run on this GPU."""
    if not args.peers or not (args.peers / f"{name}.spv").exists():
        return None
    result = subprocess.run([args.peers / "vkrun", args.peers / f"{name}.spv", str(groups), *words], capture_output=True, text=True, check=False)
    found = re.search(r"device +([\d.]+) ms", result.stdout)
    return float(found[1]) if found else None


def row(what: str, time: float, other: str, other_time: float | None) -> None:
    against = f"{time / other_time:6.2f} x {other} ({other_time:.4f} ms)" if other_time else f"       no time for {other}"
    print(f"  {what:<10} {time:9.4f} ms  {against}", flush=True)


def fit() -> None:
    time = ours("fit", 26)["fit"]
    data = [f"f:{256 * M}", f"f:{256 * M}", "z:4", "x=0.5", f"i={64 * M}"]
    row("fit", time, "the hand-written sum", peer("fit_tuned", 16384, *data))
    row("fit", time, "Slang from the same source", peer("fit_plain", M, *data))


def pendulum() -> None:
    for log_threads, steps in [(20, 64), (20, 512), (20, 8192), (16, 100000)]:
        times = ours("pendulum", log_threads, steps)
        threads = 1 << log_threads
        data = [f"f:{16 * threads}", f"z:{16 * threads}", f"i={steps}"]
        row("primal", times["primal"], "Slang's", peer("pendulum_primal", threads // 64, *data))
        row("gradient", times["gradient"], "the primal", times["primal"])


def mlp() -> None:
    times = ours("mlp", 24)
    small = [peer(f"mlp_small_{threads}", 16 * M // threads, f"h:{M}", f"h:{512 * M}", f"z:{128 * M}") for threads in (32, 256)]
    row("small", times["small"], "Slang's best", min(filter(None, small), default=None))
    row("wide", times["wide"], "Slang's", peer("mlp_wide", 131072, f"h:{M}", f"h:{256 * M}", f"z:{128 * M}"))
    row("train", times["train"], "PyTorch", torch_training())


def torch_training() -> float | None:
    result = subprocess.run([sys.executable, HERE / "peers" / "mlp_train.py"], capture_output=True, text=True, check=False)
    return float(result.stdout) if result.returncode == 0 else None


WORKLOADS = {"fit": fit, "pendulum": pendulum, "mlp": mlp}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("dreamc")
parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
parser.add_argument("--peers", type=lambda path: pathlib.Path(path).resolve())
parser.add_argument("--device", default="auto")
args = parser.parse_intermixed_args()
for name in args.workloads:
    if name not in WORKLOADS:
        parser.error(f"no workload is named {name}")
for name in args.workloads or WORKLOADS:
    WORKLOADS[name]()
