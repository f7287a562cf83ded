#!/usr/bin/env python3
"""Times host loops and CPU kernels against the same in C at -O2, each on one thread.

  run.py DREAMC
"""
import math
import os
import pathlib
import subprocess
import sys
import tempfile

HERE = pathlib.Path(__file__).resolve().parent


def rows(*command: str | pathlib.Path) -> dict[str, tuple[float, float]]:
    printed = subprocess.check_output(command, text=True, env={**os.environ, "RAYON_NUM_THREADS": "1"})
    return {name: (float(time), float(result)) for name, time, result in map(str.split, printed.splitlines())}


with tempfile.TemporaryDirectory() as folder:
    subprocess.check_call(["cc", "-O2", HERE / "loops.c", "-o", f"{folder}/loops", "-lm"])
    peers = rows(f"{folder}/loops")
for name, (time, result) in rows(sys.argv[1], "run", HERE / "loops.dream").items():
    peer_time, expected = peers[name]
    if not math.isclose(result, expected, rel_tol=1e-5):
        sys.exit(f"{name} gave {result}, but C gave {expected}")
    print(f"{name:<18} {time:8.3f} ms  {time / peer_time:5.2f} x C ({peer_time:.3f} ms)")
