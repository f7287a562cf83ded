"""Float16 networks over jobs, activations and widths, so that a cliff between the usual shapes shows."""
import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np
from harness.model import Bar, Case, Framework, Gradients, Input, Output, Program

from .common import Layers, uploads

PERIOD = 4093
WIDTHS = [16, 24, 32, 64, 100, 128, 200, 256]
SMALL_WIDTHS = [16, 24]

# Rounding each layer and activation to float16, and nothing else, moves the worst output by 7e-3, where large terms
# cancel. It moves a gradient, which is a mean, by 7e-4. The rest is room for a GPU's approximate functions.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 2e-2, 1e-2
# A sum this near to zero may round to either side, and a ReLU's slope then has no one right value.
KINK = 2e-3


@dataclasses.dataclass
class Activation:
    """The functions take complex numbers too."""

    in_dream: str
    value: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


def logistic(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-z))


ACTIVATIONS = {
    "relu": Activation("GpuMath.max(z, 0.0h)", lambda z: z * (z.real > 0), lambda z: z.real > 0),
    "tanh": Activation("GpuMath.tanh(z)", np.tanh, lambda z: np.cosh(z) ** -2),
    "sine": Activation("GpuMath.sin(z)", np.sin, np.cos),
    "silu": Activation("z * GpuMath.sigmoid(z)", lambda z: z * logistic(z), lambda z: logistic(z) * (1 + z * logistic(-z))),
    "softplus": Activation("GpuMath.softplus(z)", lambda z: np.log(1 + np.exp(z)), logistic),
}


@dataclasses.dataclass
class Network:
    layers: Layers
    activation: str

    def forward(self, x: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """What enters each layer, and what leaves it."""
        inputs: list[np.ndarray] = []
        sums: list[np.ndarray] = []
        for weights, biases in self.layers:
            inputs.append(ACTIVATIONS[self.activation].value(sums[-1]) if sums else x)
            sums.append(inputs[-1] @ weights.T + biases)
        return inputs, sums

    def result(self, x: np.ndarray) -> np.ndarray:
        return self.forward(x)[1][-1]

    def backward(self, x: np.ndarray, seed: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The gradient of `seed` times the result, along each layer's weights and biases and along `x`."""
        inputs, sums = self.forward(x)
        gradients: list[np.ndarray] = []
        for number in reversed(range(len(self.layers))):
            gradients[:0] = (seed.T @ inputs[number]).ravel(), seed.sum(axis=0)
            seed = seed @ self.layers[number][0]
            if number:
                seed = seed * ACTIVATIONS[self.activation].slope(sums[number - 1])
        return gradients, seed


def shares(xs: Input) -> np.ndarray:
    """Each row's weight in the mean over the batch."""
    return xs.repeats()[:, None] / xs.rows


def evaluate(network: Network, xs: Input) -> list[np.ndarray]:
    return [network.result(xs.exact())]


def train(network: Network, xs: Input) -> list[np.ndarray]:
    return network.backward(xs.exact(), 2 * network.result(xs.exact()) * shares(xs))[0]


def eikonal(network: Network, xs: Input) -> list[np.ndarray]:
    """The second derivative is a complex step of the first, along the loss's slope in the normal."""
    points, step = xs.exact(), 1e-30
    _, normals = network.backward(points, np.ones((len(points), 1)))
    lengths = np.sqrt(np.sum(normals**2, axis=1, keepdims=True) + 1e-6)
    of_normals, _ = network.backward(points + 1j * step * 2 * (lengths - 1) * normals / lengths, shares(xs))
    return [second.imag / step + first for second, first in zip(of_normals, train(network, xs), strict=True)]


JOBS = {job.__name__: job for job in (evaluate, train, eikonal)}


def bar(job: str, width: int) -> Bar:
    return Bar(0.5 if width <= 64 else {"evaluate": 0.5, "train": 0.8, "eikonal": 1.0}[job], "PyTorch", first_call_s=3 if width <= 128 else 6)


def program(job: str, activation: str, width: int, small: bool) -> Program:
    sizes, rows = ((3, width, width, 1), 1 << 18) if job == "eikonal" else ((32, width, width, width, 16), 1 << 20)
    rows = 1 << 13 if small else rows
    name, random = f"{job}_{activation}_{width}", np.random.default_rng(width)

    def draw(bound: float, *shape: int) -> np.ndarray:
        return random.uniform(-bound, bound, shape).astype(np.float16).astype(np.float64)

    # At this scale sums stay near 1 in every layer, where no two activations are alike.
    network = Network([(draw((6 / m) ** 0.5, n, m), draw(0.5, n)) for m, n in itertools.pairwise(sizes)], activation)
    samples = draw(1, PERIOD, sizes[0])
    if activation == "relu" and job != "evaluate":
        unsure = np.arange(PERIOD)
        while len(unsure := unsure[np.abs(np.hstack(network.forward(samples[unsure])[1][:-1])).min(axis=1) < KINK]):
            samples[unsure] = draw(1, len(unsure), sizes[0])

    layers, xs = uploads(f"{name}_layer", network.layers), Input(f"{name}_xs", "float16", samples, rows)
    case = Case(
        f"{job} {activation} {width}",
        job,
        (rows,),
        [*layers, xs, Output("ys", "float16", rows, sizes[-1])] if job == "evaluate" else [*layers, *map(Gradients, layers), xs],
        functools.partial(JOBS[job], network, xs),
        OUTPUT_TOLERANCE if job == "evaluate" else GRADIENT_TOLERANCE,
        [Framework("PyTorch", "torch", "train_on_squares" if job == "train" else job, options={"activation": activation})],
        {},
        [bar(job, width)],
    )
    edits = {"WIDTH = 16": f"WIDTH = {width}", ACTIVATIONS["relu"].in_dream: ACTIVATIONS[activation].in_dream}
    return Program("networks.dream", [case], edits)
