"""Runs the peers that are written for PyTorch, JAX and CuPy, under `peers/serve.py`."""
import importlib.util
import json
import pathlib
import sys
from collections.abc import Sequence

from .model import BENCHES, Case, Framework, Measurement, scalar
from .runner import Job, Runner


def lack(library: str) -> str:
    """Why a library's peers cannot run, if they cannot."""
    return "" if importlib.util.find_spec(library) else f"{library} is not installed"


def describe(case: Case, peer: Framework) -> dict[str, object]:
    return {
        "function": peer.function,
        "compiled": peer.compiled,
        "options": peer.options,
        "inputs": [[f"../{it.name}", scalar(it.element), it.rows, it.width] for it in case.inputs()],
        "values": [it for it in case.arguments if isinstance(it, int | float)],
        "outputs": [[it.rows, *it.windows()] for it in case.outputs()],
    }


def server(peers: Sequence[tuple[Case, Framework]], folder: pathlib.Path) -> list[object]:
    """The command that serves these peers in `folder`."""
    (folder / "jobs.json").write_text(json.dumps([describe(case, peer) for case, peer in peers]))
    return [sys.executable, BENCHES / "peers" / "serve.py", f"with_{peers[0][1].library}"]


def framework_runner(peers: Sequence[tuple[Case, Framework]], folder: pathlib.Path) -> Runner:
    jobs = [Job(case, Measurement(case.name, peer.label), case.tolerance) for case, peer in peers]
    return Runner(server(peers, folder), folder, jobs)
