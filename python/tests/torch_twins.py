"""torch_kernels.dream in PyTorch's own operations, and what compares the two."""

import pathlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import dreamc
import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

SOURCE = pathlib.Path(__file__).with_name("torch_kernels.dream")
kernels = dreamc.load(SOURCE)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


def _network(first: Sequence[Tensor], last: Sequence[Tensor], x: Tensor) -> Tensor:
    return torch.nn.functional.linear(torch.nn.functional.linear(x, *first).tanh(), *last)


def _diffuse(u: Tensor, next: Tensor, rate: Tensor | float, threads: int) -> Tensor:
    u = u.clone()
    return next.copy_(u + rate * u * (u.roll(1) + u.roll(-1) - 2 * u))


def _spin(xs: Tensor, ys: Tensor, count: int, threads: int) -> tuple[Tensor, Tensor]:
    x, y = xs[:count].clone(), ys[:count].clone()
    xs[:count], ys[:count] = x * y, x.sin() + y
    return xs, ys


def _evolve(u: Tensor, rate: float, rounds: int) -> Tensor:
    for _ in range(2 * rounds):
        _diffuse(u, u, rate, len(u))
    return u


twins = SimpleNamespace(
    shade=lambda normal, light, gloss: (normal * light).sum(-1).div(normal.norm(dim=-1)).clamp(min=0.05) ** gloss,
    wave=lambda x, y: ((x * y).sin(), x * x * y),
    affine=lambda x, y, shift: x * y + 3 * shift,
    lookup=lambda table, at, x: table[at] * table[at + 1] * x * x,
    network=_network,
    diffuse=_diffuse,
    spin=_spin,
    evolve=_evolve,
)


def draw(device: str, *shapes: tuple[int, ...], dtype: torch.dtype = torch.float64) -> list[Tensor]:
    source = torch.Generator().manual_seed(len(shapes))
    return [(torch.rand(shape, generator=source) + 0.2).to(device, dtype).requires_grad_() for shape in shapes]


def agree(
    program: Callable[..., Any],
    inputs: Sequence[Tensor],
    tolerance: float = 1e-9,
    ours: Callable[..., Any] | None = None,
) -> None:
    """`program` takes a module and the inputs. Its results and their gradients must be those of the twins in float64."""
    exact = [it.detach().double().requires_grad_(it.requires_grad) for it in inputs]
    sides = []
    for results, given in (
        (program(kernels, *inputs) if ours is None else ours(*inputs), inputs),
        (program(twins, *exact), exact),
    ):
        results, wanted = tree_leaves(results), [it for it in given if it.requires_grad]
        weights = [
            torch.arange(it.numel(), device=it.device).reshape(it.shape).add(k).cos() for k, it in enumerate(results)
        ]
        loss: Any = sum((it * weight).sum() for it, weight in zip(results, weights))
        slopes = torch.autograd.grad(loss, wanted, materialize_grads=True) if wanted else ()
        sides.append([*results, *slopes])
    assert_close(*sides, rtol=tolerance, atol=tolerance, check_dtype=False)
