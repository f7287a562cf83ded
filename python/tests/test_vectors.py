"""Vectors and matrices of each kind of number and shape, against NumPy."""

import pathlib
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def test_shapes_and_kinds_of_number(load_on_each_device: Any) -> None:
    kernels = load_on_each_device(pathlib.Path(__file__).with_name("vectors.dream"))
    random = np.random.default_rng(0)
    a, b = (random.integers(-9, 9, shape).astype(np.float32) for shape in [(5, 2, 3), (3, 4)])
    assert_array_equal(kernels.product(a, b), a @ b)
    assert_array_equal(kernels.below(a, 0), a < 0)

    square = random.normal(size=(7, 3, 3))
    sizes, inverse = kernels.decompose(square)
    assert_allclose(np.abs(sizes), np.linalg.svd(square, compute_uv=False), rtol=0, atol=1e-14)
    assert_allclose(inverse, np.linalg.inv(square), rtol=1e-11)

    matrices, points = random.integers(-9, 9, (5, 3, 2)).astype(np.float16), random.normal(size=(5, 3))
    wanted = np.einsum("nrc,nc->nr", matrices.astype(np.float64), points[:, :2])
    kernels.apply(matrices, points, threads=5)
    assert_allclose(points, wanted, rtol=0, atol=1e-14)
