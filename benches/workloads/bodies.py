"""All pairs of bodies, and the gradient of their energy, over a sweep of counts."""
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program

PERIOD = 1021
# The bars are on the first.
COUNTS = [32768, 1000, 10_001, 100_003]


def reference(bodies: Input, has_slopes: bool) -> list[np.ndarray]:
    places, masses = bodies.exact()[:, :3], bodies.exact()[:, 3]
    ways = places - places[:, None]
    nearness = ((ways**2).sum(2) + 0.01) ** -0.5
    field = nearness @ (masses * bodies.repeats())
    pulls = np.einsum("ij,ijk->ik", nearness**3 * masses * bodies.repeats(), ways)
    return [2 * np.column_stack([masses[:, None] * pulls, field]) if has_slopes else masses * field]


def program(count: int, has_bars: bool) -> Program:
    bodies = Input("bodies", "GpuVec4", np.random.default_rng(1).uniform(0, 1, (PERIOD, 4)), count)

    def case(name: str, shader: str, output: Output, limit: float) -> Case:
        peers, bars = [Framework("CUDA by hand", "cupy", "pairs", options={"name": shader})], [Bar(limit if has_bars else None, "CUDA")]
        expected = functools.partial(reference, bodies, output.width > 1)
        return Case(f"{name}-{count}", shader, (count,), [bodies, output], expected, 1e-3, peers, {}, bars)

    forward = case("bodies", "potentials", Output("out", "float", count), 1.3)
    return Program("bodies.dream", [forward, case("bodies-gradient", "gradient", Output("slopes", "GpuVec4", count, 4), 4)])


def programs(small: bool) -> list[Program]:
    return [program(count, count == COUNTS[0]) for count in ([300] if small else COUNTS)]
