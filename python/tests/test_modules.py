"""Modules, and how they live among threads, processes and signals."""

import concurrent.futures
import inspect
import multiprocessing
import pathlib
import pickle
import pydoc
import signal
import subprocess
import sys
import threading
import time

import dreamc
import numpy as np
import pytest

KERNELS = pathlib.Path(__file__).with_name("core_kernels.dream")
LOAD = f"import sys, dreamc, numpy as np; kernels = dreamc.load({str(KERNELS)!r})\n"
needs_unix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


@pytest.fixture(scope="module")
def kernels() -> dreamc.Module:
    return dreamc.load(KERNELS)


def python(*arguments: str, given: bytes = b"") -> str:
    return subprocess.check_output([sys.executable, *arguments], input=given, timeout=60).decode().strip()


def test_no_framework_is_imported() -> None:
    assert python("-c", LOAD + "print(kernels.square(3), {'torch', 'jax'} & set(sys.modules))") == "18.0 set()"


def test_help_shows_signatures_and_comments(kernels: dreamc.Module) -> None:
    assert str(inspect.signature(kernels.square)) == "(x: double, gain: double = 2)"
    assert str(inspect.signature(kernels.shift)).endswith("gain: float, *, threads=None, groups=None)")
    for subject in (kernels, kernels.square):
        text = pydoc.plain(pydoc.render_doc(subject))
        assert "square(x: double, gain: double = 2): double" in text and "A line through the origin, squared." in text
    with pytest.raises(AttributeError, match="no public function `sqare`; it has square, "):
        _ = kernels.sqare


def test_a_compile_error_reads_as_the_command_shows_it(tmp_path: pathlib.Path) -> None:
    path = tmp_path / "wrong é.dream"
    path.write_text("public fun f(x: float): float { return missing; }")
    with pytest.raises(dreamc.CompileError, match="missing") as raised:
        dreamc.load(path)
    command = subprocess.run([sys.executable, "-m", "dreamc", "check", path], capture_output=True, check=False)
    assert command.returncode == 1 and command.stderr.decode().startswith(str(raised.value))
    assert "\n".join(raised.value._render_traceback_()) == str(raised.value)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_mistakes_in_loading(tmp_path: pathlib.Path) -> None:
    with pytest.raises(FileNotFoundError):
        dreamc.load(tmp_path / "none.dream")
    with pytest.raises(dreamc.GpuError, match="no device matches `abacus`"):
        dreamc.load(KERNELS, device="abacus")


def test_any_name_is_only_a_name() -> None:
    module = dreamc.compile("""
        import system.gpu;
        public fun lambda(self: float, pass: float): float { return self - pass; }
        @compute(1) public fun fill(out: GpuBuffer<int>, threads: int): void { out[global_id().x] = threads; }""")
    assert getattr(module, "lambda")(**{"self": 3, "pass": 1}) == 2
    assert "lambda" in pydoc.render_doc(module)
    assert module.fill(np.zeros(3, np.int32), threads=7, groups=2).tolist() == [7, 7, 0]


def test_a_pickle_holds_the_imports_and_an_edit_is_seen(tmp_path: pathlib.Path) -> None:
    main, part = tmp_path / "main.dream", tmp_path / "part.dream"
    main.write_text("import part; public fun f(x: int): int { return scaled(x) + 1; }")
    modules = []
    for gain in (10, 20):
        part.write_text(
            f"const GAIN: int = {gain}; public fun scaled(x: int, by: int = GAIN): int {{ return by * x; }}"
        )
        modules.append(dreamc.load(main))
    main.unlink()
    part.unlink()
    assert pickle.loads(pickle.dumps(modules[0].f)) is modules[0].f
    program = "import sys, pickle; old, f = pickle.load(sys.stdin.buffer); print(old.f(2), old.scaled(3), f(2))"
    assert python("-c", program, given=pickle.dumps((modules[0], modules[1].f))) == "21 30 41"


def test_spawned_workers(kernels: dreamc.Module) -> None:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(kernels.square, [1, 2])) == [2, 8]


@needs_unix
def test_forked_workers_after_all_cores_have_worked() -> None:
    program = """import multiprocessing
x = np.full(20000, 2 / 3)
kernels.spin(x, 100)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print([round(y.sum()) for y in pool.starmap(kernels.spin, [(x, 100)] * 2)])"""
    assert python("-c", LOAD + program) == "[13333, 13333]"


def test_threads_share_a_module(kernels: dreamc.Module) -> None:
    def work(gain: int) -> bool:
        x = np.arange(1000.0 + gain)
        return all(np.array_equal(kernels.square.vjp(x, gain)[1]()["x"], 2 * gain * x) for _ in range(20))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_other_calls_go_on_during_a_long_one(kernels: dreamc.Module) -> None:
    kernels.spin(1.0, 1)
    long, short_ones = threading.Thread(target=kernels.spin, args=(1.0, 1e8)), 0
    long.start()
    while long.is_alive():
        short_ones += kernels.spin(1.0, 1) == 0.5
        time.sleep(0.001)
    assert short_ones > 5


@needs_unix
def test_ctrl_c_ends_a_kernel_that_never_would() -> None:
    program = """import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
kernels.spin(np.ones(1000), 1)
try:
    print(flush=True)
    kernels.spin(np.ones(1000), np.inf)
except KeyboardInterrupt:
    print(kernels.spin(np.ones(1000), 1).sum())"""
    with subprocess.Popen([sys.executable, "-c", LOAD + program], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout and child.stdout.readline() == "\n"
            time.sleep(0.3)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "500.0\n"
        finally:
            child.kill()
