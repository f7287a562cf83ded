"""The backward pass of 2D Gaussian splats on a picture of 1024 x 1024, with about 30 splats to a tile."""
import functools

import numpy as np
from harness.model import Case, Input, Output, Program

from .common import NO_SLOWER_THAN_SLANG, summing_twins

TILE, MOST_IN_A_TILE = 16, 64


def tile_gradient(splats: np.ndarray, x: np.ndarray, y: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Rows are splats, front to back, and columns pixels."""
    colours = splats[:, :3]
    opacity, centre_x, centre_y, size_x, size_y, angle = splats[:, 3:9].T[:, :, None]
    cos, sin = np.cos(angle), np.sin(angle)
    u, v = (cos * (x - centre_x) + sin * (y - centre_y)) / size_x, (cos * (y - centre_y) - sin * (x - centre_x)) / size_y
    alpha = opacity * np.exp(-0.5 * (u * u + v * v))
    alpha[alpha < 1 / 255] = 0
    shares = alpha * np.cumprod(1 - alpha, axis=0) / (1 - alpha)
    miss = 2 * (shares.T @ colours - wanted)
    own = shares * (colours @ miss.T)
    behind = own.sum(axis=0) - np.cumsum(own, axis=0)
    along_log_alpha = own - behind * alpha / (1 - alpha)
    along_u, along_v = along_log_alpha * u, along_log_alpha * v
    terms = [
        along_log_alpha / opacity,
        along_u * (cos / size_x) - along_v * (sin / size_y),
        along_u * (sin / size_x) + along_v * (cos / size_y),
        along_u * u / size_x,
        along_v * v / size_y,
        along_u * v * (size_x / size_y - size_y / size_x),
    ]
    return np.column_stack([shares @ miss, *(term.sum(axis=1) for term in terms)])


def reference(splats: Input, lists: list[np.ndarray], picture: Input, width: int) -> list[np.ndarray]:
    values, colours, slopes = splats.exact(), picture.exact()[:, :3], np.zeros((splats.rows, 9))
    within_y, within_x = np.divmod(np.arange(TILE * TILE), TILE)
    for tile, order in enumerate(lists):
        row, column = divmod(tile, width // TILE)
        x, y = TILE * column + within_x, TILE * row + within_y
        slopes[order] += tile_gradient(values[order], x + 0.5, y + 0.5, colours[(y * width + x) % len(colours)])
    return [slopes]


def tile_lists(splats: np.ndarray, width: int) -> list[np.ndarray]:
    """The splats that come within three of their sizes of each tile."""
    reach = 3 * splats[:, 6:8].max(axis=1) + TILE / 2
    middles = np.arange(0, width, TILE)[:, None] + TILE / 2
    columns, rows = np.abs(splats[:, 4] - middles) < reach, np.abs(splats[:, 5] - middles) < reach
    return [np.flatnonzero(row & column)[:MOST_IN_A_TILE] for row in rows for column in columns]


def programs(small: bool) -> list[Program]:
    width = 96 if small else 1024
    random = np.random.default_rng(1)
    low, high = [0, 0, 0, 0.1, 0, 0, 2, 2, -3, 0, 0, 0], [1, 1, 1, 0.9, width, width, 10, 10, 3, 0, 0, 0]
    splats = Input("splats", "Splat", random.uniform(low, high, (width * width // 128, 12)))
    lists = tile_lists(splats.values, width)
    order, starts = Input("order", "int", np.concatenate(lists)), Input("starts", "int", np.cumsum([0, *map(len, lists)]))
    picture = Input("picture", "GpuVec3", random.random((65521, 4)), width * width)
    case = Case(
        "splats",
        "gradient",
        (width, width),
        [splats, order, starts, picture, Output("slopes", "Splat", splats.rows, 12), width],
        functools.partial(reference, splats, lists, picture, width),
        # Rounding decides for a few pixels whether a splat is too faint.
        1e-2,
        summing_twins("splats.slang", (width // TILE,) * 2),
        # About 15 operations tell whether a splat reaches a pixel, in each direction.
        {"flops": 30 * TILE * TILE * order.rows},
        NO_SLOWER_THAN_SLANG,
    )
    return [Program("splats.dream", [case])]
