"""Runs a workload's shaders in dreamc, under a `main` that is written for its cases."""
import json
import pathlib
from collections.abc import Mapping

from .model import (
    BENCHES,
    Argument,
    Case,
    Gradients,
    Input,
    Layer,
    Measurement,
    Output,
    Program,
    scalar,
)
from .runner import Job, Runner

# On the file's first line, so that its messages keep their line numbers.
IMPORTS = "import transfer; "

MAIN = """
async fun main(): Result<Unit, GpuError> {{
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    System.println($"about dreamc, {device}: {{device.name}}, {{device.driver}}");
{prepare}
    System.println("ready");
    while true {{
        let words = System.read_line().split(" ");
        if words.length < 2 {{
            return Result.Ok(Unit());
        }}
        let (job, milliseconds) = (int.parse(words[0]).unwrap(), int.parse(words[1]).unwrap());
        let (watch, laps) = (Stopwatch(), Laps());
        for (let round = 0; round < {least_rounds} || watch.elapsed_ms < milliseconds; round++) {{
{dispatch}
            laps.mark(watch);
        }}
        System.println($"time {{laps.median_ms()}}");
    }}
}}
"""


def numbers(buffer: Input | Output) -> str:
    return buffer.name if scalar(buffer.element) == buffer.element else f"{buffer.name}.as_floats()"


def declaration(it: Input | Output | Layer | Gradients) -> str:
    if isinstance(it, Layer):
        return f'let {it.name} = load_layer(device, "../{it.weights.name}", "../{it.biases.name}").await?;'
    if isinstance(it, Gradients):
        return "let {} = device.mlp_gradients({}, {})?;".format(it.name, *it.layer.shape)
    length = it.rows * it.width if scalar(it.element) == it.element else it.rows
    contents = f' fill({numbers(it)}, "../{it.name}").await?;' if isinstance(it, Input) else ""
    return f"let {it.name} = device.buffer_alloc<{it.element}>({length})?;{contents}"


def expression(argument: Argument) -> str:
    return str(argument) if isinstance(argument, int | float) else argument.name


def dispatch(case: Case) -> str:
    arguments = ", ".join(map(expression, case.arguments))
    if not case.threads:
        return f"{case.shader}(device, {arguments}).await?; device.wait().await?;"
    grid = f"GpuDispatch.threads_{len(case.threads)}d({', '.join(map(str, case.threads))})"
    return f"GpuShaders.{case.shader}.dispatch(device, {grid}, {arguments}).await?;"


def edited(program: Program) -> str:
    text = (BENCHES / program.source).read_text()
    for old, new in program.edits.items():
        assert text.count(old) == 1, f"{program.source} must say `{old}` once"
        text = text.replace(old, new)
    return text


def source(program: Program, device: str) -> str:
    buffers = {it.name: it for case in program.cases for it in case.arguments if not isinstance(it, int | float)}
    prepare = list(map(declaration, buffers.values()))
    for job, case in enumerate(program.cases):
        prepare += [f"let watch{job} = Stopwatch();", dispatch(case), f'System.println($"first {job} {{watch{job}.elapsed_ms}}");']
        for number, output in enumerate(case.outputs()):
            starts, length = output.windows()
            offsets = [start * output.width for start in starts]
            prepare.append(f'save({numbers(output)}, "{job}.{number}", {offsets}, {length * output.width}).await?;')
    main = MAIN.format(
        device=device,
        least_rounds=1 if program.cases[0].by_wall_clock else 3,
        prepare="\n".join(f"    {line}" for line in prepare),
        dispatch="\n".join(f"            if job == {job} {{ {dispatch(case)} }}" for job, case in enumerate(program.cases)),
    )
    return IMPORTS + edited(program).replace("fun main(", "fun own_main(") + main


class DreamRunner(Runner):
    def __init__(
        self, dreamc: pathlib.Path, device: str, program: Program, folder: pathlib.Path, environment: Mapping[str, str] | None = None
    ) -> None:
        (folder / "main.dream").write_text(source(program, device))
        (folder / "transfer.dream").write_text((BENCHES / "harness" / "transfer.dream").read_text())
        jobs = [Job(case, Measurement(case.name, f"dreamc, {device}", device), case.tolerance) for case in program.cases]
        profile = [] if program.cases[0].by_wall_clock else ["--profile", "times.json"]
        super().__init__([dreamc, "run", "--device", device, *profile, "main.dream"], folder, jobs, environment)

    def finish(self) -> None:
        super().finish()
        for job in self.jobs:
            if job.alive and not job.case.by_wall_clock:
                shaders = json.loads((self.folder / "times.json").read_text())["shaders"]
                only = job.case.shader if job.case.threads else job.case.timed_shader
                used = [shaders[only]] if only else list(shaders.values())
                rounds = min(shader["dispatches"] for shader in used)
                job.measurement.ms = sum(shader["median_ms"] * shader["dispatches"] / rounds for shader in used)
