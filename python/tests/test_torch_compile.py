"""Calls under `torch.compile` and PyTorch's other tracers."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import dreamc
import pytest
import torch
from torch import Tensor, func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch_twins import SOURCE, agree, draw, kernels, on_each_device, twins

pytestmark = on_each_device


@pytest.fixture(autouse=True)
def forget_compiled_code() -> Iterator[None]:
    yield
    torch.compiler.reset()


def compiled(program: Callable[..., Any], module: Any = kernels, backend: Any = "aot_eager", **options: Any) -> Any:
    return torch.compile(lambda *it: program(module, *it), fullgraph=True, backend=backend, **options)


def mixed(m: Any, u: Tensor, rate: Tensor) -> Tensor:
    smooth = m.diffuse(u[:, 0] * 2, torch.empty_like(u[:, 0]), rate, threads=u.shape[0])
    return m.wave(smooth[:, None], u)[0] + m.affine(u, u.shape[0], 0.25)


def test_inductor_meets_a_module_that_was_never_called(device: str) -> None:
    fresh = dreamc.compile(f"{SOURCE.read_text()}// for {device}")
    agree(mixed, draw(device, (7, 2), ()), ours=compiled(mixed, fresh, "inductor"))


def test_one_graph_serves_every_size(device: str) -> None:
    ours = compiled(mixed, dynamic=True)
    agree(mixed, draw(device, (7, 2), ()), ours=ours)
    with torch.compiler.set_stance("fail_on_recompile"):
        for rows in (20, 133):
            agree(mixed, draw(device, (rows, 2), ()), ours=ours)


def test_numbers_may_change_between_calls(device: str) -> None:
    ours, (x,) = compiled(lambda m, x, y, n: m.affine(x, y, n)), draw(device, (3,))
    for k in range(12):
        assert_close(ours(x, 0.1 * k, k), twins.affine(x, 0.1 * k, k))


def test_layers_and_structs(device: str) -> None:
    @dataclasses.dataclass
    class Body:
        at: Tensor
        mass: float

    first, last = torch.nn.Linear(3, 8, False, device=device), torch.nn.Linear(8, 2, device=device)

    def program(m: Any, x: Tensor, *layers: Tensor) -> Tensor:
        if m is twins:
            return m.network(layers[:1], layers[1:], x) * 1.5
        return m.fall(Body(m.network(first, last, x), 3.0), time=0.5)[0]["at"]

    inputs = [*draw(device, (20, 3), dtype=torch.float32), first.weight, *last.parameters()]
    agree(program, inputs, 1e-4, compiled(program))


def test_a_module_holds_a_function_and_is_a_struct(device: str) -> None:
    class Body(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.fall = kernels.fall
            self.at, self.mass = map(torch.nn.Parameter, draw(device, (5, 2), (5,), dtype=torch.float32))

        def forward(self, *_: Tensor) -> Tensor:
            return self.fall(self, 2.0)[0]["at"]

    body = copy.deepcopy(Body())
    ours = torch.compile(body, fullgraph=True, backend="aot_eager")
    agree(lambda _, at, mass: 2 * at * mass[:, None], [body.at, body.mass], 1e-6, ours)


def test_function_transforms_inside(device: str) -> None:
    def program(m: Any, x: Tensor, y: Tensor) -> Tensor:
        return func.vmap(func.grad(lambda x, y: m.wave(x, y)[0].sum()), (0, None))(x, y)

    agree(program, [it.detach() for it in draw(device, (4, 3), (3,))], ours=compiled(program))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_inside(device: str, backend: str) -> None:
    def program(m: Any, x: Tensor, y: Tensor) -> Any:
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, y)
            by_hand = forward_ad.unpack_dual(m.wave(dual, y)[0] + dual).tangent
        return by_hand, func.jvp(func.grad(lambda x: m.wave(x, y)[0].sum()), (x,), (y,))

    agree(program, [it.detach() for it in draw(device, (3,), (3,))], ours=compiled(program, backend=backend))


def test_sizes_may_depend_on_data(device: str) -> None:
    def program(m: Any, x: Tensor) -> Tensor:
        chosen = m.wave(x[x > 0.6], 2.0)[0]
        return m.diffuse(chosen, torch.empty_like(chosen), 0.1, threads=chosen.shape[0]).square().sum()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        agree(program, draw(device, (20,)), ours=compiled(program))


def test_an_argument_of_the_compiled_function_is_written(device: str) -> None:
    x, y = (it.detach() for it in draw(device, (4,), (4,)))
    compiled(lambda m, x, y: m.triple(x, y, threads=4))(x, y)
    assert_close(y, 3 * x)


def test_mistakes_name_the_parameter(device: str) -> None:
    ours = compiled(lambda m, *it: m.shade(*it, 1.0), dynamic=True)
    with pytest.raises(Exception, match="leading axes of `light`"):
        ours(torch.ones(4, 3, device=device), torch.ones(5, 3, device=device))


def test_recorded_graphs_keep_the_call_and_its_gradient(device: str) -> None:
    def program(m: Any, x: Tensor, y: Tensor) -> Tensor:
        return m.diffuse(m.wave(x, y)[0], torch.zeros_like(x), 0.5, threads=4)

    class Model(torch.nn.Module):
        def forward(self, x: Tensor, y: Tensor) -> Tensor:
            return program(kernels, x, y)

    examples = tuple(torch.ones(4, dtype=torch.float64, device=device) for _ in range(2))
    for graph in (torch.export.export(Model(), examples).module(), make_fx(Model())(*examples)):
        agree(program, draw(device, (4,), (4,)), ours=graph)


def test_the_meta_device_gives_shapes(device: str) -> None:
    assert kernels.shade(torch.ones(5, 1, 3, device="meta"), [0, 0, 1], torch.ones(4, device="meta")).shape == (5, 4)


def test_a_recorded_graph_compares_devices(device: str) -> None:
    x = torch.ones(4, dtype=torch.float64, device=device)
    graph = make_fx(lambda x, y: kernels.wave(x, y))(x, x.clone())
    for other in {"cpu", "meta"} - {device}:
        for pair in ((x, x.to(other)), (x.to(other), x)):
            with pytest.raises(ValueError, match="`y` is on .*, but `wave` runs on"):
                graph(*pair)


def test_what_was_saved_must_come_back_to_its_device(device: str) -> None:
    x, y = draw(device, (3,), (3,))
    with torch.autograd.graph.saved_tensors_hooks(lambda it: it.to("meta"), lambda it: it):
        result = kernels.wave(x, y)[0]
    with pytest.raises(ValueError, match="`x` is on meta"):
        result.sum().backward()


def test_the_first_call_may_leave_out_defaults(device: str) -> None:
    fresh = dreamc.compile(f"""{SOURCE.read_text()}// with defaults, for {device}
        @differentiable public fun line(x: double, slope: double = 2, shift: double = 7): double {{
            return slope * x + shift;
        }}""")
    (x,) = draw(device, (6,))
    lines = compiled(lambda m, x: (m.line(x, 3.0), m.line(x, shift=1.0)), fresh)
    assert_close(lines(x), (3 * x + 7, 2 * x + 1))

    def program(m: Any, u: Tensor) -> Tensor:
        return m.evolve(u * u, 0.1, 2)

    agree(program, [x], ours=compiled(program, fresh))
