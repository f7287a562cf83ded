"""The peers that are written by hand in CUDA C++, which CuPy compiles and launches."""
import itertools
import pathlib
from collections.abc import Callable, Iterable

import cupy
import numpy as np
from cupy import ndarray

NAME = "CuPy"
Work = Callable[[], Iterable[ndarray]]
has_gpu = cupy.cuda.is_available
download = cupy.asnumpy
TILE = 16


def about() -> str:
    return f"CuPy {cupy.__version__}"


def upload(period: np.ndarray, element: str, rows: int) -> ndarray:
    return cupy.asarray(np.resize(period, (rows, period.shape[1])), np.int32 if element == "int" else np.float32)


def times(work: Work) -> list[float]:
    """Device times. The calls queue up, so that Python's share is hidden."""
    events = [cupy.cuda.Event() for _ in range(12)]
    for event in events:
        work()
        event.record()
    events[-1].synchronize()
    return list(itertools.starmap(cupy.cuda.get_elapsed_time, itertools.pairwise(events)))


def on_tiles(name: str, width: int, arguments: tuple[ndarray, ...], results: list[ndarray]) -> Work:
    kernel = cupy.RawKernel(pathlib.Path(__file__).with_name("raster.cu").read_text(), name, ("--use_fast_math",))

    def work() -> list[ndarray]:
        kernel((width // TILE, width // TILE), (TILE, TILE), arguments)
        return results

    return work


def forward(splats: ndarray, order: ndarray, starts: ndarray, width: int) -> tuple[Work, ndarray, ndarray]:
    picture, ends = cupy.zeros((width * width, 4), np.float32), cupy.zeros(width * width, np.int32)
    return on_tiles("forward", width, (splats, order, starts, picture, ends), [picture]), picture, ends


def raster(_compiled: bool, splats: ndarray, order: ndarray, starts: ndarray, width: int) -> Work:
    return forward(splats, order, starts, width)[0]


def raster_reverse(_compiled: bool, splats: ndarray, order: ndarray, starts: ndarray, seeds: ndarray, width: int) -> Work:
    render, picture, ends = forward(splats, order, starts, width)
    render()
    slopes = cupy.zeros_like(splats)
    return on_tiles("reverse", width, (splats, order, starts, picture, ends, seeds, slopes), [picture, slopes])
