"""Shaders change tensors as PyTorch's operations with a trailing underscore do."""

from typing import Any

import dreamc
import pytest
import torch
from torch import Tensor, func
from torch.testing import assert_close
from torch_twins import agree, draw, kernels, on_each_device

pytestmark = on_each_device


def chain(m: Any, u: Tensor, rate: Tensor) -> Tensor:
    for _ in range(4):
        u = m.diffuse(u, torch.empty_like(u), 0.1 * rate, threads=len(u))
    return u


def overwritten(m: Any, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    x, y = x.clone(), y.clone()
    for _ in range(3):
        m.spin(x, y, 4, threads=4)
    return x, y


def rows_of_one_tensor(m: Any, u: Tensor, rate: Tensor) -> Tensor:
    states = u.expand(4, -1).clone()
    for step in range(2):
        m.diffuse(states[step], states[step + 1], rate, threads=len(u))
    m.spin(states[1], states[2], 3, threads=3)
    return states


def passed_twice(m: Any, u: Tensor, rate: Tensor) -> Tensor:
    u = u.clone()
    m.diffuse(u, u, rate, threads=len(u))
    return u


PROGRAMS = [(chain, ()), (overwritten, (6,)), (rows_of_one_tensor, (1,)), (passed_twice, ())]
each_program = pytest.mark.parametrize(("program", "second"), PROGRAMS)


@each_program
def test_values_and_gradients(device: str, program: Any, second: tuple[int, ...]) -> None:
    inputs = draw(device, (6,), second)
    agree(program, inputs)
    agree(program, [inputs[0].detach(), inputs[1]])
    agree(program, [it.detach() for it in inputs])


@each_program
def test_both_modes_and_second_order(device: str, program: Any, second: tuple[int, ...]) -> None:
    inputs = draw(device, (6,), second)
    options: dict[str, Any] = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(lambda *it: program(kernels, *it), inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda *it: program(kernels, *it), inputs, check_fwd_over_rev=True, **options)


@each_program
def test_function_transforms(device: str, program: Any, second: tuple[int, ...]) -> None:
    agree(lambda m, *it: func.vmap(lambda *it: program(m, *it))(*it), draw(device, (2, 6), (2, *second)))
    agree(lambda m, *it: func.jacrev(lambda *it: program(m, *it), (0, 1))(*it), draw(device, (6,), second))


@each_program
def test_compiled(device: str, program: Any, second: tuple[int, ...]) -> None:
    compiled = torch.compile(program, fullgraph=True, backend="aot_eager")
    agree(program, draw(device, (6,), second), ours=lambda *it: compiled(kernels, *it))


def test_a_function_that_takes_a_device_is_one_operation(device: str) -> None:
    def program(m: Any, u: Tensor) -> Tensor:
        return m.evolve(m.evolve(u * u, 0.1, 2).sin(), 0.05, u.shape[0])

    inputs = draw(device, (6,))
    compiled = torch.compile(program, fullgraph=True, backend="aot_eager", dynamic=True)
    agree(program, inputs)
    agree(program, inputs, ours=lambda u: compiled(kernels, u))
    agree(lambda m, us: func.vmap(func.grad(lambda u: program(m, u)[0]))(us), [draw(device, (2, 6))[0].detach()])
    with pytest.raises(TypeError, match="second derivatives"):
        func.jacrev(func.jacrev(lambda u: program(kernels, u)))(*inputs)
    with pytest.raises(TypeError, match="`rate` is a plain argument"):
        kernels.evolve(inputs[0] * 1, inputs[0][0], 1)


def test_it_returns_the_tensors_that_it_wrote(device: str) -> None:
    for x, y in (draw(device, (4,), (4,)), torch.ones(2, 4, dtype=torch.float64, device=device)):
        x, y = x * 1, y * 1
        address, (first, second) = x.data_ptr(), kernels.spin(x, y, 4, threads=4)
        assert first is x and second is y and x.data_ptr() == address


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_write_to_what_pytorch_saved_is_noticed(device: str, is_recorded: bool) -> None:
    (x,) = draw(device, (4,))
    kept = x.exp()
    later = kept * kept
    with torch.set_grad_enabled(is_recorded):
        kernels.diffuse(x, kept[:], 0.1, threads=4)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        later.sum().backward()


def test_a_leaf_is_written_only_without_gradients(device: str) -> None:
    x, leaf = draw(device, (4,), (4,))
    before = leaf.detach().clone()
    for target in (leaf, leaf.view(2, 2)):
        with pytest.raises(ValueError, match="`ys` is written in place, but is a leaf"):
            kernels.triple(x.detach(), target, threads=4)
    assert_close(leaf, before)
    with torch.no_grad():
        kernels.triple(x, leaf, threads=4)
    assert_close(leaf, 3 * x)


def test_a_view_that_autograd_cannot_follow_is_refused(device: str) -> None:
    states = draw(device, (2, 4))[0] * 1
    before = states.clone()
    with pytest.raises(ValueError, match="`next` is written in place, but is a view"):
        kernels.diffuse(*states, 0.1, threads=4)
    assert_close(states, before)


def test_a_shader_that_is_not_differentiable_loses_no_gradient(device: str) -> None:
    (x,) = draw(device, (4,))
    written = torch.zeros_like(x)
    kernels.triple(x, written, threads=4)
    with pytest.raises(TypeError, match="`triple` is not `@differentiable`.* along `xs`"):
        (written + x).sum().backward()


@pytest.mark.parametrize("requires_grad", [True, False])
def test_what_is_written_is_never_converted_or_shared(device: str, requires_grad: bool) -> None:
    x = torch.ones(8, dtype=torch.float64, device=device, requires_grad=requires_grad) * 1
    for wrong in (x.float(), x[::2], [0.0] * 8):
        with pytest.raises((TypeError, ValueError), match="`next`"):
            kernels.diffuse(x, wrong, 0.1, threads=8)
    with pytest.raises(ValueError, match="`xs` and `ys`|`ys` .* `xs`"):
        kernels.spin(x[:5], x[3:], 4, threads=4)
    assert x.tolist() == [1.0] * 8


FAILING = """
import system.gpu;
import system.testing;

@differentiable
@compute(4)
public fun fill(out: GpuBuffer<float>, source: GpuBuffer<float>) {
    out[global_id().x] = 100.0 * source[global_id().x];
    Assert.is_true(global_id().x < 3);
}

public fun give_up(device: GpuDevice, out: GpuBuffer<float>, source: GpuBuffer<float>): Result<Unit, string> {
    out.write([100.0]).unwrap();
    return Result.Err("gave up");
}
"""


@pytest.mark.parametrize("source_is", ["plain", "converted", "tracked"])
@pytest.mark.parametrize(("name", "grid"), [("fill", {"threads": 4}), ("give_up", {})])
def test_a_write_that_fails_is_noticed(device: str, name: str, grid: dict[str, int], source_is: str) -> None:
    weight, out = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    source = {"plain": weight.detach(), "converted": weight.detach().double(), "tracked": weight}[source_is]
    earlier = (weight * out).sum()
    with pytest.raises((AssertionError, dreamc.GpuError)):
        getattr(dreamc.compile(FAILING), name)(out, source, **grid)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        earlier.backward()


def test_a_write_that_fails_ends_the_tensors_history(device: str) -> None:
    start = torch.ones(4, device=device, requires_grad=True)
    out, fill = 2 * start, dreamc.compile(FAILING).fill
    with pytest.raises(TypeError, match="`source`"):
        fill(out, "text", threads=4)
    assert torch.autograd.grad(out.sum(), start, retain_graph=True)[0].tolist() == [2] * 4
    with pytest.raises(AssertionError):
        fill(out, start.detach(), threads=4)
    with pytest.raises(RuntimeError, match="`fill` failed while it wrote `out`"):
        out.sum().backward()


def test_vmap_must_map_over_what_is_written(device: str) -> None:
    u, rates = draw(device, (3,), (2,))
    with pytest.raises(ValueError, match="`next` is written, so `vmap` must map over it as it does over `rate`"):
        func.vmap(lambda rate: kernels.diffuse(u, torch.empty_like(u), rate, threads=3))(rates)
    agree(lambda m, u, rates: func.vmap(lambda r: m.diffuse(u, r.new_zeros(3), r, threads=3))(rates), [u, rates])


def test_what_is_only_stored_to_is_not_saved(device: str) -> None:
    u, rate = draw(device, (5,), ())
    kept: list[Tensor] = []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda _: kept[0]):
        kernels.diffuse(u, torch.empty_like(u), rate, threads=len(u))
    assert [it.data_ptr() for it in kept] == [u.data_ptr(), rate.data_ptr()]
