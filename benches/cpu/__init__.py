"""The measurements that need no GPU. Each suite takes the path of `dreamc`, and yields rows."""

from collections.abc import Callable, Iterator

from .against_c import data_growth, kernels, lavapipe, loops
from .compile_time import compile_time, program_growth
from .rows import Path, Row, WrongResult

__all__ = ["SUITES", "Row", "WrongResult"]

SUITES: dict[str, Callable[[Path], Iterator[Row]]] = {
    "loops": loops,
    "kernels": kernels,
    "lavapipe": lavapipe,
    "compile_time": compile_time,
    "program_growth": program_growth,
    "data_growth": data_growth,
}
