"""Compares what a runner wrote with the reference."""
import pathlib

import numpy as np

from .model import Output
from .runner import Runner


def error(path: pathlib.Path, output: Output, expected: np.ndarray) -> float:
    """The worst miss, relative to the number's own size plus the typical size of its column.

    `expected` may have fewer columns than the output, whose last ones are then padding.
    """
    starts, length = output.windows()
    rows = np.add.outer(starts, np.arange(length)).ravel()
    expected = expected.reshape(len(expected), -1)
    got = np.fromfile(path, np.float32).reshape(len(rows), output.width)[:, : expected.shape[1]]
    wanted = expected[rows % len(expected)]
    typical = np.sqrt(np.mean(expected**2, axis=0))
    return float(np.max(np.abs(got - wanted) / (np.abs(wanted) + typical + np.finfo(np.float32).tiny)))


def check(runner: Runner, expected: dict[str, list[np.ndarray]]) -> None:
    for number, job in enumerate(runner.jobs):
        if not job.alive:
            continue
        outputs = zip(job.case.outputs(), expected[job.case.name], strict=True)
        worst = float(np.max([error(runner.folder / f"{number}.{k}", *pair) for k, pair in enumerate(outputs)]))
        job.measurement.error = worst
        # Written so that a NaN fails.
        if not worst <= job.tolerance:
            job.measurement.failure = f"wrong result: off by {worst:.2g}, and {job.tolerance:g} is allowed"
