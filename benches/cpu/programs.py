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


def guarded(k: int) -> str:
    return f"if count > {-(k % 7)} {{ {step(k)} }}"


def constant_table(size: int) -> Program:
    """A million reads, whatever its size."""
    table = f"const TABLE: [float; {size}] = [{', '.join(f'{k % 2}.0' for k in range(size))}];"
    return around(table, f"y = 0; for (let k in 0..1000000) {{ y += TABLE[(k * count) % {size}]; }}", 500_000)


def printing(declarations: str, statements: str, expected: float) -> Program:
    """`statements` define `y`, on the host."""
    return Program(f"{declarations}\nfun main(): void {{\n{statements}\nSystem.println(y);\n}}\n", expected)


def literal_of_structs(size: int) -> Program:
    points = ",\n".join(f"Point({k}.5, {k})" for k in range(size))
    statements = f"let points = [{points}]; let y = points[points.length - 1].x;"
    return printing("struct Point(x: float, id: int);", statements, size - 0.5)


def field_of_struct(size: int) -> Program:
    """A million reads, whatever its size."""
    statements = """let list = Array.alloc<Big>(2); list[1].cells[1] = 1; let y = 0.0;
for (let k in 0..1000000) { let big = list[k % 2]; y += big.cells[k % 2]; }"""
    return printing(f"struct Big(cells: [float; {size}]);", statements, 500_000)


def joined_strings(count: int) -> Program:
    return printing("", f'let text = ""; for (let _ in 0..{count}) {{ text += "abc"; }} let y = text.length;', 3 * count)


def printed_array(size: int) -> Program:
    return printing("", f'let cells: [float; {size}] = [1.5; {size}]; let y = ("" + cells).length;', 5 * size)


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
    "differentiated guards": (lambda n: differentiated("", lines(guarded, n), n), 400),
    "differentiated loops": (lambda n: differentiated("", lines(loop, n), n), 10),
    "differentiated deep loops": (lambda n: differentiated("", nest(n), n), 1),
    "host functions": (lambda n: on_host(lines(call, n), n, lines(helper, n)), 200),
    "host loops": (lambda n: on_host(lines(over_array, n), n), 100),
    "a constant table": (constant_table, 200),
    "a literal of structs": (literal_of_structs, 2000),
    "a field of a large struct": (field_of_struct, 1000),
    "strings joined in a loop": (joined_strings, 20000),
    "the text of an array": (printed_array, 10000),
}
