"""The gradient of a hash grid and the network behind it, over 2^20 points."""
import functools
import itertools
from collections.abc import Iterator

import numpy as np
from harness.model import Case, Input, Output, Program

from .common import (
    NO_SLOWER_THAN_SLANG,
    Layers,
    away_from_kinks,
    back_propagate,
    random_layers,
    summing_twins,
)

LEVELS, CELLS, HIDDEN = 8, 65536, 16
PRIMES = 1, 2654435761, 805459861


def corners(points: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each corner's level, and for each point its row in the table and its weight."""
    for level in range(LEVELS):
        t, cell = np.modf(points.T.copy() * (4 << level))
        hashed = [[(axis.astype(np.int64) + side) * prime for side in (0, 1)] for axis, prime in zip(cell, PRIMES, strict=True)]
        shares = 1 - t, t
        for x, y, z in itertools.product((0, 1), repeat=3):
            rows = level * CELLS + ((hashed[0][x] ^ hashed[1][y] ^ hashed[2][z]) & (CELLS - 1))
            yield level, rows, shares[x][0] * shares[y][1] * shares[z][2]


def encode(table: np.ndarray, points: np.ndarray) -> np.ndarray:
    features = np.zeros((LEVELS, 2, len(points)))
    for level, rows, weight in corners(points):
        features[level] += table.take(rows, axis=0).T * weight
    return features.reshape(2 * LEVELS, -1).T


def packed(layers: Layers) -> np.ndarray:
    return np.column_stack([*layers[0], layers[1][0].T]).ravel()


def reference(table: Input, layers: Layers, samples: Input) -> list[np.ndarray]:
    points, wanted = np.split(samples.exact(), [3], axis=1)
    slopes, along_features = back_propagate(layers, encode(table.exact(), points), wanted, samples.repeats())
    along_table = np.zeros((2, LEVELS * CELLS))
    for level, rows, weight in corners(points):
        for k in range(2):
            along_table[k] += np.bincount(rows, weight * along_features[:, 2 * level + k], LEVELS * CELLS)
    return [along_table.T, packed(slopes)]


def programs(small: bool) -> list[Program]:
    count = 1 << (12 if small else 20)
    random = np.random.default_rng(1)
    table = Input("table", "GpuVec2", random.uniform(-1, 1, (LEVELS * CELLS, 2)))
    hidden, (last, _) = random_layers(random, (2 * LEVELS, HIDDEN, 1))
    layers = [hidden, (last, np.zeros(1))]
    drawn = random.uniform([0, 0, 0, -1], 1, (min(count, 1 << 18), 4)).astype(np.float32).astype(np.float64)
    samples = Input("samples", "GpuVec4", drawn[away_from_kinks(layers, encode(table.exact(), drawn[:, :3]))], count)
    weights = Input("weights", "float", packed(layers))
    case = Case(
        "hashgrid",
        "gradient",
        (count,),
        [table, weights, samples, Output("table_slopes", "GpuVec2", table.rows, 2), Output("weight_slopes", "float", weights.rows)],
        functools.partial(reference, table, layers, samples),
        1e-3,
        summing_twins("hashgrid.slang", (count // 128,)),
        # Each corner is read and added to, though a cache may serve that.
        {"bytes": count * 8 * LEVELS * 16},
        NO_SLOWER_THAN_SLANG,
    )
    return [Program("hashgrid.dream", [case])]
