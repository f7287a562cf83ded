"""Trains a model with Dream in it on several processes, each with its own GPU if there are any.

torchrun --nproc-per-node 2 examples/distributed.py [STEPS]
"""

import os
import sys

import dreamc
import torch
from torch import Tensor, distributed, nn

BATCH = 1024

kernels = dreamc.compile("""
import system.gpu;

/// A small network of sines.
@differentiable
public fun field(
    @coop_shape(2, 32) first: GpuMlpWeights<float>,
    @coop_shape(32, 1) last: GpuMlpWeights<float>,
    frequency: float,
    @coop_shape(2) point: GpuCoopVec<float>
): float {
    let hidden = first.apply(point);
    for (let k in 0..32) {
        hidden[k] = GpuMath.sin(frequency * hidden[k]);
    }
    return last.apply(hidden)[0];
}
""")


class Field(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(2, 32), nn.Linear(32, 1)
        self.frequency = nn.Parameter(torch.tensor(4.0))

    def forward(self, points: Tensor) -> Tensor:
        return kernels.field(self.first, self.last, self.frequency, points)


def loss_of(model: nn.Module, points: Tensor) -> Tensor:
    heights = (3 * points[:, 0]).sin() * (2 * points[:, 1]).cos()
    return (model(points) - heights).square().mean()


def main(steps: int) -> None:
    local_rank = int(os.environ["LOCAL_RANK"])
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", local_rank) if has_gpus else torch.device("cpu")
    if has_gpus:
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if has_gpus else "gloo")
    rank, count = distributed.get_rank(), distributed.get_world_size()

    # Every process draws the same points, and takes its share of them.
    torch.manual_seed(1)
    model = nn.parallel.DistributedDataParallel(Field().to(device))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(steps):
        points = 2 * torch.rand(BATCH, 2) - 1
        optimizer.zero_grad()
        loss = loss_of(model, points[rank::count].to(device))
        loss.backward()
        optimizer.step()
        if rank == 0 and (step % 100 == 0 or step == steps - 1):
            print(f"step {step}: loss {loss.item():.5f}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    if "LOCAL_RANK" not in os.environ:
        sys.exit(__doc__)
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
