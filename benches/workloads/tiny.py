"""Many tiny dispatches: off a tape, on one, and with their gradient."""
import functools

import numpy as np
from harness.model import Bar, Input, Output, Program

from .common import whole_run

LENGTH = 256


def nudged(count: int, outputs: int, xs: np.ndarray) -> list[np.ndarray]:
    slopes = np.ones_like(xs)
    for _ in range(count):
        xs, slopes = xs + np.sin(xs) / count, slopes * (1 + np.cos(xs) / count)
    return [xs, slopes][:outputs]


def program(count: int, shorter: int) -> Program:
    """`shorter` is the count whose times this may take 12 times over, or 0."""
    start = Input("start", "float", np.random.default_rng(1).uniform(0.2, 1, LENGTH))
    values, both = (functools.partial(nudged, count, outputs, start.exact()) for outputs in (1, 2))
    # Each step rounds a sum by up to half a unit in the last place.
    name, tolerance = f"tiny-{count}", 1e-5 + 3e-8 * count

    def growth(kind: str) -> list[Bar]:
        return [Bar(12, f"{shorter} dispatches", f"tiny-{shorter}-{kind}")] if shorter else []

    off, on, last = (Output(name, "float", LENGTH) for name in ("off", "on", "last"))
    cases = [
        whole_run(name, "forward", [start, off, count], values, tolerance),
        whole_run(f"{name}-taped", "taped", [start, on, count], values, tolerance, growth("taped") or [Bar(1.3, "no tape", name)]),
        whole_run(f"{name}-gradient", "gradient", [start, last, Output("slopes", "float", LENGTH), count], both, tolerance, growth("gradient")),
    ]
    return Program("tiny.dream", cases)


def programs(small: bool) -> list[Program]:
    count = 100 if small else 10000
    return [program(count, 0), program(10 * count, count)]
