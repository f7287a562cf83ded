"""One weight, and a gradient from each of 2^26 samples."""
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program, Spirv

from .common import ATOMICS

SLOPE = 0.5


def reference(xs: Input, ys: Input) -> list[np.ndarray]:
    return [np.array([np.sum(2 * (SLOPE * xs.exact() - ys.exact()) * xs.exact() * xs.repeats())])]


def programs(small: bool) -> list[Program]:
    count = 1 << (18 if small else 26)
    random = np.random.default_rng(1)
    # Near the best fit the terms have both signs. Otherwise a peer's single float total would stop growing.
    x, noise = random.random((2, min(count, 4194301)))
    xs, ys = Input("xs", "float", x, count), Input("ys", "float", SLOPE * x + noise - 0.49, count)
    peers: list[Spirv | Framework] = [
        Spirv("Slang, same source", "fit.slang", (count // 64,), "plain", (), ATOMICS, tolerance=1e-2),
        Spirv("Slang, subgroup sums", "fit.slang", (count // 64,), "wave", (), ATOMICS, tolerance=1e-3),
        Spirv("Slang, by hand", "fit.slang", (count // 4096,), "tuned", (), ATOMICS, subgroup_size=32),
        Framework("PyTorch", "torch", "fit"),
        Framework("torch.compile", "torch", "fit", compiled=True),
    ]
    arguments = xs, ys, Output("total", "float", 1), SLOPE, count
    expected = functools.partial(reference, xs, ys)
    case = Case("fit", "fit", (count,), arguments, expected, 2e-5, peers, {"bytes": 8 * count}, [Bar(1.3, "Slang, by hand")])
    return [Program("fit.dream", [case])]
