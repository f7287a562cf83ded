"""Prints the expected numbers of programs/against_scipy.dream: SciPy's fits of the same samples, in float64."""
import numpy as np
from scipy.optimize import curve_fit, least_squares

INDICES = np.arange(40)
XS = INDICES / 8
CLEAN = 3 * np.exp(-0.8 * XS) + 0.5 + ((INDICES * INDICES * 7) % 23 - 11) / 100
SPOILED = CLEAN + 2 * (INDICES % 13 == 5)
WEIGHTS = 50.0 + 40 * (INDICES % 4)
START = [1.0, 1.5, 0.0]
EXACTLY = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def decay(x: np.ndarray, height: float, rate: float, level: float) -> np.ndarray:
    return height * np.exp(-rate * x) + level


def show(name: str, parameters: np.ndarray, covariance: np.ndarray, residuals: np.ndarray) -> None:
    numbers = [*parameters, *np.sqrt(np.diag(covariance)), covariance[0, 1], residuals @ residuals]
    print(f'"{name}": [{", ".join(f"{it:.8g}" for it in numbers)}]')


def squares(name: str, weights: np.ndarray, **options: object) -> None:
    found, covariance = curve_fit(decay, XS, CLEAN, START, sigma=weights**-0.5, method="trf", jac="cs", **EXACTLY, **options)
    show(name, found, covariance, weights**0.5 * (CLEAN - decay(XS, *found)))


def robust(loss: str, scale: float) -> None:
    """The covariance is Huber's estimate, as the manual gives it, at SciPy's minimum."""
    def residuals(p: np.ndarray) -> np.ndarray:
        return WEIGHTS**0.5 * (SPOILED - decay(XS, *p))

    found = least_squares(residuals, START, "cs", loss=loss, f_scale=scale, **EXACTLY).x
    r, slopes = residuals(found), np.array([residuals(found + 1e-30j * axis).imag * 1e30 for axis in np.eye(3)]).T
    z = (r / scale) ** 2
    u, curvature = {
        "huber": (np.minimum(1, z**-0.5), z <= 1),
        "soft_l1": ((1 + z) ** -0.5, (1 + z) ** -1.5),
        "cauchy": (1 / (1 + z), (1 - z) / (1 + z) ** 2),
    }[loss]
    noise = np.sum((u * r) ** 2) / (len(r) - 3) * u.mean() / curvature.mean() ** 2
    show(loss, found, noise * np.linalg.inv(slopes.T @ (u[:, None] * slopes)), r)


def fixed() -> None:
    found, covariance = curve_fit(lambda x, a, b: decay(x, a, b, 0), XS, CLEAN, START[:2], method="trf", jac="cs", **EXACTLY)
    show("fixed", np.append(found, 0), np.pad(covariance, (0, 1)), CLEAN - decay(XS, found[0], found[1], 0))


squares("plain", np.ones(40))
squares("weights", WEIGHTS)
squares("absolute", WEIGHTS, absolute_sigma=True)
squares("bounds", np.ones(40), bounds=([0, 1, -np.inf], [np.inf, 2, 0.6]))
fixed()
for name in ["huber", "soft_l1", "cauchy"]:
    robust(name, 1.2)
