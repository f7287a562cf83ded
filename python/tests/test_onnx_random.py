"""Seeded random graphs, which mix views, reductions and products in ways that test fusion and its index arithmetic.

Each is run at several sizes beside a twin in PyTorch's float64. `DREAM_ONNX_GRAPHS` sets how many there are.
"""

import math
import os
import pathlib
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
import pytest
import sympy
import torch
from onnx import TensorProto, helper
from onnx_support import DEVICES, assert_close, assert_like_twin, load

GRAPHS = int(os.environ.get("DREAM_ONNX_GRAPHS", "5"))
BATCH, STEPS = sympy.symbols("batch steps", positive=True, integer=True)
# Most of these find the plan of an earlier one.
SIZES = [{BATCH: batch, STEPS: steps} for batch, steps in [(3, 5), (3, 6), (1, 1), (2, 37), (4, 33), (2, 2), (1, 5)]]
MOST_CELLS = 200_000


class Value(NamedTuple):
    name: str
    shape: tuple[Any, ...]


class Graph:
    def __init__(self, seed: int) -> None:
        self.random, self.nodes, self.weights = random.Random(seed), list[Any](), dict[str, Any]()
        # For each value, its name, those of its operands, and what makes it of their twins.
        self.steps: list[tuple[str, list[str], Callable[..., Any]]] = []
        self.values = [Value("x", (BATCH, STEPS, sympy.Integer(self.random.choice([4, 6, 12, 70]))))]

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array: Any) -> str:
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(array)
        return name

    def weight(self, shape: Sequence[Any], scale: float = 1) -> Value:
        numbers = np.random.default_rng(len(self.weights)).uniform(-scale, scale, [int(it) for it in shape])
        return Value(self.constant(numbers.astype(np.float32)), tuple(shape))

    def size(self, size: Any) -> str:
        """As an exporter computes it, from the input's shape."""
        if size.is_Integer:
            return self.constant([int(size)])
        if size.is_Symbol:
            return self.node("Gather", self.node("Shape", "x"), self.constant([int(size == STEPS)]))
        first, *rest = [size.base] * size.exp if size.is_Pow else size.args
        return self.node(
            "Add" if size.is_Add else "Mul",
            self.size(first),
            self.size((sympy.Add if size.is_Add else sympy.Mul)(*rest)),
        )

    def sizes(self, shape: Sequence[Any]) -> str:
        return self.node("Concat", *(self.size(sympy.sympify(it)) for it in shape), axis=0)

    def add(self, name: str, shape: Sequence[Any], operands: Sequence[Value], twin: Callable[..., Any]) -> Value:
        self.steps.append((name, [it.name for it in operands], twin))
        return Value(name, tuple(map(sympy.sympify, shape)))

    def axis(self, x: Value, is_fixed: bool = False) -> int:
        return self.random.choice([k for k, size in enumerate(x.shape) if size.is_Integer or not is_fixed])

    def unary(self, x: Value) -> Value:
        operator = self.random.choice(["Tanh", "Sigmoid", "Erf", "Neg", "Sin"])
        return self.add(self.node(operator, x.name), x.shape, [x], getattr(torch, operator.lower()))

    def binary(self, x: Value) -> Value:
        fits = [
            it
            for it in self.values
            if len(it.shape) <= len(x.shape) and all(a in (1, b) for a, b in zip(it.shape[::-1], x.shape[::-1]))
        ]
        other = (
            self.random.choice(fits)
            if self.random.random() < 0.7
            else self.weight([it if it.is_Integer else 1 for it in x.shape])
        )
        operator = self.random.choice(["Add", "Sub", "Mul"])
        return self.add(self.node(operator, x.name, other.name), x.shape, [x, other], getattr(torch, operator.lower()))

    def transpose(self, x: Value) -> Value:
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.add(
            self.node("Transpose", x.name, perm=order), [x.shape[k] for k in order], [x], lambda it: it.permute(order)
        )

    def reshape(self, x: Value) -> Value:
        factors = [
            it
            for size in x.shape
            for it in (sympy.factorint(size, multiple=True) if size.is_Integer else sympy.Mul.make_args(size))
        ]
        if self.random.random() < 0.3:
            self.random.shuffle(factors)
        cuts = sorted(self.random.choices(range(len(factors) + 1), k=self.random.randint(1, 3)))
        shape = [sympy.Mul(*factors[start:end]) for start, end in zip([0, *cuts], [*cuts, len(factors)])]
        written = [-1 if k == self.random.randrange(5) else size for k, size in enumerate(shape)]
        written = written if written.count(-1) < 2 else shape
        twin = lambda it, _x: it.reshape([int(size.subs({BATCH: len(_x), STEPS: _x.shape[1]})) for size in shape])
        return self.add(self.node("Reshape", x.name, self.sizes(written)), shape, [x, self.values[0]], twin)

    def resized(self, x: Value, axis: int, size: Any) -> list[Any]:
        return [*x.shape[:axis], size, *x.shape[axis + 1 :]]

    def slice(self, x: Value) -> Value:
        axis = self.axis(x)
        if not x.shape[axis].is_Integer:
            name = self.node("Slice", x.name, *map(self.constant, [[-1], [-(2**63)], [axis], [-1]]))
            return self.add(name, x.shape, [x], lambda it: it.flip(axis))
        start, step = self.random.randrange(x.shape[axis]), self.random.randint(1, 2)
        kept = range(start, self.random.randint(start + 1, x.shape[axis]), step)
        name = self.node("Slice", x.name, *map(self.constant, [[start], [kept.stop], [axis], [step]]))
        return self.add(
            name, self.resized(x, axis, len(kept)), [x], lambda it: it.index_select(axis, torch.tensor(kept))
        )

    def pad(self, x: Value) -> Value:
        axis, pads, mode = (
            self.axis(x),
            [self.random.randint(0, 2), self.random.randint(0, 3)],
            self.random.choice(["constant", "edge", "wrap"]),
        )

        def twin(it: Any) -> Any:
            places = torch.from_numpy(np.pad(np.arange(it.shape[axis]) + 1, pads, cast(Any, mode)))
            return torch.cat([torch.full_like(it.narrow(axis, 0, 1), 0.5), it], axis).index_select(axis, places)

        name = self.node("Pad", x.name, *map(self.constant, [pads, np.float32(0.5), [axis]]), mode=mode)
        return self.add(name, self.resized(x, axis, x.shape[axis] + sum(pads)), [x], twin)

    def concat(self, x: Value) -> Value:
        axis = self.axis(x)
        fits = [
            it
            for it in self.values
            if len(it.shape) == len(x.shape) and self.resized(it, axis, 0) == self.resized(x, axis, 0)
        ]
        parts = [x, *self.random.choices(fits, k=self.random.choice([1, 1, 2, 4]))]
        shape = self.resized(x, axis, sum(it.shape[axis] for it in parts))
        return self.add(
            self.node("Concat", *(it.name for it in parts), axis=axis), shape, parts, lambda *its: torch.cat(its, axis)
        )

    def gather(self, x: Value) -> Value:
        axis = self.axis(x, is_fixed=True)
        indices = self.random.choices(range(-x.shape[axis], x.shape[axis]), k=3)
        twin = lambda it: it.index_select(axis, torch.tensor(indices) % it.shape[axis])
        return self.add(
            self.node("Gather", x.name, self.constant(indices), axis=axis), self.resized(x, axis, 3), [x], twin
        )

    def mean(self, x: Value) -> Value:
        axes = sorted({self.axis(x), len(x.shape) - 1 if self.random.random() < 0.5 else self.axis(x)})
        shape = [1 if k in axes else size for k, size in enumerate(x.shape)]
        reduced = self.add(
            self.node("ReduceMean", x.name, self.constant(axes)), shape, [x], lambda it: it.mean(axes, keepdim=True)
        )
        self.values.append(reduced)
        return self.add(self.node("Add", x.name, reduced.name), x.shape, [x, reduced], torch.add)

    def softmax(self, x: Value) -> Value:
        axis = self.random.choice([-1, self.axis(x)])
        return self.add(self.node("Softmax", x.name, axis=axis), x.shape, [x], lambda it: it.softmax(axis))

    def running_sum(self, x: Value) -> Value:
        axis = self.axis(x)
        return self.unary(
            self.add(self.node("CumSum", x.name, self.constant(axis)), x.shape, [x], lambda it: it.cumsum(axis))
        )

    def product(self, x: Value) -> Value:
        if x.shape[-1].is_Integer and self.random.random() < 0.7:
            other = self.weight([x.shape[-1], self.random.choice([3, 8, 20, 66])], 1 / math.sqrt(x.shape[-1]))
        else:
            order = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
            shape = [x.shape[k] for k in order]
            other = self.softmax(self.add(self.node("Transpose", x.name, perm=order), shape, [x], lambda it: it.mT))
        return self.add(
            self.node("MatMul", x.name, other.name), [*x.shape[:-1], other.shape[-1]], [x, other], torch.matmul
        )

    def grow(self) -> None:
        kinds = [self.unary, self.binary, self.transpose, self.reshape, self.product] * 2
        kinds += [self.slice, self.pad, self.concat, self.gather, self.mean, self.softmax, self.running_sum]
        x = self.random.choice(self.values[-1:] * 4 + self.values[-5:])
        kind = self.random.choice([it for it in kinds if it != self.gather or any(size.is_Integer for size in x.shape)])
        value = kind(x)
        if sympy.Mul(*value.shape).subs({BATCH: 3, STEPS: 37}) <= MOST_CELLS:
            self.values.append(value)

    def twin(self, outputs: Sequence[Value], **given: Any) -> list[Any]:
        known = {name: torch.from_numpy(it).double() for name, it in self.weights.items()} | given

        def find(name: str) -> Any:
            if name not in known:
                _, operands, make = next(step for step in self.steps if step[0] == name)
                known[name] = make(*map(find, operands))
            return known[name]

        return [find(output.name) for output in outputs]

    def save(self, path: pathlib.Path, outputs: Sequence[Value]) -> None:
        needed = {it.name for it in outputs}
        nodes: list[Any] = []
        for node in reversed(self.nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.insert(0, node)
        self.weights = {name: it for name, it in self.weights.items() if name in needed}
        ports = [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", "steps", int(self.values[0].shape[2])])
        ]
        results = [helper.make_tensor_value_info(it.name, TensorProto.FLOAT, None) for it in outputs]
        weights = [onnx.numpy_helper.from_array(it, name) for name, it in self.weights.items()]
        onnx.save(
            helper.make_model(
                helper.make_graph(nodes, "g", ports, results, weights), opset_imports=[helper.make_opsetid("", 21)]
            ),
            path,
        )


@pytest.mark.parametrize("seed", range(GRAPHS))
@pytest.mark.parametrize("device", DEVICES)
def test_a_random_graph_agrees_with_its_twin(device: str, seed: int, tmp_path: pathlib.Path) -> None:
    graph = Graph(seed * len(DEVICES) + DEVICES.index(device))
    while len(graph.values) < 12:
        graph.grow()
    outputs = list(dict.fromkeys([graph.values[-1], graph.random.choice(graph.values[1:])]))
    graph.save(tmp_path / "model.onnx", outputs)
    model, numbers, counts = load(tmp_path / "model.onnx", device), torch.Generator().manual_seed(seed), []
    inputs = [torch.randn([int(it.subs(sizes)) for it in graph.values[0].shape], generator=numbers) for sizes in SIZES]
    for x in inputs:
        found = model.run({"x": x.cuda() if device == "torch" else x})
        for output, expected in zip(outputs, graph.twin(outputs, x=x.double())):
            assert_close(found[output.name], expected, 1e-4, output.name)
        counts.append(model.compiled_shaders)
    assert counts == counts[:1] * len(SIZES), "a new size compiled more"
    floats = {name: it for name, it in graph.weights.items() if it.dtype == np.float32 and it.ndim}
    assert_like_twin(model, device, {"x": inputs[0], **floats}, lambda **given: graph.twin(outputs, **given), 1e-4)
