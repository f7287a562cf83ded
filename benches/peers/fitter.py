"""The twin of ../runtime/fitter.dream, in PyTorch."""
import statistics
import sys
import time

import torch

if not torch.cuda.is_available():
    print("skip PyTorch finds no CUDA device")
    sys.exit()
x = torch.arange(256, device="cuda") / 256
y = 3 * x
weight, times = 0.0, []
for _ in range(50):
    began = time.perf_counter()
    w = torch.tensor(weight, device="cuda", requires_grad=True)
    ((w * x - y) ** 2).sum().backward()
    weight -= 0.001 * w.grad.item()
    times.append(time.perf_counter() - began)
print(f"weight {weight}, {1e3 * statistics.median(times)} ms a step")
