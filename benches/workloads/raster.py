"""The rasteriser of Gaussian splatting on 1024 x 1024 pixels, and its reverse, for a thin scene and a dense one.

A scene is a square of 256 pixels, repeated with splats of its own, so that its reference stays cheap.
"""
import dataclasses
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program

TILE, FAINTEST, DENSEST, OPAQUE = 16, 1 / 255, 0.99, 1e-4
BY_HAND = "CUDA by hand"


@dataclasses.dataclass
class Square:
    side: int
    splats: np.ndarray
    lists: list[np.ndarray]
    """The splats of each tile, front to back."""
    seeds: np.ndarray


def square(side: int, splats_to_a_pixel: float) -> Square:
    """As in a trained scene, most splats are a few pixels wide, some are far wider, and many are faint."""
    random, count = np.random.default_rng(1), int(side * side * splats_to_a_pixel)
    sizes = np.exp(random.normal(0.7, 0.7, count) + random.normal(0, 0.4, (2, count))).clip(0.6, 40)
    angle = random.uniform(0, np.pi, count)
    cos, sin, (along, across) = np.cos(angle), np.sin(angle), sizes**-2
    conic = [along * cos**2 + across * sin**2, (along - across) * cos * sin, along * sin**2 + across * cos**2]
    # These stay exact in every copy of the square.
    centres = random.integers(0, 64 * side, (2, count)) / 64
    splats = np.column_stack([*conic, random.uniform(0.15, 1, count) ** 2, random.random((count, 3)), *centres, np.zeros((count, 3))])
    middles = np.arange(0, side, TILE)[:, None] + TILE / 2
    columns, rows = (np.abs(centre - middles) < 3 * sizes.max(axis=0) + TILE / 2 for centre in centres)
    lists = [np.flatnonzero(row & column) for row in rows for column in columns]
    return Square(side, splats.astype(np.float32).astype(np.float64), lists, random.uniform(-0.5, 1, (side, side, 4)).astype(np.float32))


def tile(splats: np.ndarray, x: np.ndarray, y: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and the gradients of the splats. Rows are splats, and columns pixels."""
    a, b, c, opacity = splats[:, :4].T[:, :, None]
    colours, dx, dy = splats[:, 4:7], splats[:, 7:8] - x, splats[:, 8:9] - y
    alpha = np.minimum(DENSEST, opacity * np.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy))
    alpha[alpha < FAINTEST] = 0
    through = np.cumprod(1 - alpha, axis=0) / (1 - alpha)
    alpha[through < OPAQUE] = 0
    shares, left = alpha * through, np.prod(1 - alpha, axis=0)
    own = shares * (colours @ seeds[:, :3].T)
    behind = own.sum(axis=0) - np.cumsum(own, axis=0) + left * seeds[:, 3]
    along_power = np.where(alpha < DENSEST, behind * alpha / (1 - alpha) - own, 0)
    factors = [dx * dx / 2, dx * dy, dy * dy / 2, -1 / opacity, a * dx + b * dy, b * dx + c * dy]
    sums = [(along_power * factor).sum(axis=1) for factor in factors]
    return np.column_stack([shares.T @ colours, left]), np.column_stack([*sums[:4], shares @ seeds[:, :3], *sums[4:]])


def reference(scene: Square, copies: int, outputs: int) -> list[np.ndarray]:
    picture, slopes = np.zeros(scene.seeds.shape), np.zeros((len(scene.splats), 9))
    within_y, within_x = np.divmod(np.arange(TILE * TILE), TILE)
    for number, order in enumerate(scene.lists):
        row, column = divmod(number, scene.side // TILE)
        x, y = TILE * column + within_x, TILE * row + within_y
        picture[y, x], own = tile(scene.splats[order], x + 0.5, y + 0.5, scene.seeds[y, x].astype(np.float64))
        slopes[order] += own
    return [np.tile(picture, (1, copies, 1)).reshape(-1, 4), slopes][:outputs]


def program(name: str, shader: str, scene: Square, copies: int) -> Program:
    width, tiles, count = copies * scene.side, scene.side // TILE, len(scene.splats)
    moved = np.tile(scene.splats, (copies * copies, 1))
    moved[:, 7:9] += scene.side * np.repeat(np.indices((copies, copies)).reshape(2, -1).T[:, ::-1], count, axis=0)
    places = [(divmod(row, tiles), divmod(column, tiles)) for row in range(copies * tiles) for column in range(copies * tiles)]
    lists = [scene.lists[row * tiles + column] + (down * copies + across) * count for (down, row), (across, column) in places]
    splats, order = Input("splats", "Splat", moved), Input("order", "int", np.concatenate(lists))
    starts = Input("starts", "int", np.cumsum([0, *map(len, lists)]))
    seeds = Input("seeds", "GpuVec4", np.tile(scene.seeds, (1, copies, 1)).reshape(-1, 4), width * width)
    picture, slopes = Output("picture", "GpuVec4", width * width, 4), Output("slopes", "Splat", splats.rows, 12)
    # Rounding decides for a few pixels whether a splat is too faint.
    tolerance = 1e-2
    forward = Case(
        name,
        shader,
        (width, width),
        [splats, order, starts, picture, width],
        functools.partial(reference, scene, copies, 1),
        tolerance,
        [Framework(BY_HAND, "cupy", "raster")],
        {},
        [Bar(None, BY_HAND)],
    )
    reverse = Case(
        f"{name}-reverse",
        "gradient",
        (),
        [splats, order, starts, seeds, picture, slopes, width],
        functools.partial(reference, scene, copies, 2),
        tolerance,
        [Framework(BY_HAND, "cupy", "raster_reverse")],
        {},
        # The peer stages its splats.
        [Bar(1.25 if shader == "staged" else None, BY_HAND), Bar(4, "the forward pass", name)],
        timed_shader=f"{shader}.reverse",
    )
    return Program("raster.dream", [forward, reverse], {"GpuShaders.staged": f"GpuShaders.{shader}"})


def programs(small: bool) -> list[Program]:
    side, copies = (32, 2) if small else (256, 4)
    scenes = {"thin": square(side, 0.1), "dense": square(side, 0.8)}
    return [program(f"raster-{name}-{shader}", shader, scene, copies) for name, scene in scenes.items() for shader in ("staged", "direct")]
