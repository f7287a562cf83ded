"""serve.py MODULE: times the functions of a module such as with_torch.py, as ../harness/runner.py describes."""
import importlib
import json
import pathlib
import statistics
import sys
import time

import numpy as np

library = importlib.import_module(sys.argv[1])
works = {}
for number, job in enumerate(json.loads(pathlib.Path("jobs.json").read_text())):
    if not library.has_gpu():
        print("skip", number, f"{library.NAME} finds no CUDA device")
        continue
    print("about", library.about())
    inputs = [
        library.upload(np.fromfile(path, np.float32).reshape(-1, width), element, rows)
        for path, element, rows, width in job["inputs"]
    ]
    works[number] = getattr(library, job["function"])(job["compiled"], *inputs, *job["values"], **job["options"])
    for k, (result, (rows, starts, length)) in enumerate(zip(works[number](), job["outputs"], strict=True)):
        parts = [library.download(result.reshape(rows, -1)[start : start + length]) for start in starts]
        np.concatenate(parts).tofile(f"{number}.{k}")
    if hasattr(library, "peak_bytes"):
        print("peak", number, library.peak_bytes(works[number]))
print("ready", flush=True)

for line in sys.stdin:
    number, milliseconds = map(int, line.split())
    times: list[float] = []
    end = time.monotonic() + milliseconds / 1e3
    while len(times) < 3 or time.monotonic() < end:
        times += library.times(works[number])
    print("time", statistics.median(times), flush=True)
