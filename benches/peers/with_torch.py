"""The peers in PyTorch. Each takes a case's inputs and gives the work to time, which returns its outputs."""
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

NAME = "PyTorch"
Work = Callable[[], Iterable[Tensor]]
has_gpu = torch.cuda.is_available
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sine": torch.sin,
    "silu": torch.nn.functional.silu,
    "softplus": torch.nn.functional.softplus,
}


def about() -> str:
    return f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}: {torch.cuda.get_device_name()}"


def upload(period: np.ndarray, element: str, rows: int) -> Tensor:
    values = torch.from_numpy(period).to("cuda", torch.float16 if element == "float16" else torch.float32)
    return values.repeat(-(-rows // len(values)), 1)[:rows].squeeze(1)


def download(values: Tensor) -> np.ndarray:
    return values.detach().float().cpu().numpy()


def times(work: Work) -> list[float]:
    """Device times. The calls queue up, so that Python's share is hidden."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(12)]
    for event in events:
        work()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def copy(_compiled: bool, source: Tensor) -> Work:
    result = torch.empty_like(source)
    return lambda: [result.copy_(source)]


def gemm(_compiled: bool, a: Tensor, b: Tensor, _side: int) -> Work:
    return lambda: [a @ b]


def sort(_compiled: bool, keys: Tensor, rounds: int) -> Work:
    def work() -> Iterable[Tensor]:
        for _ in range(rounds - 1):
            torch.sort(keys, stable=True)
        return torch.sort(keys, stable=True)

    return work


def fit(compiled: bool, xs: Tensor, ys: Tensor, slope: float, _count: int) -> Work:
    gradient = torch.func.grad(lambda w, x, y: ((w * x - y) ** 2).sum())
    gradient = torch.compile(gradient) if compiled else gradient
    weight = torch.tensor(slope, device="cuda")
    return lambda: [gradient(weight, xs, ys)]


def network(parameters: Sequence[Tensor], x: Tensor, activation: str = "relu") -> Tensor:
    for k in range(0, len(parameters), 2):
        x = torch.nn.functional.linear(ACTIVATIONS[activation](x) if k else x, parameters[k], parameters[k + 1])
    return x


def evaluate(compiled: bool, *inputs: Tensor, activation: str = "relu") -> Work:
    *parameters, xs = inputs
    function = torch.compile(network) if compiled else network
    return lambda: [function(parameters, xs, activation)]


def gradients(loss: Callable[[], Tensor], parameters: Sequence[Tensor], scale: float, count: int = 1) -> Work:
    """Of `loss / count`. The sums would overflow float16 without the usual scaling of the loss."""
    for it in parameters:
        it.requires_grad_()
    seed = parameters[0].new_tensor(scale)

    def work() -> Iterator[Tensor]:
        slopes = torch.autograd.grad(loss(), parameters, seed)
        # Lazy, so that only the check pays for it.
        return (slope.float() / (scale * count) for slope in slopes)

    return work


def train(compiled: bool, *inputs: Tensor) -> Work:
    *parameters, xs, wanted = inputs

    def loss() -> Tensor:
        return ((network(parameters, xs) - wanted) ** 2).sum()

    return gradients(torch.compile(loss) if compiled else loss, parameters, 2.0**-8)


def train_on_squares(_compiled: bool, *inputs: Tensor, activation: str) -> Work:
    *parameters, xs = inputs
    return gradients(lambda: network(parameters, xs, activation).square().sum(), parameters, 2.0**-12, len(xs))


def eikonal(_compiled: bool, *inputs: Tensor, activation: str) -> Work:
    *parameters, points = inputs
    points.requires_grad_()

    def loss() -> Tensor:
        heights = network(parameters, points, activation)
        (normals,) = torch.autograd.grad(heights.sum(), points, create_graph=True)
        return heights.square().sum() + (torch.linalg.vector_norm(normals, dim=1) - 1).square().sum()

    return gradients(loss, parameters, 2.0**-10, len(points))
