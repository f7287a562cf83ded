"""What several workloads share."""
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from harness.model import Argument, Bar, Case, Framework, Input, Layer, Spirv

ATOMICS = "VK_EXT_shader_atomic_float"
NO_SLOWER_THAN_SLANG = [Bar(1.0, "Slang")]
Layers = Sequence[tuple[np.ndarray, np.ndarray]]


def summing_twins(source: str, groups: tuple[int, ...], tolerance: float = 0.0) -> list[Spirv]:
    """A Slang twin with each of the ways in `peers/sums.slang`."""
    return [
        Spirv(label, source, groups, "gradient", defines, ATOMICS, tolerance=tolerance)
        for label, defines in (("Slang", ()), ("Slang, subgroup sums", ("WAVE",)))
    ]


def complex_step(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """The gradient at each row, without any rule of differentiation."""
    return function(points[:, None, :] + 1e-30j * np.eye(points.shape[1])).imag * 1e30


def activations(layers: Layers, x: np.ndarray) -> list[np.ndarray]:
    """The input of each layer of a ReLU network, and then its result."""
    values = [x]
    for number, (weights, biases) in enumerate(layers, 1):
        y = values[-1] @ weights.T + biases
        values.append(np.maximum(y, 0) if number < len(layers) else y)
    return values


def network_outputs(layers: Layers, xs: Input) -> list[np.ndarray]:
    return [activations(layers, xs.exact())[-1]]


def back_propagate(layers: Layers, x: np.ndarray, wanted: np.ndarray, repeats: np.ndarray) -> tuple[Layers, np.ndarray]:
    """The gradient of the summed squared error, along the layers and along `x`."""
    values = activations(layers, x)
    slope = 2 * (values[-1] - wanted) * repeats[:, None]
    slopes = []
    for number in reversed(range(len(layers))):
        slopes.append((slope.T @ values[number], slope.sum(axis=0)))
        slope = slope @ layers[number][0] * (values[number] > 0 if number else 1)
    return slopes[::-1], slope


def away_from_kinks(layers: Layers, x: np.ndarray) -> np.ndarray:
    """The rows for which rounding cannot decide whether a unit is on."""
    values = activations(layers, x)
    sums = [value @ weights.T + biases for value, (weights, biases) in zip(values, layers[:-1], strict=False)]
    return np.abs(np.hstack(sums)).min(axis=1) > 1e-5


def uploads(name: str, layers: Layers) -> list[Layer]:
    return [
        Layer(f"{name}{k}", Input(f"{name}{k}_weights", "float16", weights), Input(f"{name}{k}_biases", "float16", biases))
        for k, (weights, biases) in enumerate(layers)
    ]


def random_layers(random: np.random.Generator, sizes: Sequence[int]) -> Layers:
    def draw(*shape: int) -> np.ndarray:
        return random.uniform(-0.25, 0.25, shape).astype(np.float16).astype(np.float64)

    return [(draw(outputs, inputs), draw(outputs)) for inputs, outputs in itertools.pairwise(sizes)]


def slopes_along(function: Callable[[np.ndarray], complex], point: np.ndarray, directions: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The value of a function, and then its slopes along the directions if there are any, by complex steps."""
    if not directions:
        return [np.array([function(point).real])]
    values = np.array([function(point + 1e-30j * direction) for direction in directions])
    return [values[:1].real, values.imag / 1e-30]


def whole_run(
    name: str,
    function: str,
    arguments: Sequence[Argument],
    reference: Callable[[], list[np.ndarray]],
    tolerance: float,
    bars: Sequence[Bar] = (),
    peers: Sequence[Framework] = (),
) -> Case:
    """A host function of many dispatches, timed until the device has finished them."""
    return Case(name, function, (), arguments, reference, tolerance, peers, {}, bars, by_wall_clock=True)
