"""Three float16 networks evaluated, and one trained."""
import dataclasses
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Gradients, Input, Output, Program, Spirv

from .common import Layers, back_propagate, network_outputs, random_layers, uploads

PERIOD = 65521
BUILT_LIMIT = 1.15


def gradients(layers: Layers, xs: Input, wanted: Input) -> list[np.ndarray]:
    slopes, _ = back_propagate(layers, xs.exact(), wanted.exact(), xs.repeats())
    return [part.ravel() for layer in slopes for part in layer]


def in_torch(function: str) -> list[Framework]:
    return [Framework("PyTorch", "torch", function), Framework("torch.compile", "torch", function, compiled=True)]


def programs(small: bool) -> list[Program]:
    count = 1 << (14 if small else 24)
    random = np.random.default_rng(1)

    def batch(name: str, rows: int, width: int) -> Input:
        return Input(name, "float16", random.uniform(-1, 1, (PERIOD, width)), rows)

    def evaluation(name: str, layers: Layers, rows: int, variants: dict[str, tuple[int, bool]], limit: float) -> Case:
        (width, inputs), results = layers[0][0].shape, len(layers[-1][1])
        shape = f"IN={inputs}", f"WIDTH={width}", f"HIDDEN={len(layers) - 1}", f"OUT={results}"
        xs = batch(f"{name}_xs", rows, inputs)
        twins = [
            Spirv(
                f"Slang, {label}",
                "mlp.slang",
                (rows // threads,),
                "evaluate",
                (*shape, f"THREADS={threads}", f"LAYOUT={'InferencingOptimal' if optimal else 'RowMajor'}"),
                "VK_NV_cooperative_vector",
                optimal_layers=optimal,
            )
            for label, (threads, optimal) in variants.items()
        ]
        return Case(
            f"mlp-{name}",
            name,
            (rows,),
            [*uploads(name, layers), xs, Output(f"{name}_ys", "float16", rows, results)],
            functools.partial(network_outputs, layers, xs),
            1e-2,
            [*twins, *in_torch("evaluate")],
            {"bytes": 2 * rows * (inputs + results), "tensor flops": 2 * rows * sum(it.size for it, _ in layers)},
            [Bar(limit, "Slang")],
            built_limit=BUILT_LIMIT,
        )

    narrow, wide = random_layers(random, (16, 32, 4)), random_layers(random, (32, 64, 64, 64, 16))
    rows = count // 16
    trained, xs, wanted = uploads("trained", wide), batch("xs", rows, 32), batch("wanted", rows, 16)
    cases = [
        evaluation("small", narrow, count, {"groups of 32": (32, True), "groups of 256": (256, True)}, 1.1),
        evaluation("wide", wide, count // 4, {"optimal layout": (32, True), "row-major": (32, False)}, 1.05),
        Case(
            "mlp-train",
            "train",
            (rows,),
            [*trained, *map(Gradients, trained), xs, wanted],
            functools.partial(gradients, wide, xs, wanted),
            3e-2,
            in_torch("train"),
            {"bytes": 2 * rows * 48, "tensor flops": rows * (6 * sum(it.size for it, _ in wide) - 2 * wide[0][0].size)},
            [Bar(0.5, "PyTorch")],
            built_limit=BUILT_LIMIT,
        ),
    ]
    # Only sums this short run on cooperative vectors, whose layers the host of a build must convert.
    short = dataclasses.replace(evaluation("small", random_layers(random, (16, 16, 4)), count, {}, 1), name="mlp-short", peers=[], bars=[])
    edits = {"(16, 32) first": "(16, 16) first", "(32, 4) last": "(16, 4) last"}
    return [Program("mlp.dream", cases), Program("mlp.dream", [short], edits)]
