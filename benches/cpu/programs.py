"""Programs of any size, in the shapes that are hardest on a compiler. Each prints one number, which is known."""

import math
from collections.abc import Callable
from typing import NamedTuple

X = 0.5


class Program(NamedTuple):
    source: str
    expected: float


def around(helpers: str, body: str, expected: float) -> Program:
    """`body` turns `x` into `y`, in a shader."""
    source = f"""import system.gpu;
{helpers}
@compute(1)
fun work(values: GpuBuffer<float>, count: int): void {{
    let x = values[0];
    let y = x;
{body}
    values[count] = y;
}}
async fun main(): Result<Unit, GpuError> {{
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    let values = device.buffer_from([{X}f, 0.0f])?;
    GpuShaders.work.dispatch(device, GpuDispatch.threads_1d(1), values, 1).await?;
    System.println(values.read().await?[1]);
}}
"""
    return Program(source, expected)


def factor(k: int) -> float:
    return (k % 97 + 1) / 128


def step(k: int) -> str:
    return f"y = 0.5f * GpuMath.sin(y) + {factor(k)}f * x;"


def value_and_slope(steps: int) -> tuple[float, float]:
    y, slope = X, 1.0
    for k in range(steps):
        y, slope = 0.5 * math.sin(y) + factor(k) * X, 0.5 * math.cos(y) * slope + factor(k)
    return y, slope


def lines(template: Callable[[int], str], count: int) -> str:
    return "\n".join(map(template, range(count)))


def differentiated(helpers: str, statements: str, steps: int) -> Program:
    function = f"@differentiable\nfun f(x: float, count: int): float {{\nlet y = x;\n{statements}\nreturn y;\n}}"
    body = "let pair = GpuDiffPair(x); GpuDiff.backward(f, ref pair, count, 1.0f); y = pair.derivative();"
    return around(f"{helpers}\n{function}", body, value_and_slope(steps)[1])


def helper(k: int) -> str:
    return f"@differentiable\nfun f{k}(x: float, y: float): float {{ {step(k)} return y; }}"


def call(k: int) -> str:
    return f"y = f{k}(x, y);"


def branch(k: int) -> str:
    return f"if x < {k + 1}.0f {{ {step(k)} }} else {{ y = y * x; }}"


def loop(k: int) -> str:
    return f"for (let _ in 0..count) {{ {step(k)} }}"


def nest(depth: int) -> str:
    return lines(lambda k: f"for (let _ in 0..count) {{ {step(k)}", depth) + "}" * depth


def in_shader(statements: str, steps: int, helpers: str = "") -> Program:
    return around(helpers, statements, value_and_slope(steps)[0])


def on_host(statements: str, steps: int, helpers: str = "") -> Program:
    start = f"let count = System.args.length + 1; let x = {X}f * count; let y = x; let cells = [y, y];"
    source = f"import system.gpu;\n{helpers}\nfun main(): void {{\n{start}\n{statements}\nSystem.println(y + 0 * cells[0]);\n}}\n"
    return Program(source, value_and_slope(steps)[0])


def over_array(k: int) -> str:
    return f"for (let i in 0..count) {{ {step(k)} cells[i] = y; }}"


# Each shape, with the usual size of such a program.
SHAPES: dict[str, tuple[Callable[[int], Program], int]] = {
    "many functions": (lambda n: in_shader(lines(call, n), n, lines(helper, n)), 200),
    "one long function": (lambda n: in_shader(lines(step, n), n), 400),
    "many branches": (lambda n: in_shader(lines(branch, n), n), 200),
    "many loops": (lambda n: in_shader(lines(loop, n), n), 100),
    "deep loops": (lambda n: in_shader(nest(n), n), 5),
    "differentiated functions": (lambda n: differentiated(lines(helper, n), lines(call, n), n), 200),
    "differentiated statements": (lambda n: differentiated("", lines(step, n), n), 400),
    "differentiated branches": (lambda n: differentiated("", lines(branch, n), n), 100),
    "differentiated loops": (lambda n: differentiated("", lines(loop, n), n), 10),
    "differentiated deep loops": (lambda n: differentiated("", nest(n), n), 1),
    "host functions": (lambda n: on_host(lines(call, n), n, lines(helper, n)), 200),
    "host loops": (lambda n: on_host(lines(over_array, n), n), 100),
}
