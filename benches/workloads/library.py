"""The library's products, softmax, Adam and LSTM, over sweeps of shapes. The bars are on the first shapes of each."""
import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from harness.model import Argument, Bar, Case, Framework, Input, Output, Program

from .common import whole_run

ROUNDS = 40
HALVES = {
    (4096, 4096, 4096): [Bar(1.15, "cuBLAS", device="cuda"), Bar(None, "cuBLAS")],
    (8192, 3072, 768): [Bar(1.25, "cuBLAS", device="cuda"), Bar(2.6, "cuBLAS")],
}
FLOATS = {(2048, 2048, 2048): [Bar(1.25, "cuBLAS")]}
# Small, middling, odd, tall, flat and deep.
PRODUCTS = [(256, 256, 256), (1024, 1024, 1024), (1000, 3001, 2050), (65536, 128, 128), (16, 4096, 4096), (128, 128, 65536)]
ROWS = [(16384, 1024), (256, 256), (5001, 777), (2**19, 32), (2048, 8192), (32, 50257)]
VALUES = [2**24, 10_000, 1_000_003]
# Steps, batch, inputs and hidden values.
LSTMS = [(128, 64, 256, 512), (100, 1, 64, 128), (50, 37, 51, 101), (32, 1024, 128, 256)]


def noise(name: str, element: str, rows: int, width: int, period: int = 0, size: float = 1) -> Input:
    values = np.random.default_rng([rows, width, period]).uniform(-size, size, (min(period or rows, rows), width))
    return Input(name, element, values, rows)


def multiplied(a: Input, b: Input) -> list[np.ndarray]:
    return [(a.exact() @ b.exact().T)[:, np.arange(b.rows) % len(b.values)]]


def product(element: str, shape: tuple[int, int, int], bars: list[Bar]) -> Case:
    (m, n, k), name = shape, "_".join([element, *map(str, shape)])
    a, b = noise(f"a_{name}", element, m, k, 13, 0.25), noise(f"b_{name}", element, n, k, 17, 0.25)
    arguments = a, b, Output(f"c_{name}", element, m, n), k, ROUNDS
    peers, tolerance = [Framework("cuBLAS", "torch", "product")], 2e-3 if element == "float16" else 1e-4
    return whole_run(f"{element}-{m}x{n}x{k}", "product", arguments, functools.partial(multiplied, a, b), tolerance, bars, peers)


def normalised(x: Input) -> list[np.ndarray]:
    return [np.exp(x.exact()) / np.exp(x.exact()).sum(1, keepdims=True)]


def softmax(rows: int, columns: int, limit: float | None) -> Case:
    x = noise(f"x_{rows}", "float", rows, columns, 31, 4)
    arguments, peers = (x, Output(f"y_{rows}", "float", rows, columns), columns, ROUNDS), [Framework("PyTorch", "torch", "softmax")]
    return whole_run(f"softmax-{rows}x{columns}", "softmax", arguments, functools.partial(normalised, x), 1e-5, [Bar(limit, "PyTorch")], peers)


def descended(gradients: Input) -> list[np.ndarray]:
    steps = np.arange(ROUNDS)
    first = gradients.exact() * 0.1 * 0.9**steps / (1 - 0.9 ** (steps + 1))
    second = gradients.exact() ** 2 * 0.001 * 0.999**steps / (1 - 0.999 ** (steps + 1))
    return [-0.001 * (first / (np.sqrt(second) + 1e-8)).sum(1)]


def adam(count: int, limit: float | None) -> Case:
    gradients = noise(f"gradients_{count}", "float", count, 1, 100_003)
    arguments, peers = (gradients, Output(f"values_{count}", "float", count), ROUNDS), [Framework("PyTorch, fused", "torch", "adam")]
    return whole_run(f"adam-{count}", "adam", arguments, functools.partial(descended, gradients), 1e-4, [Bar(limit, "PyTorch")], peers)


def recurred(x: Input, w: Input, r: Input, seeds: Input | None, batch: int) -> list[np.ndarray]:
    """The outputs, or else the gradients of the weights. The gates are in ONNX's order."""
    weights, hidden = np.hstack([w.exact(), r.exact()]), r.width
    output = cell = np.zeros((batch, hidden))
    outputs, kept = [], []
    for now in x.exact().reshape(-1, batch, x.width):
        sums = np.split((joined := np.hstack([now, output])) @ weights.T, 4, axis=1)
        (i, o, f), g = (1 / (1 + np.exp(-it)) for it in sums[:3]), np.tanh(sums[3])
        kept.append((joined, i, o, f, g, cell, np.tanh(cell := f * cell + i * g)))
        outputs.append(output := o * np.tanh(cell))
    if seeds is None:
        return [np.vstack(outputs)]
    slopes, d_output, d_cell = np.zeros_like(weights), 0, 0
    for seed, (joined, i, o, f, g, before, bent) in zip(seeds.exact().reshape(-1, batch, hidden)[::-1], kept[::-1]):
        d_cell = d_cell + (d_output + seed) * o * (1 - bent**2)
        d_sums = np.hstack([d_cell * g * i * (1 - i), (d_output + seed) * bent * o * (1 - o), d_cell * before * f * (1 - f), d_cell * i * (1 - g**2)])
        slopes += d_sums.T @ joined
        d_output, d_cell = d_sums @ weights[:, x.width :], d_cell * f
    return np.split(slopes, [x.width], axis=1)


def lstms(shape: tuple[int, int, int, int], has_bars: bool) -> Iterator[Case]:
    (steps, batch, inputs, hidden), name = shape, "x".join(map(str, shape))
    x, seeds = (noise(f"{it}_{name}", "float", steps * batch, width) for it, width in (("x", inputs), ("d_y", hidden)))
    w, r = (noise(f"{it}_{name}", "float", 4 * hidden, width, size=0.05) for it, width in (("w", inputs), ("r", hidden)))
    slopes = [Output(f"d_{it.name}", "float", it.rows, it.width) for it in (w, r)]
    jobs: list[tuple[str, Input | None, list[Argument], float]] = [
        ("lstm", None, [Output(f"y_{name}", "float", steps * batch, hidden)], 1.2),
        ("train_lstm", seeds, [seeds, *slopes], 1.5),
    ]
    for function, given, more, limit in jobs:
        reference, peers = functools.partial(recurred, x, w, r, given, batch), [Framework("cuDNN", "torch", function)]
        bars = [Bar(limit if has_bars else None, "cuDNN")]
        yield whole_run(f"{function}-{name}", function, [x, w, r, *more, batch, hidden], reference, 1e-3, bars, peers)


def programs(small: bool) -> list[Program]:
    if small:
        cases = [product(element, (70, 40, 33), []) for element in ("float16", "float")]
        cases += [softmax(50, 77, None), adam(3000, None), *lstms((3, 5, 7, 9), False)]
    else:
        swept = {shape: [Bar(None, "cuBLAS")] for shape in PRODUCTS}
        cases = [product(element, *it) for element, first in (("float16", HALVES), ("float", FLOATS)) for it in (first | swept).items()]
        cases += [softmax(*shape, 1.1 if shape == ROWS[0] else None) for shape in ROWS]
        cases += [adam(count, 1.4 if count == VALUES[0] else None) for count in VALUES]
        cases += [case for shape in LSTMS for case in lstms(shape, shape == LSTMS[0])]
    numbered = [dataclasses.replace(case, arguments=[*case.arguments, number]) for number, case in enumerate(cases)]
    return [Program("library.dream", numbered)]
