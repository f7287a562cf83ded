"""The device's best rates of moving memory, of multiply-adds and of sines."""
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program, Spirv

ROUNDS = 32


def reference(kind: str, start: np.ndarray) -> list[np.ndarray]:
    x = start
    for _ in range({"copy": 0, "multiply_adds": 32 * ROUNDS, "sines": 8 * ROUNDS}[kind]):
        x = np.sin(x) if kind == "sines" else x * start + start
    return [x]


def programs(small: bool) -> list[Program]:
    values = np.random.default_rng(1).uniform(0.1, 0.9, (65521, 4))

    def case(shader: str, rows: int, unit: str, each: int, tolerance: float) -> Case:
        copy = shader == "copy"
        source = Input(f"{shader}_source", "GpuVec4", values if copy else values[:16381], rows)
        peers: list[Spirv | Framework] = [Spirv("GLSL", "ceilings.comp", (rows // 256,), defines=(shader.upper(),))]
        peers += [Framework("PyTorch", "torch", "copy")] if copy else []
        return Case(
            shader.replace("_", "-"),
            shader,
            (rows,),
            [source, Output(f"{shader}_result", "GpuVec4", rows, 4), *([] if copy else [ROUNDS])],
            functools.partial(reference, shader, source.exact()),
            tolerance,
            peers,
            {unit: rows * each},
            [Bar(None, "GLSL")],
        )

    rows = 1 << (12 if small else 22)
    cases = [
        case("copy", 1 << (20 if small else 24), "bytes", 32, 0),
        case("multiply_adds", rows, "flops", 2 * 4 * 32 * ROUNDS, 1e-5),
        case("sines", rows, "sines", 4 * 8 * ROUNDS, 1e-3),
    ]
    return [Program("ceilings.dream", cases)]
