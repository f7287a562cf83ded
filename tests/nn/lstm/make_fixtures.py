#!/usr/bin/env python3
"""Writes the LSTM fixtures: `make_fixtures.py onnxruntime > onnxruntime.txt`, and the same for `pytorch`.

A case is a line `case STEPS BATCH INPUTS HIDDEN DIRECTION`, then a line for each tensor: its name and its
values. Names and shapes are ONNX's, and `d_NAME` is a gradient. Both fixtures have the same inputs.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

Tensors = dict[str, Any]
DIRECTIONS = ["forward", "reverse", "bidirectional"]
OUTPUTS = ["y", "yh", "yc"]


class Case(NamedTuple):
    steps: int
    batch: int
    inputs: int
    hidden: int
    direction: str
    optional: str
    lengths: list[int] | None = None


CASES = [
    Case(3, 2, 2, 3, "forward", ""),
    Case(4, 1, 1, 2, "reverse", "b initial_h"),
    Case(4, 3, 5, 2, "bidirectional", "b initial_h initial_c", [2, 4, 1]),
    Case(3, 2, 2, 5, "forward", "p initial_c", [3, 2]),
    Case(3, 2, 3, 2, "reverse", "b p initial_h initial_c", [1, 3]),
    Case(4, 3, 2, 3, "bidirectional", "b p initial_h initial_c", [3, 0, 4]),
]


def inputs_of(case: Case) -> tuple[Tensors, Tensors]:
    """The inputs, and a gradient for each output."""
    random = np.random.RandomState(CASES.index(case))
    directions = 2 if case.direction == "bidirectional" else 1
    state = (directions, case.batch, case.hidden)
    shapes = {
        "x": (case.steps, case.batch, case.inputs),
        "w": (directions, 4 * case.hidden, case.inputs),
        "r": (directions, 4 * case.hidden, case.hidden),
        "b": (directions, 8 * case.hidden),
        "p": (directions, 3 * case.hidden),
        "initial_h": state,
        "initial_c": state,
        "d_y": (case.steps, *state),
        "d_yh": state,
        "d_yc": state,
    }
    drawn = {name: random.randint(-99, 100, shape) / 100 for name, shape in shapes.items()}
    given = {name: drawn[name] for name in ["x", "w", "r", *case.optional.split()]}
    return given, {f"d_{name}": drawn[f"d_{name}"] for name in OUTPUTS}


def by_onnxruntime(case: Case) -> Tensors:
    import onnxruntime
    from onnx import TensorProto, helper

    given, _ = inputs_of(case)
    feeds = {name: values.astype(np.float32) for name, values in given.items()}
    if case.lengths:
        feeds["lengths"] = np.array(case.lengths, np.int32)
    order = ["x", "w", "r", "b", "lengths", "initial_h", "initial_c", "p"]
    names = [name if name in feeds else "" for name in order]
    node = helper.make_node("LSTM", names, OUTPUTS, hidden_size=case.hidden, direction=case.direction)
    graph = helper.make_graph(
        [node],
        "lstm",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in feeds.items()
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in OUTPUTS],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return given | dict(zip(OUTPUTS, session.run(OUTPUTS, feeds), strict=True))


def by_torch_module(case: Case, given: Tensors) -> list[Any]:
    """`torch.nn.LSTM`, which has no peepholes, no reverse direction by itself, and no empty sequences."""
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    def reordered(gates: Any) -> Any:
        i, o, f, c = gates.chunk(4)
        return torch.cat([i, f, c, o])

    directions = len(given["w"])
    module = torch.nn.LSTM(case.inputs, case.hidden, bias="b" in given, bidirectional=directions == 2)
    weights: Tensors = {}
    for direction, suffix in enumerate(["l0", "l0_reverse"][:directions]):
        parts = {"weight_ih": given["w"][direction], "weight_hh": given["r"][direction]}
        if "b" in given:
            parts["bias_ih"], parts["bias_hh"] = given["b"][direction].chunk(2)
        weights |= {f"{name}_{suffix}": reordered(part) for name, part in parts.items()}
    zeros = torch.zeros(directions, case.batch, case.hidden, dtype=torch.float64)
    initial = (given.get("initial_h", zeros), given.get("initial_c", zeros))
    packed = pack_padded_sequence(given["x"], case.lengths or [case.steps] * case.batch, enforce_sorted=False)
    outputs, (yh, yc) = torch.func.functional_call(module.double(), weights, (packed, initial))
    y, _ = pad_packed_sequence(outputs, total_length=case.steps)
    return [y.view(case.steps, case.batch, directions, case.hidden).transpose(1, 2), yh, yc]


def by_torch_equations(case: Case, given: Tensors) -> list[Any]:
    """The equations of ONNX's specification, for the cases that `torch.nn.LSTM` cannot take."""
    import torch

    directions = len(given["w"])
    y = torch.zeros(case.steps, directions, case.batch, case.hidden, dtype=torch.float64)
    zeros, yh, yc = (torch.zeros_like(y[0]) for _ in range(3))
    for d in range(directions):
        bias = given["b"][d].view(2, -1).sum(0) if "b" in given else 0
        pi, po, pf = given["p"][d].chunk(3) if "p" in given else (0, 0, 0)
        for row, length in enumerate(case.lengths or [case.steps] * case.batch):
            h, c = given.get("initial_h", zeros)[d, row], given.get("initial_c", zeros)[d, row]
            for t in reversed(range(length)) if d == 1 or case.direction == "reverse" else range(length):
                i, o, f, g = (given["w"][d] @ given["x"][t, row] + given["r"][d] @ h + bias).chunk(4)
                c = torch.sigmoid(f + pf * c) * c + torch.sigmoid(i + pi * c) * torch.tanh(g)
                h = torch.sigmoid(o + po * c) * torch.tanh(c)
                y[t, d, row], yh[d, row], yc[d, row] = h, h, c
    return [y, yh, yc]


def by_pytorch(case: Case) -> Tensors:
    import torch

    given, seeds = inputs_of(case)
    leaves = {name: torch.tensor(values, requires_grad=True) for name, values in given.items()}
    fits_module = "p" not in given and case.direction != "reverse"
    outputs = (by_torch_module if fits_module else by_torch_equations)(case, leaves)
    torch.autograd.backward(outputs, [torch.tensor(seed) for seed in seeds.values()])
    values = {name: output.detach().numpy() for name, output in zip(OUTPUTS, outputs, strict=True)}
    return given | values | seeds | {f"d_{name}": leaf.grad.numpy() for name, leaf in leaves.items()}


def main() -> None:
    source = sys.argv[1]
    compute = {"onnxruntime": by_onnxruntime, "pytorch": by_pytorch}[source]
    package = __import__("torch" if source == "pytorch" else source)
    print(f"# Written by make_fixtures.py with {source} {package.__version__}")
    for case in CASES:
        print("case", *case[:4], DIRECTIONS.index(case.direction))
        if case.lengths:
            print("lengths", *case.lengths)
        for name, values in compute(case).items():
            print(name, *(f"{value:.7g}" for value in values.flatten()))


if __name__ == "__main__":
    main()
