"""Public functions that share a name. Each form gives a result by which it can be told."""

import pickle
import pydoc

import dreamc
import numpy as np
import pytest

SOURCE = """
import system.gpu;
public struct Pair(a: float, b: float);

/// Of a float.
@differentiable public fun f(x: float): float { return 10 * x; }
public fun f(x: double): double { return 20 * x; }
public fun f(x: int): int { return 30 * x; }
public fun f(x: long): long { return 40L * x; }
public fun f(pair: Pair): float { return pair.a - pair.b; }
@differentiable public fun f(x: float, y: float): float { return x * y; }
public fun f(x: double, y: double): double { return x + y; }
public fun f<T>(x: T, y: T, z: T): T { return z; }

public fun size(v: GpuVec2): float { return v.x + v.y; }
public fun size(v: GpuVec3): float { return v.x * v.y * v.z; }

public fun half(x: float): float { return x / 2; }
public fun half(v: GpuVec2): GpuVec2 { return v / 4; }
public fun half(x: float, more: float = 1): float { return x / 2 + more; }
"""


@pytest.fixture(scope="module")
def kernels() -> dreamc.Module:
    return dreamc.compile(SOURCE)


def test_the_least_conversion_wins(kernels: dreamc.Module) -> None:
    for dtype, wanted in {"f2": 10, "f4": 10, "f8": 20, "i2": 30, "i4": 30, "u4": 40, "i8": 40}.items():
        assert kernels.f(np.ones(2, dtype)).tolist() == [wanted] * 2, dtype
    assert [kernels.f(it) for it in (1, 1.0, 2**32)] == [30, 20, 40 * 2**32]
    assert kernels.f([1, 0.5]).tolist() == [20, 10]
    assert kernels.f(np.float32(3), 4.0) == 12 and kernels.f(np.float64(3), 4) == 7


def test_counts_names_fields_and_last_axes_choose(kernels: dreamc.Module) -> None:
    assert kernels.f(y=4, x=np.float32(3)) == 12 and kernels.f({"a": 5, "b": 2}) == 3
    assert kernels.size([2, 3]) == 5 and kernels.size(np.full((2, 3), 2)).tolist() == [8, 8]
    assert kernels.half([2, 4, 6]).tolist() == [1, 2, 3]
    assert kernels.f.vjp(np.float32(3), 4)[1]() == {"x": 4, "y": 3}


def test_what_suits_several_or_none_is_an_error(kernels: dreamc.Module) -> None:
    with pytest.raises(
        TypeError, match=r"several forms of `half`.*\n.*\[0\], half\(x: float\).*\n.*\[1\], half\(v: GpuVec2"
    ):
        kernels.half([4, 8])
    assert [form([4, 8]).tolist() for form in kernels.half.overloads] == [[2, 4], [1, 2], [3, 5]]
    with pytest.raises(TypeError, match=r"no form of `size`.*\n.*`v` cannot have the shape \(4,\)"):
        kernels.size(np.ones(4))
    for wrong in (("text",), (None,), (np.ones(1, complex),), (1, 2, 3), ()):
        with pytest.raises(TypeError, match="no form of `f`"):
            kernels.f(*wrong)


def test_help_and_pickles(kernels: dreamc.Module) -> None:
    text = pydoc.plain(pydoc.render_doc(kernels.f))
    assert "Of a float." in text and "f(pair: Pair): float" in text
    for function in (kernels.f, kernels.f.overloads[2]):
        assert pickle.loads(pickle.dumps(function)) is function


def test_under_torch_compile() -> None:
    torch = pytest.importorskip("torch")
    fresh = dreamc.compile("""
        @differentiable public fun f(x: float): float { return 10 * x; }
        public fun f(x: double): double { return 20 * x; }
        public fun f(x: float, y: float): float { return y; }""")
    compiled = torch.compile(lambda x: fresh.f(x), fullgraph=True, backend="eager")
    x = torch.tensor([2.0, 3], requires_grad=True)
    assert torch.autograd.grad(compiled(x).sum(), x)[0].tolist() == [10, 10]
    assert compiled(x.detach().double()).tolist() == [40, 60]


def test_under_jit(kernels: dreamc.Module) -> None:
    jax = pytest.importorskip("jax")
    assert jax.jit(jax.grad(lambda x: kernels.f(x) + kernels.f(x, 2)))(jax.numpy.float32(1)) == 12
    assert jax.vmap(kernels.size)(jax.numpy.full((3, 2), 3.0)).tolist() == [6] * 3
