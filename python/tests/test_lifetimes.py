"""What is compiled is freed when nothing can use it, and kept on disk for the next process."""

import gc
import itertools
import os
import pathlib
import subprocess
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import dreamc
import numpy as np
import pytest
from dreamc import _core, _module

_NUMBERS = itertools.count()


def cubes() -> Any:
    """A function of a module that nothing else has."""
    source = f"@differentiable public fun cube(x: float): float {{ return x * x * x; }} // {next(_NUMBERS)}"
    return dreamc.compile(source).cube


def forget_recent_modules() -> None:
    _module._kept_for_a_while.cache_clear()


@pytest.fixture
def no_collector() -> Iterator[None]:
    """It cannot see how much native memory a cycle holds, and seldom looks at old objects."""
    gc.disable()
    yield
    gc.enable()


def test_only_the_latest_modules_stay(no_collector: None, monkeypatch: pytest.MonkeyPatch) -> None:
    kept, first = cubes(), cubes()
    assert kept(2) == 8 and first.vjp(2)[1]()["x"] == 12
    operation = first._entry.operation
    parts = [weakref.ref(it) for it in (first._program, operation, operation.backward([True], [True]))]
    del first, operation
    for _ in range(_module._RECENT_MODULES):
        assert all(part() is not None for part in parts)
        cubes()
    assert [part() for part in parts] == [None] * 3
    monkeypatch.delattr(_core, "Library")
    assert kept.vjp(3)[1]()["x"] == 27


def test_a_gradient_outlives_its_module(no_collector: None) -> None:
    torch = pytest.importorskip("torch")
    cube, x = cubes(), torch.tensor(2.0, requires_grad=True)
    cube(x).backward()
    operation = weakref.ref(cube._entry.operation)
    y = cubes()(x)
    del cube
    forget_recent_modules()
    assert operation() is None
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    assert slope == 12 and torch.autograd.grad(slope, x) == (12,)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_traced_graph_does_not_hold_its_module_and_runs_without_it(library: str) -> None:
    framework, held = pytest.importorskip(library), [cubes()]
    if library == "jax":
        x = framework.numpy.array(2.0)
        graph = framework.jit(framework.grad(lambda x: held[0](x)))
    else:
        from torch.fx.experimental.proxy_tensor import make_fx

        x = framework.tensor(2.0)
        assert framework.compile(lambda x: held[0](x), fullgraph=True, backend="aot_eager")(x) == 8
        graph = make_fx(framework.func.grad(lambda x: held[0](x)))(x)
    assert graph(x) == 12
    operation = weakref.ref(held.pop()._entry.operation)
    forget_recent_modules()
    gc.collect()
    assert operation() is None
    assert graph(x + 1) == 27


def test_defaults_need_no_second_compilation(monkeypatch: pytest.MonkeyPatch) -> None:
    module = dreamc.compile("""
        import system.gpu;
        const GAIN: float = 3;
        fun twice(x: float): float { return 2 * x; }
        public fun f(x: float, by: float = twice(GAIN), along: GpuVec2 = GpuVec2(1, GAIN)): GpuVec2 {
            return along * by * x;
        }
        public fun fill(device: GpuDevice, out: GpuBuffer<int>, with: int = 6 + 1): Result<Unit, GpuError> {
            return out.write([with]);
        }""")
    monkeypatch.delattr(_core, "Library")
    assert module.f(10).tolist() == [60, 180] and module.fill(np.zeros(1, np.int32)) == [7]


def test_machine_code_is_cached_for_the_next_process(tmp_path: pathlib.Path) -> None:
    program = f"""import dreamc
kernels = dreamc.load({str(pathlib.Path(__file__).with_name("core_kernels.dream"))!r})
y, backward = kernels.square.vjp([1, 2], 3)
print(y, backward()["x"])"""

    def run() -> dict[pathlib.Path, int]:
        environment = {**os.environ, "DREAM_CACHE_DIR": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"[ 3. 12.] [ 6. 12.]\n"
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cpu").iterdir()}

    assert len(first := run()) >= 2 and run() == first
