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


def repeated(rounds: int, work: Callable[[], Tensor]) -> Work:
    def run() -> list[Tensor]:
        for _ in range(rounds - 1):
            work()
        return [work()]

    return run


def product(_compiled: bool, a: Tensor, b: Tensor, _terms: int, rounds: int, _number: int) -> Work:
    return repeated(rounds, lambda: a @ b.T)


def softmax(_compiled: bool, x: Tensor, _columns: int, rounds: int, _number: int) -> Work:
    return repeated(rounds, lambda: x.softmax(1))


def adam(_compiled: bool, first_gradients: Tensor, rounds: int, _number: int) -> Work:
    """Only the very first step has a gradient."""
    values, zeros = torch.zeros_like(first_gradients), torch.zeros_like(first_gradients)
    values.grad, optimizer = first_gradients.contiguous(), torch.optim.Adam([values], fused=True)

    def step() -> Tensor:
        optimizer.step()
        values.grad = zeros
        return values

    return repeated(rounds, step)


def regated(rows: Tensor, order: list[int]) -> Tensor:
    return rows.unflatten(0, (4, -1))[order].flatten(0, 1)


def lstm_layer(w: Tensor, r: Tensor) -> torch.nn.LSTM:
    """In `float` throughout, from weights whose gates are in ONNX's order."""
    torch.backends.cudnn.allow_tf32 = False
    layer = torch.nn.LSTM(w.shape[1], r.shape[1], bias=False, device=w.device)
    for own, given in zip(layer.parameters(), (w, r), strict=True):
        own.data.copy_(regated(given, [0, 2, 3, 1]))
    return layer


def lstm(_compiled: bool, x: Tensor, w: Tensor, r: Tensor, batch: int, _hidden: int, _number: int) -> Work:
    layer = lstm_layer(w, r).requires_grad_(False).eval()
    return lambda: layer(x.unflatten(0, (-1, batch)))[:1]


def train_lstm(_compiled: bool, x: Tensor, w: Tensor, r: Tensor, seeds: Tensor, batch: int, _hidden: int, _number: int) -> Work:
    layer = lstm_layer(w, r)

    def work() -> Iterator[Tensor]:
        y = layer(x.unflatten(0, (-1, batch)))[0]
        slopes = torch.autograd.grad(y, list(layer.parameters()), seeds.view_as(y))
        return (regated(slope, [0, 3, 1, 2]) for slope in slopes)

    return work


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
