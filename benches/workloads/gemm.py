"""A square product of float16 matrices, summed in float."""
import functools

import numpy as np
from harness.model import Bar, Case, Framework, Input, Output, Program, Spirv


def reference(a: Input, b: Input) -> list[np.ndarray]:
    return [a.exact() @ np.resize(b.exact(), (b.rows, b.width))]


def programs(small: bool) -> list[Program]:
    n = 256 if small else 4096
    random = np.random.default_rng(1)
    a, b = (Input(name, "float16", random.uniform(-0.25, 0.25, (period, n)), n) for name, period in (("a", 251), ("b", 509)))
    tiles = f"SIDE={n}", "BM=128", "BN=256", "BK=32", "THREADS=256"
    case = Case(
        "gemm",
        "multiply",
        (),
        [a, b, Output("c", "float16", n, n), n],
        functools.partial(reference, a, b),
        1e-3,
        [
            Spirv("GLSL, KHR tiles", "gemm_khr.comp", (n // 128,) * 2, extension="VK_KHR_cooperative_matrix", subgroup_size=32),
            Spirv("GLSL, NV tiles", "gemm_nv2.comp", (n // 256, n // 128), "main", tiles, "VK_NV_cooperative_matrix2", subgroup_size=32),
            Framework("cuBLAS", "torch", "gemm"),
        ],
        {"tensor flops": 2 * n**3},
        [Bar(1.15, "cuBLAS", device="cuda"), Bar(1.0, "GLSL, NV")],
    )
    return [Program("gemm.dream", [case])]
