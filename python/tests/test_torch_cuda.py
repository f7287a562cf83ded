"""On CUDA, a call behaves as one of PyTorch's own kernels does."""

import gc
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dreamc
import pytest
import torch
from torch import Tensor
from torch.testing import assert_close
from torch_twins import agree, draw, kernels, needs_cuda, twins

pytestmark = needs_cuda
# Clock cycles: about half a second.
LONG = 10**9


def step(m: Any, x: Tensor, *layers: Tensor) -> tuple[Tensor, ...]:
    """Has a function, a shader, and layers, which need scratch memory."""
    hidden = m.network(layers[:2], layers[2:], x)[:, 0].double()
    smooth = m.diffuse(hidden, torch.empty_like(hidden), 0.01, threads=len(x))
    return smooth.detach(), *torch.autograd.grad(smooth.sum(), (x, *layers))


def inputs(device: str = "cuda") -> list[Tensor]:
    return draw(device, (500, 3), (8, 3), (8,), (2, 8), (2,), dtype=torch.float32)


def check(found: tuple[Tensor, ...], given: list[Tensor]) -> None:
    expected = step(twins, *(it.detach().double().requires_grad_() for it in given))
    assert_close(found, expected, rtol=2e-3, atol=2e-3, check_dtype=False)


def test_work_queues_on_the_current_stream_with_no_wait() -> None:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        given = inputs()
        given[0].detach().mul_(1.0)
        step(kernels, *given)
        torch.cuda._sleep(LONG)
        given[0].detach().mul_(0.5)
        found = step(kernels, *given)
        assert not stream.query()
        check(found, given)


def test_a_graph_captures_both_passes() -> None:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        given = inputs()
        step(kernels, *given)
    with torch.cuda.graph(graph, stream=stream):
        found = step(kernels, *given)
    for factor in (0.5, -1.0):
        given[0].detach().mul_(factor)
        graph.replay()
        check(found, given)


@pytest.fixture(autouse=True)
def no_garbage_of_earlier_tests() -> None:
    """JAX unloads its kernels when they are collected, which would spoil any capture that is under way."""
    gc.collect()


def times(factor: int) -> Any:
    """A function that nothing else keeps."""
    function = dreamc.compile(f"public fun f(x: float): float {{ return {factor} * x; }}").f
    dreamc._module._kept_for_a_while.cache_clear()
    return function


def test_freed_modules_leave_graphs_and_queued_work_whole() -> None:
    x, stream, graph = torch.ones(1000, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = times(2)(times(3)(x))
    function = times(5)
    function(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG)
        queued = function(x)
    del function
    # Each new kernel unloads those that were freed.
    others = [times(factor)(x) for factor in (7, 11, 13)]
    stream.synchronize()
    x += 1
    graph.replay()
    assert [it.unique().item() for it in (captured, queued, *others)] == [12, 5, 7, 11, 13]


def test_another_thread_may_capture_while_kernels_are_unloaded() -> None:
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    times(2)(x)
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        captured = x + 1
        other = pool.submit(lambda: times(3)(x)).result()
        captured *= 2
    graph.replay()
    assert captured.tolist() == [4] * 4 and other.tolist() == [3] * 4


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C is seen only on Unix")
def test_ctrl_c_ends_a_routine() -> None:
    churn = dreamc.compile("""
        import system.gpu;
        @compute(1) fun add(to: GpuBuffer<int>, zero: GpuBuffer<int>): void { to[0] += 1 + zero[0]; }
        public fun churn(device: GpuDevice, count: GpuBuffer<int>, steps: int): Result<Unit, GpuError> {
            for (let _ in 0..steps) {
                GpuShaders.add.enqueue(device, GpuDispatch.threads_1d(1), count, device.buffer_from([0])?)?;
            }
            return Result.Ok(Unit());
        }""").churn
    count = torch.zeros(1, dtype=torch.int32, device="cuda")
    assert churn(count, 3).item() == 3
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        churn(count, 10**6)
    assert 3 < count.item() < 10**6 and churn(count.zero_(), 2).item() == 2


def test_compiled_code_may_use_graphs() -> None:
    ours = torch.compile(lambda *it: kernels.wave(*it), fullgraph=True, backend="cudagraphs")
    for _ in range(3):
        torch.compiler.cudagraph_mark_step_begin()
        agree(lambda m, *it: m.wave(*it), draw("cuda", (50,), (50,)), ours=ours)


def test_memory_is_pytorchs_and_nothing_is_copied() -> None:
    x, y = (it.detach() for it in draw("cuda", (1 << 20,), (1 << 20,)))
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    kernels.diffuse(x, y, x.new_ones(()).requires_grad_(), threads=len(x))
    assert torch.cuda.max_memory_allocated() - before < 4096
    result = kernels.affine(x[::2], y.detach()[::2], 1.0)
    assert result.nbytes <= torch.cuda.max_memory_allocated() - before < result.nbytes + 4096


def test_only_a_tensor_with_no_axes_may_come_from_the_cpu() -> None:
    agree(lambda m, *it: m.wave(*it), [*draw("cuda", (5,)), *draw("cpu", ())])
    with pytest.raises(ValueError, match="`y` is on cpu, but `x` is on cuda"):
        kernels.wave(*draw("cuda", (5,)), *draw("cpu", (5,)))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_the_tensors_choose_the_gpu() -> None:
    given = inputs("cuda:1")
    check(step(kernels, *given), given)
    assert torch.cuda.current_device() == 0
