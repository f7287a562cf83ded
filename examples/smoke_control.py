"""Trains a network to blow a puff of smoke to wherever it is asked. The fluid solver of smoke.dream is its last layer.

python examples/smoke_control.py [ROUNDS [SIDE]]
"""

import pathlib
import sys

import dreamc
import torch
from torch import Tensor, nn

fluid = dreamc.load(pathlib.Path(__file__).with_name("smoke.dream"))
device = "cuda" if torch.cuda.is_available() else "cpu"
rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 100
side = int(sys.argv[2]) if len(sys.argv) > 2 else 64 if device == "cuda" else 24
points = torch.stack(torch.meshgrid([torch.linspace(-1, 1, side, device=device)] * 2, indexing="xy"), dim=-1)


def puff(centre: Tensor) -> Tensor:
    return torch.exp(-8 * (points - centre).square().sum(-1))


class Smoke(nn.Module):
    """From gusts to the smoke that each leaves of a puff in the middle. To PyTorch, a whole run is one operation."""

    def forward(self, gusts: Tensor) -> Tensor:
        start = puff(gusts.new_zeros(2))[..., None].expand(side, side, 3)
        return torch.stack([fluid.blow(gust, start.contiguous(), side, side // 3).mean(-1) for gust in gusts])


class Controller(nn.Module):
    """From goals to gusts, which are smooth since they are drawn on a coarse grid."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2 * 4 * 4), nn.Unflatten(1, (2, 4, 4)))

    def forward(self, goals: Tensor) -> Tensor:
        return nn.functional.interpolate(self.layers(goals), side, mode="bilinear").movedim(1, -1)


def miss(model: nn.Module, goals: Tensor) -> Tensor:
    wanted = puff(goals[:, None, None])
    return (model(goals) - wanted).square().sum() / wanted.square().sum()


torch.manual_seed(1)
model = nn.Sequential(Controller(), Smoke()).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
unseen = torch.tensor([[0.4, 0.0], [-0.3, 0.3], [0.0, -0.4]], device=device)
print(f"untrained, it misses by {miss(model, unseen).item():.3f}")
for done in range(rounds):
    optimizer.zero_grad()
    loss = miss(model, torch.rand(4, 2, device=device) - 0.5)
    loss.backward()
    optimizer.step()
    if done % 20 == 0:
        print(f"round {done}: loss {loss.item():.3f}")
print(f"trained, it misses by {miss(model, unseen).item():.3f}")
