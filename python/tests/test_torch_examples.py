"""The examples, at tiny sizes, and training on two processes."""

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

# Takes the example, a folder and a rank, and saves the gradients for its half of a batch.
WORKER = """
import runpy, sys, torch

example = runpy.run_path(sys.argv[1])
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}/store", rank=int(sys.argv[3]), world_size=2)
torch.manual_seed(1)
model = torch.nn.parallel.DistributedDataParallel(example["Field"]())
example["loss_of"](model, torch.rand(64, 2)[int(sys.argv[3]) :: 2]).backward()
torch.save([it.grad for it in model.parameters()], f"{sys.argv[2]}/{sys.argv[3]}.pt")
torch.distributed.destroy_process_group()
"""


def figures(text: str) -> list[float]:
    return [float(word) for word in re.findall(r"\d+\.\d+", text)]


@pytest.fixture
def on_loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", next(name for _, name in socket.if_nameindex() if name.startswith("lo")))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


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


@pytest.mark.usefixtures("on_loopback")
def test_training_under_torchrun() -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, str(EXAMPLES / "distributed.py"), "60"]
    first, last = figures(subprocess.check_output(command, text=True, timeout=300))
    assert last < first / 50


@pytest.mark.usefixtures("on_loopback")
def test_two_processes_get_the_gradients_of_one(tmp_path: pathlib.Path) -> None:
    path = EXAMPLES / "distributed.py"
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, path, tmp_path, str(rank)]) for rank in range(2)]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()

    example = runpy.run_path(str(path))
    torch.manual_seed(1)
    field, points = example["Field"]().double(), torch.rand(64, 2).double()
    loss = example["loss_of"](lambda x: field.last((field.frequency * field.first(x)).sin())[:, 0], points)
    expected = [it.float() for it in torch.autograd.grad(loss, list(field.parameters()))]
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), expected, rtol=1e-4, atol=1e-5)
