"""Stable sorts of keys with their indices, over a sweep of lengths."""
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program

from .common import whole_run

# Several sorts are queued, as the peer's are, so that the wait at the end counts for little.
ROUNDS = 10
PERIOD = 1_000_003
LENGTHS = [1000, 5000, 2**16, 300_000, 2**20, 5_000_000, 2**24, 2**24 + 1, 50_000_000]


def reference(source: Input) -> list[np.ndarray]:
    keys = np.resize(source.values, source.rows)
    order = np.argsort(keys, kind="stable")
    # Results are compared as floats.
    return [it.astype(np.float32).astype(np.float64) for it in (keys[order], order)]


def case(name: str, period: np.ndarray, length: int) -> Case:
    source = Input(f"source_{name}", "float", period, length)
    arguments = source, Output(f"keys_{name}", "float", length), Output(f"order_{name}", "int", length), ROUNDS
    peers = [Framework("torch.sort", "torch", "sort")]
    return whole_run(f"sort-{name}", "sort", arguments, functools.partial(reference, source), 0, [Bar(1.5, "torch.sort")], peers)


def programs(small: bool) -> list[Program]:
    random = np.random.default_rng(1)
    # Every byte of these varies.
    keys = random.choice([-1, 1], PERIOD) * 2 ** random.uniform(-120, 120, PERIOD)
    lengths, longest = (LENGTHS[:2], 2**14) if small else (LENGTHS, 2**24)
    cases = [case(str(length), keys, length) for length in lengths]
    return [Program("sort.dream", [*cases, case("ties", random.integers(0, 2, PERIOD), longest)])]
