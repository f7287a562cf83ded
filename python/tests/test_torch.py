"""Functions on tensors, under autograd and `torch.func`."""

from collections.abc import Callable
from typing import Any

import dreamc
import numpy as np
import pytest
import torch
from torch import Tensor, func
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch_twins import agree, draw, kernels, on_each_device, twins

pytestmark = on_each_device


def test_arguments_broadcast(device: str) -> None:
    inputs = draw(device, (5, 70, 3), (3,), (5, 1), dtype=torch.float32)
    agree(lambda m, *it: m.shade(*it), inputs, 1e-4)


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T[1::2, :3], lambda x: x[:, 1:4], lambda x: x[0, :3].expand(9, 3), lambda x: x[:, :1].expand(6, 3)],
)
def test_views_are_read_as_they_look(device: str, view: Callable[[Tensor], Tensor]) -> None:
    inputs = draw(device, (6, 8), dtype=torch.float32)
    agree(lambda m, x: m.shade(view(x), x[1, :3], 2.0).sum(), inputs, 1e-4)


def test_lazy_negation_is_seen(device: str) -> None:
    negated = torch.tensor([1 + 2j], dtype=torch.complex128, device=device).conj().imag
    assert negated.is_neg() and kernels.affine(negated, 1.0, 0.0).tolist() == [-2.0]


def test_numbers_lists_and_numpy_mix_with_tensors(device: str) -> None:
    (normals,) = draw(device, (4, 3), dtype=torch.float32)
    light, gloss = [0.1, 0.2, 0.9], np.arange(4.0)
    expected = twins.shade(normals.double(), torch.tensor(light, device=device), torch.tensor(gloss, device=device))
    assert_close(kernels.shade(normals, light, gloss), expected.float())


def test_no_rows(device: str) -> None:
    agree(lambda m, *it: m.wave(*it), draw(device, (0, 2), (2,)))


def test_both_modes_and_second_order(device: str) -> None:
    at = torch.tensor([0, 2, 1], device=device)
    cases: list[tuple[Any, list[Tensor]]] = [
        (kernels.wave, draw(device, (2, 1), (3,))),
        (kernels.affine, draw(device, (3,), (3,), ())),
        (lambda table, x: kernels.lookup(table, at, x), draw(device, (4,), (3,))),
    ]
    for function, inputs in cases:
        assert torch.autograd.gradcheck(
            function, inputs, check_forward_ad=True, check_batched_grad=True, nondet_tol=1e-12
        )
        assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, nondet_tol=1e-12)


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_hessians_in_every_mix_of_modes(device: str, outer: Any, inner: Any) -> None:
    x, y = (it.detach() for it in draw(device, (3,), (3,)))
    agree(lambda m, *it: outer(inner(m.wave, (0, 1)), (0, 1))(*it), [x, y])


def test_third_order(device: str) -> None:
    agree(lambda m, x: func.grad(func.grad(lambda x: m.wave(x, 1.5)[0]))(x), draw(device, ()))


def test_a_pullback_outlives_its_transform(device: str) -> None:
    agree(lambda m, x, y: func.vjp(m.wave, x, y)[1]((y, x)), draw(device, (3,), (3,)))


def test_checkpointing(device: str) -> None:
    agree(lambda m, *it: checkpoint(m.wave, *it, use_reentrant=False), draw(device, (3,), (3,)))


def test_arguments_are_saved_without_copies_and_freed_by_backward(device: str) -> None:
    x, y = draw(device, (3,), (3,))
    shift = y.detach().clone()
    memory, result = StorageWeakRef(shift.untyped_storage()), kernels.affine(x, y, shift)
    assert [it.data_ptr() for it in result.grad_fn.saved_tensors] == [it.data_ptr() for it in (x, y, shift)]
    del shift
    result.sum().backward()
    assert memory.expired()


GUARDED = """
import system.gpu;
import system.testing;

@differentiable
public fun cube(x: double, shift: double): double {
    Assert.is_true(shift == 5.0d);
    return x * x * x + shift;
}

@differentiable
@compute(1)
public fun add_cube(x: GpuBuffer<double>, total: GpuBuffer<double>) {
    Assert.is_true(total[0] == 5.0d);
    total[0] += x[0] * x[0] * x[0];
}
"""


@pytest.mark.parametrize(("name", "grid"), [("cube", {}), ("add_cube", {"threads": 1})])
def test_a_second_derivative_runs_on_the_real_arguments(device: str, name: str, grid: dict[str, int]) -> None:
    function = getattr(dreamc.compile(GUARDED), name)

    def loss(x: Tensor) -> Tensor:
        return function(x, torch.full_like(x, 5), **grid).square().sum()

    # The second derivative of (x^3 + 5)^2 is 30 x^4 + 60 x.
    x = torch.tensor([2.0], dtype=torch.float64, device=device)
    assert torch.autograd.functional.hessian(loss, x).item() == 600
    assert torch.autograd.functional.hessian(lambda x: checkpoint(loss, x, use_reentrant=False), x).item() == 600
    assert func.hessian(loss)(x).item() == func.jacrev(func.grad(loss))(x).item() == 600


def test_a_change_to_what_only_a_second_derivative_reads(device: str) -> None:
    x, shift = (torch.tensor([it], dtype=torch.float64, device=device) for it in (2.0, 5.0))
    loss = dreamc.compile(GUARDED).cube(x.requires_grad_(), shift).square().sum()
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    shift.zero_()
    assert torch.autograd.grad(slope, x, retain_graph=True)[0].item() == 600
    assert torch.autograd.grad(loss, x, retain_graph=True)[0].item() == 312
    with pytest.raises(RuntimeError, match="`shift` has been modified"):
        torch.autograd.grad(loss, x, create_graph=True)


def test_a_change_to_what_was_saved_is_noticed(device: str) -> None:
    x, y = draw(device, (3,), (3,))
    first, second, factor = x * 1, y.detach().clone(), y.detach().clone()
    result = kernels.affine(first, second, 0.0)
    first.zero_()
    assert_close(torch.autograd.grad(result.sum(), x, retain_graph=True)[0], factor)
    second.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.parametrize("in_dims", [(0, None), (1, 0), (None, 0)])
def test_vmap_over_mapped_arguments(device: str, in_dims: tuple[int | None, ...]) -> None:
    agree(lambda m, *it: func.vmap(m.wave, in_dims)(*it), draw(device, (3, 3), (3,)))


def test_vmap_over_buffers_and_gradients_for_each_sample(device: str) -> None:
    at = torch.tensor([0, 2, 1], device=device)
    agree(lambda m, tables, x: func.vmap(lambda table: m.lookup(table, at, x))(tables), draw(device, (2, 4), (3,)))

    def slopes(m: Any, table: Tensor, xs: Tensor) -> Any:
        return func.vmap(func.grad(lambda *it: m.lookup(it[0], at, it[1]).sum(), (0, 1)), (None, 0))(table, xs)

    agree(slopes, draw(device, (4,), (5, 3)))
    assert func.vmap(lambda table: kernels.lookup(table, at, 1.0))(*draw(device, (0, 4))).shape == (0, 3)


def test_vmap_does_not_take_its_axis_for_a_vector(device: str) -> None:
    with pytest.raises(ValueError, match="`normal`"):
        func.vmap(lambda x: kernels.shade(x, [0.0, 0.0, 1.0], 1.0))(torch.ones(3, device=device))


def test_vmap_over_layers(device: str) -> None:
    def ensemble(m: Any, w: Tensor, b: Tensor, v: Tensor, c: Tensor, x: Tensor) -> Tensor:
        return func.vmap(lambda w, b: m.network((w - 0.7, b), (v, c), x))(w, b)

    agree(ensemble, draw(device, (2, 8, 3), (2, 8), (2, 8), (2,), (10, 3), dtype=torch.float32), 1e-4)


@pytest.mark.parametrize("bias", [True, False])
def test_linear_modules_are_layers(device: str, bias: bool) -> None:
    torch.manual_seed(1)
    first, last = torch.nn.Linear(3, 8, bias, device=device), torch.nn.Linear(8, 2, device=device)
    (x,) = draw(device, (100, 3), dtype=torch.float32)

    def program(m: Any, x: Tensor, w: Tensor, b: Tensor, *rest: Tensor) -> Tensor:
        return m.network(rest, (w, b), x)

    agree(program, [x, *last.parameters(), *first.parameters()], 1e-4, lambda *_: kernels.network(first, last, x))


def test_structs_booleans_and_no_diff(device: str) -> None:
    at, mass, time = draw(device, (9, 2), (9,), (), dtype=torch.float32)
    body, is_heavy = kernels.fall({"at": at, "mass": mass}, time)
    assert_close(is_heavy, mass > 0.7)
    slopes = torch.autograd.grad(body["at"].sum(), (at, mass, time), allow_unused=True)
    assert_close(slopes, ((mass * time)[:, None].expand(9, 2), at.sum(1) * time, None))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_floats_are_converted(device: str, dtype: torch.dtype) -> None:
    inputs = draw(device, (7, 3), (3,), (), dtype=dtype)
    assert kernels.shade(*inputs).dtype is torch.float32
    agree(lambda m, *it: m.shade(*it), inputs, max(torch.finfo(dtype).eps, 1e-5))


def test_halves_keep_their_type(device: str) -> None:
    x = torch.tensor([0.5, 3.0], dtype=torch.float16, device=device)
    assert_close(func.jvp(kernels.squared, (x,), (x,)), (x * x, 2 * x * x))
    assert_close(func.grad(lambda x: kernels.squared(x).sum())(x), 2 * x)


def test_autocast_leaves_the_declared_types(device: str) -> None:
    x, weight = draw(device, (7, 3), (3, 3), dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        normals = x @ weight
        shaded = kernels.shade(normals, x, 2.0)
    expected = twins.shade(normals.double(), x.double(), 2.0)
    assert normals.dtype is torch.bfloat16
    assert_close(shaded, expected.float())
    found, wanted = (torch.autograd.grad(it.sum(), weight, retain_graph=True) for it in (shaded, expected))
    assert_close(found, wanted, rtol=0.02, atol=0.02)


def test_a_function_that_is_not_differentiable_loses_no_gradient(device: str) -> None:
    (x,) = draw(device, (3,), dtype=torch.float32)
    square, whole = kernels.opaque(x)
    assert_close((square, whole), (x * x, x.int()))
    refusal = pytest.raises(TypeError, match="`opaque` is not `@differentiable`.* along `x`")
    with refusal:
        (square + x).sum().backward()
    with refusal, forward_ad.dual_level():
        kernels.opaque(forward_ad.make_dual(x, x))
    assert_close(torch.autograd.grad((square.detach() * x + whole).sum(), x)[0], x * x)


def test_mistakes_name_the_parameter(device: str) -> None:
    ones = torch.ones(2, 3, device=device)
    for wrong in (ones.to(torch.complex64), ones.to_sparse(), ones.T, ones.to("meta")):
        with pytest.raises((TypeError, ValueError), match="`light`"):
            kernels.shade(ones, wrong, 1.0)
    with pytest.raises(TypeError, match="`at`"):
        kernels.lookup(ones, ones, 1.0)
    freed = ones.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="`light` has no memory"):
        kernels.shade(ones, freed, 1.0)
    with pytest.raises(ValueError, match="`at` has a number that does not fit"):
        kernels.lookup(torch.ones(3), torch.tensor([1 << 32]), 1.0)


def test_a_list_of_tracked_numbers_must_be_stacked(device: str) -> None:
    (x,) = draw(device, ())
    refusal = pytest.raises(TypeError, match="`light` is a list that holds arrays.*`torch.stack`$")
    for normal in (torch.ones(3, device=device), [1, 1, 1]):
        with refusal:
            kernels.shade(normal, [[x, 0.0, 0.0]], 1.0)
        with refusal, forward_ad.dual_level():
            kernels.shade(normal, [forward_ad.make_dual(x.detach(), x.detach()), 0.0, 0.0], 1.0)
