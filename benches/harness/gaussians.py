"""Many small fits of a Gaussian by the wall clock, beside SciPy's `curve_fit` of one after another."""
import dataclasses
import pathlib
import subprocess
import tempfile
import timeit
from collections.abc import Sequence

import numpy as np

from . import frameworks
from .markdown import show
from .model import BENCHES, Measurement

# The points in a data set, and the number of data sets.
SIZES = {"float": [(25, 10**6), (25, 10**4), (9, 10**6), (100, 250_000), (1000, 25_000), (10_000, 100)], "double": [(25, 10**6)]}
SMALL_SIZES = {"float": [(25, 2000), (1000, 50)], "double": [(25, 2000)]}
BARRED, LEAST_SPEEDUP = (25, 10**6), 1000
PERIOD = 211
# In standard errors for a parameter, and relative for its standard error.
TOLERANCE = 2e-3


def peak(x: np.ndarray, height: float, centre: float, width: float, level: float) -> np.ndarray:
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + level


def slopes(x: np.ndarray, height: float, centre: float, width: float, _level: float) -> np.ndarray:
    t = (x - centre) / width
    bell = np.exp(-0.5 * t * t)
    along_centre = height / width * bell * t
    return np.array([bell, along_centre, along_centre * t, np.ones_like(x)]).T


@dataclasses.dataclass
class Solved:
    """What SciPy made of one period of the data."""

    name: str
    sets: int
    microseconds: float
    expected: np.ndarray


def prepare(folder: pathlib.Path, points: int, sets: int) -> Solved:
    """Writes the data for dreamc, and fits it in SciPy. That is timed at its default tolerance, with the Jacobian written out."""
    from scipy.optimize import curve_fit

    random, count, name = np.random.default_rng(points), min(sets, PERIOD), f"{points}x{sets}"
    truths = random.uniform([8, -0.5, 0.9, 0.5], [12, 0.5, 1.4, 1.5], (count, 4))
    xs = np.linspace(-4, 4, points)
    ys = np.array([peak(xs, *truth) for truth in truths]) + random.normal(0, 0.3, (count, points))
    starts = truths + random.uniform(-1, 1, (count, 4)) * [2, 0.3, 0.25, 0.3]
    xs, ys, starts = (it.astype(np.float32).astype(np.float64) for it in (xs, ys, starts))
    for part, values in {"xs": xs, "ys": ys, "starts": starts}.items():
        np.save(folder / f"{name}.{part}.npy", values)

    exact = [curve_fit(peak, xs, y, start, jac=slopes, xtol=1e-14, ftol=1e-14) for y, start in zip(ys, starts, strict=True)]
    seconds = timeit.repeat(lambda: [curve_fit(peak, xs, *it, jac=slopes) for it in zip(ys, starts, strict=True)], repeat=3, number=1)
    microseconds = 1e6 * min(seconds) / count
    return Solved(name, sets, microseconds, np.array([[*found, *np.sqrt(np.diag(covariance))] for found, covariance in exact]))


def worst_error(found: np.ndarray, expected: np.ndarray) -> float:
    """Over every fit. It is NaN if one failed."""
    expected = np.resize(expected, found.shape)
    return float(np.max(np.abs(found - expected) / np.tile(expected[:, 4:], 2)))


def measure_gaussians(dreamc: pathlib.Path, devices: Sequence[str], small: bool) -> list[Measurement]:
    if lack := frameworks.lack("scipy"):
        return [Measurement("gaussians", "dreamc and SciPy", left_out=lack)]
    measurements, body = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(scratch)
        for real, sizes in (SMALL_SIZES if small else SIZES).items():
            source = (BENCHES / "gaussians.dream").read_text().replace("type Real = float;", f"type Real = {real};")
            (folder / "main.dream").write_text(source)
            solved = [prepare(folder, *size) for size in sizes]
            for device in devices:
                command = [str(dreamc), "run", "--device", device, "main.dream", "--", *(f"{points}:{sets}" for points, sets in sizes)]
                result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
                if result.returncode != 0:
                    failure = result.stderr.strip()[-1500:] or "it printed nothing"
                    measurements.append(Measurement(f"gaussians, {real}", f"dreamc, {device}", device, failure=failure))
                    continue
                if result.stdout.startswith("skip "):
                    reason = result.stdout.removeprefix("skip ").strip()
                    measurements.append(Measurement(f"gaussians, {real}", f"dreamc, {device}", device, left_out=reason))
                    continue
                for size, peer, line in zip(sizes, solved, result.stdout.splitlines(), strict=True):
                    error = worst_error(np.load(folder / f"{peer.name}.found.npy"), peer.expected)
                    failure = "" if error <= TOLERANCE else f"wrong result: {error:.1e} standard errors from SciPy's"
                    for place, ms in zip(["buffers", "host arrays"], map(float, line.split()), strict=True):
                        case, label = f"{peer.sets:,} of {size[0]:,} points, {real}", f"dreamc, {device}, {place}"
                        measurements.append(Measurement(f"gaussians, {case}", label, device, ms, error=error, failure=failure))
                        speedup = peer.microseconds * peer.sets / (1e3 * ms)
                        bar = f"{LEAST_SPEEDUP}: {'met' if speedup >= LEAST_SPEEDUP else 'MISSED'}" if size == BARRED else ""
                        body.append([case, label, f"{ms:.2f}", f"{peer.microseconds:.0f}", f"{speedup:.0f}", "FAILED" if failure else bar, f"{error:.0e}"])
    show(["Gaussians", "By", "ms", "SciPy's microseconds for each", "Times as fast", "Bar", "Error"], body)
    return measurements
