"""The gradient of a microfacet BRDF, for each texel under 16 lights."""
import functools

import numpy as np
from harness.model import Case, Input, Output, Program, Spirv

from .common import NO_SLOWER_THAN_SLANG, complex_step

PERIOD, LIGHTS = 4093, 16


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sum(a * b, axis=-1, keepdims=True)


def unit(v: np.ndarray) -> np.ndarray:
    return v / np.sqrt(dot(v, v))


def at_least(x: np.ndarray, low: float) -> np.ndarray:
    return np.where(x.real > low, x, low)


def loss(photos: np.ndarray, lights: np.ndarray, material: np.ndarray) -> np.ndarray:
    albedo, roughness, normal, metallic = np.split(material, [3, 4, 7], axis=-1)
    normal, view, alpha = unit(normal), photos[:, None, :3], roughness**2
    miss = -photos[:, None, 4:7]
    for light in lights:
        halfway = unit(view + light[:3])
        n_l, n_v, n_h = at_least(dot(normal, light[:3]), 0), at_least(dot(normal, view), 0.001), at_least(dot(normal, halfway), 0)
        distribution = alpha**2 / (np.pi * (n_h**2 * (alpha**2 - 1) + 1) ** 2)
        geometry = n_l / (n_l * (1 - alpha / 2) + alpha / 2) * n_v / (n_v * (1 - alpha / 2) + alpha / 2)
        f0 = 0.04 + (albedo - 0.04) * metallic
        fresnel = f0 + (1 - f0) * np.clip(1 - dot(view, halfway), 0, 1) ** 5
        specular = fresnel * distribution * geometry / (4 * n_l * n_v + 0.0001)
        miss = miss + (specular + (1 - fresnel) * albedo * (1 - metallic) / np.pi) * n_l * light[4:7]
    return dot(miss, miss)[..., 0]


def reference(materials: Input, photos: Input, lights: Input) -> list[np.ndarray]:
    return [complex_step(functools.partial(loss, photos.exact(), lights.exact()), materials.exact())]


def programs(small: bool) -> list[Program]:
    count = 1 << (14 if small else 22)
    random = np.random.default_rng(1)

    def directions_and_colours(rows: int, spread: float, brightest: float) -> np.ndarray:
        directions = unit(random.normal([0, 0, 1], spread, (rows, 3)))
        return np.hstack([directions, np.zeros((rows, 1)), random.uniform(0, brightest, (rows, 3)), np.zeros((rows, 1))])

    low, high = [0.1, 0.1, 0.1, 0.3, -0.5, -0.5, 0.8, 0], [0.9, 0.9, 0.9, 0.9, 0.5, 0.5, 1.2, 1]
    materials = Input("materials", "Material", random.uniform(low, high, (PERIOD, 8)), count)
    photos = Input("photos", "Photo", directions_and_colours(PERIOD, 0.25, 1), count)
    lights = Input("lights", "Light", directions_and_colours(LIGHTS, 0.7, 0.5))
    case = Case(
        "brdf",
        "gradient",
        (count,),
        [materials, photos, lights, Output("slopes", "Material", count, 8)],
        functools.partial(reference, materials, photos, lights),
        1e-3,
        [Spirv("Slang", "brdf.slang", (count // 64,), "gradient")],
        # About 50 operations a light for the value, and twice that for the gradient.
        {"bytes": 96 * count, "flops": 150 * LIGHTS * count},
        NO_SLOWER_THAN_SLANG,
    )
    return [Program("brdf.dream", [case])]
