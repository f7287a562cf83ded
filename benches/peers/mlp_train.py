"""The median device time in ms of PyTorch on mlp.dream's `train`. It needs a CUDA device."""
import itertools

import torch
from triton.testing import do_bench

torch.set_default_device("cuda")
sizes = (32, 64, 64, 64, 16)
layers = [layer for pair in itertools.pairwise(sizes) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())]
network = torch.nn.Sequential(*layers[:-1]).half()
batch, wanted = (torch.rand(1 << 20, size).half() for size in (sizes[0], sizes[-1]))
print(do_bench(lambda: ((network(batch) - wanted) ** 2).sum().backward(), return_mode="median"))
