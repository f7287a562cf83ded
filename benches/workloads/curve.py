"""The gradient of a curve with 16 parameters, summed over 2^24 samples."""
import functools

import numpy as np
from harness.model import Case, Input, Output, Program

from .common import NO_SLOWER_THAN_SLANG, summing_twins

PARAMS = np.array([1, 0.2, 0.1, 0.7, 0.4, 0.15, 1.3, 0.6, 0.08, 0.5, 0.85, 0.12, 0.3, -0.5, 0.4, 0.1])


def curve(params: np.ndarray, x: np.ndarray) -> np.ndarray:
    peaks = (height * np.exp(-0.5 * ((x - centre) / width) ** 2) for height, centre, width in params[:12].reshape(4, 3))
    return sum(peaks, np.polyval(params[12:], x))


def reference(params: Input, samples: Input) -> list[np.ndarray]:
    x, y = samples.exact().T.copy()
    along = []
    for height, centre, width in params.exact()[:12].reshape(4, 3):
        offset = (x - centre) / width
        bell = np.exp(-0.5 * offset**2)
        along += [bell, height * bell * offset / width, height * bell * offset**2 / width]
    along += [x * x * x, x * x, x, np.ones_like(x)]
    return [np.array(along) @ (2 * (curve(params.exact(), x) - y) * samples.repeats())]


def programs(small: bool) -> list[Program]:
    count = 1 << (16 if small else 24)
    random = np.random.default_rng(1)
    x = random.random(min(count, 1048573))
    # Near the best fit, for the reason that fit.py gives.
    y = curve(PARAMS, x) + random.normal(0.01, 0.2, len(x))
    params, samples = Input("params", "float", PARAMS), Input("samples", "GpuVec2", np.column_stack([x, y]), count)
    case = Case(
        "curve",
        "gradient",
        (count,),
        [params, samples, Output("slopes", "float", 16)],
        functools.partial(reference, params, samples),
        1e-4,
        summing_twins("curve.slang", (count // 256,), tolerance=1e-2),
        {"bytes": 8 * count, "flops": 80 * count},
        NO_SLOWER_THAN_SLANG,
    )
    return [Program("curve.dream", [case])]
