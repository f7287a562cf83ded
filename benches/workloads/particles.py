"""An elastic block by the material point method, and its gradient on a tape."""
import functools

import numpy as np
from harness.model import Argument, Bar, Input, Output, Program

from .common import slopes_along, whole_run

SIDE, FLOOR, GRAVITY, STIFFNESS = 128, 3, 4e-5, 0.01


def loss(steps: int, places: np.ndarray, throw: np.ndarray) -> complex:
    """The last axis of every array is the particle."""
    at, velocity, identity = places.T, throw.T, np.eye(2)[..., None]
    flow, strain = 0 * identity, identity
    offsets = np.indices((3, 3)).reshape(2, 9, 1)
    is_floor = np.arange(SIDE * SIDE) // SIDE <= FLOOR

    def summed(nodes: np.ndarray, terms: np.ndarray) -> np.ndarray:
        real, imaginary = (np.bincount(nodes.ravel(), part.ravel(), SIDE * SIDE) for part in (terms.real, terms.imag))
        return real + 1j * imaginary

    for _ in range(steps):
        corner = np.floor(at.real - 0.5).astype(int)
        f = at - corner
        spline = np.stack([0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2], 1)
        mass, way = (spline[0, :, None] * spline[1]).reshape(9, -1), offsets - f[:, None]
        nodes = (corner[1] + offsets[1]) * SIDE + corner[0] + offsets[0]
        area = strain[0, 0] * strain[1, 1] - strain[0, 1] * strain[1, 0]
        affine = flow - 4 * STIFFNESS * ((strain[:, None] * strain).sum(2) + (area * area - area - 1) * identity)
        momenta = [summed(nodes, mass * (v + row[0] * way[0] + row[1] * way[1])) for v, row in zip(velocity, affine, strict=True)]
        across, up = momenta / (summed(nodes, mass) + 1e-6) - [[0], [GRAVITY]]
        parts = np.stack([across[nodes], np.where(is_floor & (up.real < 0), 0, up)[nodes]]) * mass
        velocity, flow = parts.sum(1), 4 * np.einsum("ikp,jkp->ijp", parts, way)
        at, strain = at + velocity, strain + (flow[:, :, None] * strain).sum(1)
    return np.mean(((at / SIDE - 0.5) ** 2).sum(0))


def programs(small: bool) -> list[Program]:
    across, steps, height = (16, 64, 4.5) if small else (80, 1024, 16)
    lattice = np.indices((across, across)).reshape(2, -1).T
    places = Input("places", "GpuVec2", [20.1, height] + 0.5 * lattice)
    throw = Input("throw", "GpuVec2", [0.03, -0.015] + 0.004 * np.sin(lattice[:, ::-1] * 5 / across))
    direction = Input("direction", "GpuVec2", 1 + 0.5 * np.cos(lattice * 7 / across))
    total, function = Output("loss", "float", 1), functools.partial(loss, steps, places.exact())
    reference = functools.partial(slopes_along, function, throw.exact())
    arguments: list[Argument] = [places, throw, direction, total, Output("slope", "float", 1), steps]
    cases = [
        whole_run("particles", "forward", [places, throw, total, steps], functools.partial(reference, []), 1e-4),
        whole_run(
            "particles-gradient", "gradient", arguments, functools.partial(reference, [direction.exact()]), 1e-3, [Bar(4, case="particles")]
        ),
    ]
    return [Program("particles.dream", cases)]
