"""How long a build takes beside Slang, and how that grows with the program."""

import importlib.util
import pathlib
import re
import sys
import tempfile
from collections.abc import Iterator

from .programs import SHAPES
from .rows import HERE, Path, Row, Run, WrongResult, best_of, check, run

SPIRV_MAGIC = (0x07230203).to_bytes(4, "little")


def check_spirv(path: pathlib.Path) -> None:
    if not path.exists() or not path.read_bytes().startswith(SPIRV_MAGIC):
        raise WrongResult(f"{path.name} is not SPIR-V")


def build(dreamc: Path, source: Path, shader: str, rounds: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        best = best_of(rounds, [dreamc, "build", source, "--target", "spirv", "-o", folder])
        check_spirv(pathlib.Path(folder, f"{shader}.spv"))
    return best


def slang_compile_ms() -> float:
    """Without Slang's start-up."""
    peers = HERE.parent / "peers"
    with tempfile.TemporaryDirectory() as folder:
        output = pathlib.Path(folder, "fit.spv")
        printed = run([sys.executable, peers / "slangc.py", peers / "fit.slang", "plain", output]).output
        check_spirv(output)
    return float(re.findall(r"compile (\d+) ms", printed)[0])


def compile_time(dreamc: Path) -> Iterator[Row]:
    ours = build(dreamc, HERE.parent / "fit.dream", "fit", 10)
    row = Row(
        "build fit.dream, whole process", ours.ms, "Slang's compile alone", None, 0.15, "slangpy is not installed"
    )
    if importlib.util.find_spec("slangpy") is not None:
        row = row._replace(peer_ms=min(slang_compile_ms() for _ in range(3)), note="")
    yield row


def program_growth(dreamc: Path) -> Iterator[Row]:
    """Whole processes: a build to SPIR-V, and a run on the CPU device, which checks the program's result."""
    for shape, (generate, usual) in SHAPES.items():
        runs: dict[str, list[Run]] = {"build": [], "run": []}
        for program in (generate(usual), generate(10 * usual)):
            with tempfile.TemporaryDirectory() as folder:
                source = pathlib.Path(folder, "main.dream")
                source.write_text(program.source)
                if "@compute" in program.source:
                    runs["build"].append(build(dreamc, source, "work", 2))
                runs["run"].append(best_of(2, [dreamc, "run", "--device", "cpu", source]))
            check(shape, float(runs["run"][-1].output), program.expected, 1e-4)
        for command, (small, large) in ((command, pair) for command, pair in runs.items() if pair):
            memory = f"{small.peak_mib:.0f} MiB to {large.peak_mib:.0f} MiB"
            yield Row(f"{command}: {shape}, {10 * usual}", large.ms, f"the same with {usual}", small.ms, 15, memory)
