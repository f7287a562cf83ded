"""The examples, at tiny sizes, and training on two processes."""

import os
import pathlib
import re
import runpy
import socket
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

EXAMPLES = pathlib.Path(__file__).resolve().parents[2] / "examples"

# Runs a script, and saves the gradients that its optimizer first sees, under the rank's number.
SPY = """
import os, runpy, sys, torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

def save(optimizer, *_):
    if not os.path.exists(path):
        torch.save([it.grad for it in optimizer.param_groups[0]["params"]], path)

path = os.path.join(os.path.dirname(sys.argv.pop(0)), os.environ["RANK"])
register_optimizer_step_pre_hook(save)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def figures(text: str) -> list[float]:
    return [float(word) for word in re.findall(r"\d+\.\d+", text)]


def run(name: str, *arguments: int) -> None:
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_a_material_is_recovered(capsys: pytest.CaptureFixture[str]) -> None:
    run("material.py", 300, 6)
    assert max(figures(capsys.readouterr().out)[-2:]) < 0.01


def test_a_controller_learns_to_steer_smoke(capsys: pytest.CaptureFixture[str]) -> None:
    run("smoke_control.py", 25, 15)
    untrained, *_, trained = figures(capsys.readouterr().out)
    assert trained < untrained / 4


def test_two_processes_get_the_gradients_of_one_and_train(tmp_path: pathlib.Path) -> None:
    spy, script = tmp_path / "spy.py", str(EXAMPLES / "distributed.py")
    spy.write_text(SPY)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, str(spy), script, "60"]
    first, last = figures(subprocess.check_output(command, env=environment, text=True, timeout=300))
    assert last < first / 50

    # The first step again, whole, in PyTorch's own operations.
    example = runpy.run_path(script)
    torch.manual_seed(1)
    field, points = example["Field"]().double(), (2 * torch.rand(example["BATCH"], 2) - 1).double()
    loss = example["loss_of"](lambda x: field.last((field.frequency * field.first(x)).sin())[:, 0], points)
    expected = [it.float() for it in torch.autograd.grad(loss, list(field.parameters()))]
    for rank in range(2):
        assert_close(torch.load(tmp_path / str(rank)), expected, rtol=1e-4, atol=1e-5)
