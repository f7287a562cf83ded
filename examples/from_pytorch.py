"""PyTorch's side of from_pytorch.dream.

python from_pytorch.py        trains the network, and writes data/spirals.safetensors and data/spirals.csv
python from_pytorch.py FILE   loads a network that Dream saved, and compares it with those
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

DATA = Path(__file__).parent / "data"


def network() -> nn.Sequential:
    return nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3))


def spirals(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    arms = torch.arange(count) % 3
    radii = 0.05 + 0.85 * torch.rand(count)
    angles = 7 * radii + arms * 2 * torch.pi / 3 + 0.3 * torch.randn(count)
    return torch.stack([radii * angles.cos(), radii * angles.sin()], dim=1), arms


def train() -> None:
    torch.manual_seed(1)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-4)
    for _ in range(1500):
        points, arms = spirals(256)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(points), arms).backward()
        optimizer.step()
    DATA.mkdir(exist_ok=True)
    save_file(model.state_dict(), DATA / "spirals.safetensors", metadata={"torch": str(torch.__version__)})

    points, arms = spirals(150)
    points = points.round(decimals=3)
    chances = model(points).softmax(dim=1).detach()
    table = torch.cat([points, arms[:, None], chances], dim=1).numpy()
    np.savetxt(DATA / "spirals.csv", table, fmt="%.6g", delimiter=",", header="x,y,arm,p0,p1,p2", comments="")
    print(f"loss {nn.functional.cross_entropy(model(points), arms).item():.6f}")


def compare(path: str) -> None:
    model = network()
    model.load_state_dict(load_file(path))
    table = torch.from_numpy(np.loadtxt(DATA / "spirals.csv", np.float32, delimiter=",", skiprows=1))
    chances = model(table[:, :2]).softmax(dim=1)
    torch.testing.assert_close(chances, table[:, 3:], rtol=0, atol=1e-5)
    print(f"{path} gives the same results in PyTorch")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compare(sys.argv[1])
    else:
        train()
