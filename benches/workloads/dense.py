"""A network of 8, 32, 16 and 4 floats, written as loops: evaluated, and trained."""
import functools

import numpy as np
from harness.model import Case, Input, Output, Program, Spirv

from .common import (
    NO_SLOWER_THAN_SLANG,
    Layers,
    away_from_kinks,
    back_propagate,
    network_outputs,
    random_layers,
    summing_twins,
)


def packed(layers: Layers) -> np.ndarray:
    return np.concatenate([np.column_stack(layer).ravel() for layer in layers])


def gradients(layers: Layers, xs: Input, wanted: Input) -> list[np.ndarray]:
    return [packed(back_propagate(layers, xs.exact(), wanted.exact(), xs.repeats())[0])]


def programs(small: bool) -> list[Program]:
    count = 1 << (14 if small else 22)
    batch = count // 8
    random = np.random.default_rng(1)
    layers = random_layers(random, (8, 32, 16, 4))
    weights = Input("weights", "float", packed(layers))
    drawn = random.uniform(-1, 1, (65521, 8))
    drawn = drawn[away_from_kinks(layers, drawn)]
    xs, inputs = Input("xs", "[float; 8]", drawn, count), Input("inputs", "[float; 8]", drawn, batch)
    wanted = Input("wanted", "GpuVec4", random.uniform(-1, 1, (len(drawn), 4)), batch)
    evaluate = Case(
        "dense",
        "evaluate",
        (count,),
        [weights, xs, Output("ys", "GpuVec4", count, 4)],
        functools.partial(network_outputs, layers, xs),
        1e-5,
        [Spirv("Slang", "dense.slang", (count // 128,), "evaluate")],
        {"bytes": 48 * count, "flops": 2 * weights.rows * count},
        NO_SLOWER_THAN_SLANG,
    )
    gradient = Case(
        "dense-gradient",
        "gradient",
        (batch,),
        [weights, inputs, wanted, Output("slopes", "float", weights.rows)],
        functools.partial(gradients, layers, inputs, wanted),
        1e-4,
        summing_twins("dense.slang", (batch // 128,), tolerance=1e-2),
        {"flops": (6 * weights.rows - 2 * layers[0][0].size) * batch},
        NO_SLOWER_THAN_SLANG,
    )
    return [Program("dense.dream", [evaluate, gradient])]
