"""The Python package under PyTorch, and its peers there. Unlike with_torch.py, these also run on the CPU."""
import math
import pathlib
import time
from collections.abc import Callable, Iterator, Sequence

import dreamc
import numpy as np
import torch
import with_torch
from torch import Tensor
from torch.nn.functional import normalize
from with_torch import Work

BENCHES = pathlib.Path(__file__).resolve().parent.parent
# So the milliseconds of a work are the microseconds of a call.
CALLS = 1000
download = with_torch.download


def has_gpu() -> bool:
    """Each function is told its device."""
    return True


def about() -> str:
    return f"the dreamc package {dreamc.__version__}, PyTorch {torch.__version__}"


def upload(period: np.ndarray, _element: str, rows: int) -> Tensor:
    return torch.from_numpy(period).repeat(-(-rows // len(period)), 1)[:rows].squeeze(1)


def times(work: Work) -> list[float]:
    if torch.cuda.is_initialized():
        return with_torch.times(work)
    began = time.perf_counter()
    work()
    return [1e3 * (time.perf_counter() - began)]


def peak_bytes(work: Work) -> int:
    """What the work adds to PyTorch's allocator at its peak. The CPU's keeps no count, so there it is what autograd saves."""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    saved = {}

    def count(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        work()
    return sum(saved.values())


def repeated(once: Callable[[], Tensor]) -> Work:
    def work() -> list[Tensor]:
        for _ in range(CALLS - 1):
            once()
        return [once()]

    return work


def call(_compiled: bool, xs: Tensor, by: float, device: str) -> Work:
    kernels, xs = dreamc.load(BENCHES / "runtime" / "call.dream"), xs.to(device)
    return repeated(lambda: kernels.scaled(xs, by))


def call_shader(_compiled: bool, xs: Tensor, by: float, device: str) -> Work:
    kernels, xs, count = dreamc.load(BENCHES / "runtime" / "call.dream"), xs.to(device), len(xs)
    ys = torch.empty_like(xs)
    return repeated(lambda: kernels.scale(xs, ys, by, threads=count))


def call_torch(_compiled: bool, xs: Tensor, by: float, device: str) -> Work:
    xs = xs.to(device)
    return repeated(lambda: xs * by)


def call_triton(_compiled: bool, xs: Tensor, by: float, device: str) -> Work:
    from triton_scale import scale

    xs, count = xs.to(device), len(xs)

    def once() -> Tensor:
        ys = torch.empty_like(xs)
        scale[(1,)](xs, ys, by, count)
        return ys

    return repeated(once)


def call_triton_alone(_compiled: bool, xs: Tensor, by: float, device: str) -> Work:
    from triton_scale import scale

    xs, count = xs.to(device), len(xs)
    ys = torch.empty_like(xs)

    def once() -> Tensor:
        scale[(1,)](xs, ys, by, count)
        return ys

    return repeated(once)


def both_ways(function: Callable[[], Tensor], inputs: Sequence[Tensor], copies: int = 1) -> Work:
    """Gives the values, each `copies` times, and their gradients side by side."""
    for it in inputs:
        it.requires_grad_()
    seeds = inputs[0].new_ones(len(inputs[0]))

    def joined(values: Tensor, slopes: Sequence[Tensor]) -> Iterator[Tensor]:
        """Lazy, so that only the check pays for it."""
        yield values[:, None].expand(-1, copies)
        yield torch.column_stack(tuple(slopes))

    def work() -> Iterator[Tensor]:
        values = function()
        return joined(values, torch.autograd.grad(values, inputs, seeds))

    return work


Fields = dict[str, Tensor]


def shaded(loss: Callable[[Fields, Fields, Fields], Tensor], materials: Tensor, photos: Tensor, lights: Tensor, device: str) -> Work:
    def fields(rows: Tensor, **columns: int | slice) -> Fields:
        rows = rows.to(device)
        return {name: rows[:, at].contiguous() for name, at in columns.items()}

    material = fields(materials, albedo=slice(3), roughness=3, normal=slice(4, 7), metallic=7)
    photo, light = fields(photos, view=slice(3), colour=slice(4, 7)), fields(lights, direction=slice(3), colour=slice(4, 7))
    return both_ways(lambda: loss(material, photo, light), list(material.values()))


def brdf(_compiled: bool, materials: Tensor, photos: Tensor, lights: Tensor, device: str) -> Work:
    return shaded(dreamc.load(BENCHES / "brdf.dream").loss, materials, photos, lights, device)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def brdf_loss(material: Fields, photo: Fields, lights: Fields) -> Tensor:
    """The axes are texels, lights and colours."""
    albedo, normal, view = material["albedo"][:, None], normalize(material["normal"], dim=-1)[:, None], photo["view"][:, None]
    alpha, metallic = material["roughness"][:, None, None] ** 2, material["metallic"][:, None, None]
    halfway = normalize(view + lights["direction"], dim=-1)
    n_l, n_v, n_h = dot(normal, lights["direction"]).relu(), dot(normal, view).clamp(min=0.001), dot(normal, halfway).relu()
    distribution = alpha**2 / (math.pi * (n_h**2 * (alpha**2 - 1) + 1) ** 2)
    geometry = n_l / (n_l * (1 - alpha / 2) + alpha / 2) * n_v / (n_v * (1 - alpha / 2) + alpha / 2)
    f0 = 0.04 + (albedo - 0.04) * metallic
    fresnel = f0 + (1 - f0) * (1 - dot(view, halfway)).clamp(0, 1) ** 5
    specular = fresnel * (distribution * geometry / (4 * n_l * n_v + 0.0001))
    diffuse = (1 - fresnel) * albedo * ((1 - metallic) / math.pi)
    miss = ((diffuse + specular) * n_l * lights["colour"]).sum(1) - photo["colour"]
    return miss.square().sum(-1)


def brdf_in_torch(_compiled: bool, materials: Tensor, photos: Tensor, lights: Tensor, device: str) -> Work:
    return shaded(torch.compile(brdf_loss, fullgraph=True), materials, photos, lights, device)


def pendulum(_compiled: bool, params: Tensor, steps: int, device: str) -> Work:
    kernels, params = dreamc.load(BENCHES / "pendulum.dream"), params.to(device)
    return both_ways(lambda: kernels.energy(params, steps), [params], copies=4)


def pendulum_in_torch(_compiled: bool, params: Tensor, steps: int, device: str) -> Work:
    columns = [column.contiguous() for column in params.to(device).T]

    def energy() -> Tensor:
        angle, speed, gravity, damping = columns
        for _ in range(steps):
            speed = speed - 0.01 * (gravity * angle.sin() + damping * speed * 0.01)
            angle = angle + 0.01 * speed
        return 0.5 * speed * speed + gravity * (1 - angle.cos())

    return both_ways(energy, columns, copies=4)
