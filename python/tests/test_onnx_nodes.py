"""ONNX's own tests of its operators: a seeded part, or all with `DREAM_ONNX_CASES=2000`. Each passes or is refused by name."""

import copy
import functools
import os
import pathlib
import random
import warnings
from typing import Any

import dreamc
import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_support import DEVICES, load

CASES, PARTS = int(os.environ.get("DREAM_ONNX_CASES", "48")), 8
ODD_NUMBERS = [0, 1, 2, 3, 7, -1, -2, -9, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63)]
TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-7}


def arrays(values: list[Any]) -> list[Any]:
    return [onnx.numpy_helper.to_array(it) if isinstance(it, onnx.TensorProto) else it for it in values]


def is_ordinary(case: Any) -> bool:
    values = arrays([*case.data_sets[0][0], *case.data_sets[0][1]])
    plain = all(
        isinstance(it, np.ndarray | np.generic) and it.dtype.kind in "biuf" and it.dtype.isbuiltin == 1 for it in values
    )
    return plain and "training_dropout" not in case.name


@functools.cache
def ordinary_cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(filter(is_ordinary, collect_testcases(None)), key=lambda case: case.name)


def passes(case: Any, path: pathlib.Path, device: str) -> bool:
    onnx.save(case.model, path)
    inputs, outputs = map(arrays, case.data_sets[0])
    try:
        found = load(path, device).run({port.name: it for port, it in zip(case.model.graph.input, inputs)})
    except (dreamc.CompileError, ValueError) as error:
        names = {node.op_type for node in case.model.graph.node} | {str(it.dtype) for it in [*inputs, *outputs]}
        assert "internal error" not in str(error) and any(name in str(error) for name in names), f"{case.name}: {error}"
        return False
    for port, expected in zip(case.model.graph.output, outputs):
        result, slack = found[port.name], TOLERANCES.get(str(expected.dtype))
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape), case.name
        if slack:
            np.testing.assert_allclose(
                result, expected, max(case.rtol, slack), max(case.atol, slack), err_msg=case.name
            )
        else:
            np.testing.assert_array_equal(result, expected, case.name)
    return True


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("device", [it for it in DEVICES if it != "torch"])
def test_onnx_s_own_cases(device: str, part: int, tmp_path: pathlib.Path) -> None:
    cases = random.Random(device).sample(ordinary_cases(), min(CASES, len(ordinary_cases())))[part::PARTS]
    passed = sum(passes(case, tmp_path / "model.onnx", device) for case in cases)
    print(f"{device}: {passed} of {len(cases)} passed")
    assert passed >= len(cases) / 2


def spoil(case: Any, chance: random.Random) -> tuple[Any, dict[str, Any]]:
    """Its model with no declared shapes, and its inputs, with one attribute, shape, type or number changed."""
    model, values = copy.deepcopy(case.model), [np.array(it) for it in arrays(case.data_sets[0][0])]
    node, k = chance.choice(model.graph.node), chance.randrange(len(values))
    attributes = [it for it in node.attribute if it.ints or it.type == it.INT]
    kind, value = chance.randrange(6), values[k]
    if kind < 2 and attributes:
        attribute = chance.choice(attributes)
        attribute.i = chance.choice(ODD_NUMBERS)
        if attribute.ints:
            at = chance.randrange(len(attribute.ints))
            attribute.ints[at : at + 1] = [attribute.i] * chance.choice([0, 1, 1, 1, 2])
    elif kind == 2 and node.input:
        node.input[chance.randrange(len(node.input))] = chance.choice(["", *node.input])
    elif kind == 3:
        values[k] = np.ones(value.shape, chance.choice(["?", "u1", "i4", "i8", "f2", "f4"]))
    elif value.size and value.size < 9 and chance.random() < 0.7:
        value.flat[chance.randrange(value.size)] = np.int64(chance.choice(ODD_NUMBERS)).astype(value.dtype)
    else:
        shape, at = list(value.shape), chance.randint(0, value.ndim)
        shape[at : at + chance.randrange(2)] = chance.choices([0, 1, 2, 5], k=chance.randrange(2))
        values[k] = np.resize(value, shape)
    for port, value in zip(model.graph.input, values):
        port.type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(value.dtype), None))
    return model, {port.name: value for port, value in zip(model.graph.input, values)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", range(PARTS))
def test_a_spoilt_case_runs_or_is_refused(part: int, tmp_path: pathlib.Path) -> None:
    cases, faults = [it for it in ordinary_cases() if it.data_sets[0][0] and len(it.model.graph.node) == 1], []
    for seed in range(part, 2 * CASES, PARTS):
        case = (chance := random.Random(seed)).choice(cases)
        model, inputs = spoil(case, chance)
        onnx.save(model, tmp_path / "model.onnx")
        try:
            spoilt = load(tmp_path / "model.onnx")
            spoilt.run(inputs, keep=spoilt.outputs)
        except (dreamc.CompileError, dreamc.GpuError, ValueError, RuntimeError) as error:
            faults += [f"{case.name} with seed {seed}: {error}"] if "internal error" in str(error) else []
    assert not faults, "\n".join(faults)
