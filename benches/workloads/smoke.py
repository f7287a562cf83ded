"""Smoke with a pressure solve, and its gradient on a tape. The fields repeat, so the reference needs only one tile."""
import functools

import numpy as np
from harness.model import Argument, Bar, Framework, Input, Output, Program

from .common import slopes_along, whole_run

SWEEPS, DIRECTIONS = 50, 4


def waves(seed: int, period: int, count: int) -> np.ndarray:
    """Smooth fields of about unit size, by row, column and field."""
    spectrum = np.zeros((period, period, count), complex)
    spectrum[1:4, :4] = np.random.default_rng(seed).normal(size=(3, 4, count, 2)) @ [1, 1j]
    fields = np.fft.ifft2(spectrum, axes=(0, 1)).real
    return (fields / fields.std()).astype(np.float32).astype(np.float64)


def advect(field: np.ndarray, back: np.ndarray) -> np.ndarray:
    corner = np.floor(back.real).astype(int)
    t, (y, x), side = back - corner, np.indices(field.shape[:2]), len(field)
    shares = np.stack([1 - t, t])
    terms = [
        field[(y + corner[..., 1] + j) % side, (x + corner[..., 0] + i) % side] * (shares[i, ..., :1] * shares[j, ..., 1:])
        for i, j in np.ndindex(2, 2)
    ]
    return np.sum(terms, axis=0)


def slope(field: np.ndarray, axis: int) -> np.ndarray:
    return 0.5 * (np.roll(field, -1, axis) - np.roll(field, 1, axis))


def loss(steps: int, smoke: np.ndarray, target: np.ndarray, wind: np.ndarray) -> complex:
    """A sweep multiplies each wave by a factor, so all the sweeps of a step are one product."""
    cosines = np.cos(2 * np.pi * np.fft.fftfreq(len(wind)))
    factor = 0.5 * np.add.outer(cosines, cosines)
    kept, gained = factor**SWEEPS, -0.25 * sum(factor**k for k in range(SWEEPS))
    # The real and imaginary parts go through the transform apart, or its rounding would mix them.
    spectra = np.zeros((2, *factor.shape), complex)
    for _ in range(steps):
        wind = advect(wind, -wind / steps)
        outflow = slope(wind[..., 0], 1) + slope(wind[..., 1], 0)
        spectra = kept * spectra + gained * np.fft.fft2([outflow.real, outflow.imag])
        real, imaginary = np.fft.ifft2(spectra).real
        wind = wind - np.stack([slope(real + 1j * imaginary, axis) for axis in (1, 0)], -1)
        smoke = advect(smoke, -wind / steps)
    return np.mean((smoke - target) ** 2)


def program(name: str, side: int, steps: int, states: int, bars: list[Bar], peers: list[Framework]) -> Program:
    period = 32
    gust, puffs, target = 4 * waves(1, period, 2), waves(2, period, 1), waves(3, period, 1)
    directions = [waves(4 + k, period, 2) for k in range(DIRECTIONS)]

    def tiled(name: str, element: str, *tiles: np.ndarray) -> Input:
        whole = np.tile(np.stack(tiles), (1, side // period, side // period, 1))
        return Input(name, element, whole.reshape(-1, whole.shape[-1]))

    fields: list[Argument] = [tiled("gust", "GpuVec2", gust), tiled("puffs", "float", puffs), tiled("target", "float", target)]
    total, function = Output("loss", "float", 1), functools.partial(loss, steps, puffs, target)
    forward = whole_run(name, "forward", [*fields, total, steps], functools.partial(slopes_along, function, gust, []), 1e-4)
    arguments: list[Argument] = [*fields, tiled("directions", "GpuVec2", *directions), total, Output("slopes", "float", DIRECTIONS), steps, states]
    reference = functools.partial(slopes_along, function, gust, directions)
    gradient = whole_run(f"{name}-gradient", "gradient", arguments, reference, 1e-3, bars, peers)
    return Program("smoke.dream", [forward, gradient], {"SIDE = 512": f"SIDE = {side}"})


def programs(small: bool) -> list[Program]:
    side, few, many, states = (64, 4, 40, 8) if small else (512, 100, 2000, 32)
    peers = [Framework(f"JAX, {count} sweeps unrolled", "jax", "smoke", options={"unrolled": count}) for count in ("2", "10")]
    return [
        program("smoke", side, few, 0, [Bar(4, case="smoke"), Bar(1, "JAX")], peers),
        program("smoke-long", side, many, states, [Bar(7, case="smoke-long")], []),
    ]
