"""Loading ONNX models and calling them: the interface, control flow, external files, and what is refused."""

import pathlib
import pickle
from typing import Any

import dreamc
import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnx_support import DEVICES, assert_close, load, write

AFFINE = "m (float[batch, 2] x, float[2] shift) => (float[batch, 2] y, float[batch, 2] z) { z = Mul(x, w) y = Add(z, shift) }"
ON_DEVICES = pytest.mark.parametrize("device", [it for it in DEVICES if it != "torch"])


def floats(*values: Any) -> Any:
    return np.array(values, np.float32)


def refusal(path: pathlib.Path) -> str:
    with pytest.raises(dreamc.CompileError) as caught:
        load(path)
    return str(caught.value)


def test_a_model_is_called_as_a_function_is(tmp_path: pathlib.Path) -> None:
    model = load(write(tmp_path, AFFINE, w=floats(2, 3)))
    assert model.inputs == {"x": ("float32", ("batch", 2)), "shift": ("float32", (2,))}
    assert {name: it.tolist() for name, it in model.weights.items()} == {"w": [2, 3]}
    y, z = outputs = model([[1, 2]], shift=np.array([0.5, 0.25]))
    assert (y.dtype, y.tolist(), z.tolist()) == (np.float32, [[2.5, 6.25]], [[2, 6]])
    assert outputs["z"] is z
    assert model(np.arange(8.0).reshape(2, 4).T[::2], [0, 0], w=[1, -1])[0].tolist() == [[0, -4], [2, -6]]
    assert pickle.loads(pickle.dumps(model))(np.zeros((0, 2)), [0, 0])[0].shape == (0, 2)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": [1, 2], "shift": [0, 0]}, r"`x` should be float32 of the shape \[batch, 2\], but has the shape \[2\]"),
        ({"x": [[1, 2]]}, r"the input `shift` is missing; it should be float32 of the shape \[2\]"),
        ({"x": [[1, 2]], "shift": [0, 0], "v": 1}, "there is no input `v`, only `x`, `shift`"),
        ({"x": [[1, 2]], "shift": [0, 0], "w": [1]}, r"`w` should be float32 of the shape \[2\]"),
        ({"x": [[1j, 2]], "shift": [0, 0]}, "complex"),
    ],
)
def test_a_wrong_input_is_named(inputs: dict[str, Any], message: str, tmp_path: pathlib.Path) -> None:
    with pytest.raises((TypeError, ValueError), match=message):
        load(write(tmp_path, AFFINE, w=floats(2, 3))).run(inputs)


@ON_DEVICES
def test_a_cache_grows_on_the_device_with_no_new_shader(device: str, tmp_path: pathlib.Path) -> None:
    text = """m (float[1, 2] x, float[past, 2] old) => (float[?, 2] new, float total) {
        new = Concat<axis = 0>(old, x)
        total = ReduceSum<keepdims = 0>(new)
    }"""
    model, cache, counts = load(write(tmp_path, text), device), np.zeros((0, 2)), set()
    x = model.upload("x", [[1, 2]])
    for step in range(1, 70):
        cache, total = model.run({"x": x, "old": cache}, keep=["new"]).values()
        assert isinstance(cache, dreamc.DeviceArray) and total == 3 * step
        counts.add(model.compiled_shaders)
    assert len(counts) == 1 and np.asarray(cache).tolist() == [[1, 2]] * 69


@ON_DEVICES
def test_an_index_out_of_range_is_an_error(device: str, tmp_path: pathlib.Path) -> None:
    text = 'm (int64[n] tokens) => (float[n] y) { ["embedding"] y = Gather(table, tokens) }'
    model = load(write(tmp_path, text, table=floats(*range(100))), device)
    for wrong in (100, -101, 2**32 + 1):
        with pytest.raises(ValueError, match=r"`embedding` \(Gather\).*index"):
            model([0, wrong])
    assert model([99, -100]).tolist() == [99, 0]


@ON_DEVICES
def test_data_decide_a_loop_and_a_branch_and_have_gradients(device: str, tmp_path: pathlib.Path) -> None:
    text = """m (float x) => (float y) <bool yes = {1}, float ten = {10}, float zero = {0}> {
        grown = Loop("", yes, x) <body = b (int64 i, bool was, float old) => (bool goes_on, float new) {
            new = Mul(old, x)
            size = Abs(new)
            goes_on = Less(size, ten)
        }>
        is_positive = Greater(x, zero)
        y = If(is_positive) <
            then_branch = t () => (float it) { it = Identity(grown) },
            else_branch = e () => (float it) { it = Neg(grown) }
        >
    }"""
    model = load(write(tmp_path, text), device)
    for value, expected, slope in [(2.0, 16, 32), (3.0, 27, 27), (-4.0, -16, 8)]:
        x = torch.tensor(value, requires_grad=True)
        (y := model(x)).backward()
        assert (y.item(), x.grad) == (expected, slope)


def test_a_loop_without_end_is_stopped(tmp_path: pathlib.Path) -> None:
    text = """m () => (int64 y) <int64 start = {0}> {
        y = Loop("", "", start) <body = b (int64 i, bool was, int64 old) => (bool was, int64 i) {}>
    }"""
    with pytest.raises(ValueError, match="more than 1048576 operators"):
        load(write(tmp_path, text))()


def test_a_gradient_is_not_lost_in_quantising(tmp_path: pathlib.Path) -> None:
    text = """m (float[n] x) => (float[n] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = DequantizeLinear(q, scale, zero)
    }"""
    y = load(write(tmp_path, text))(x := torch.tensor([0.0, 1.0, 255.0], requires_grad=True))
    assert_close(y, x)
    with pytest.raises(dreamc.GpuError, match="no gradient"):
        y.sum().backward()


def test_a_derivative_that_a_model_lacks_is_an_error(tmp_path: pathlib.Path) -> None:
    model = load(write(tmp_path, "m (float[n] x) => (float[n] y) { y = Mul(x, x) }"))
    x = torch.tensor([1.0, 3.0], requires_grad=True)
    assert torch.func.grad(lambda it: model(it).sum())(x).tolist() == [2, 6]
    (slopes,) = torch.autograd.grad(total := model(x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        (total + slopes.square().sum()).backward()
    with pytest.raises(NotImplementedError, match="forward mode"):
        torch.func.jvp(model, (x,), (x,))
    with pytest.raises(NotImplementedError, match="vmap"):
        torch.func.vmap(model)(x[None])


@pytest.mark.parametrize(("count", "scale"), [(12, 1 / 3), (10, 0.7), (30, 1.1), (10, 0.9)])
def test_a_rounded_scale_picks_the_cells_that_pytorch_does(count: int, scale: float, tmp_path: pathlib.Path) -> None:
    text = """m (float[n] x) => (float[k] y) {
        y = Resize<mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, "", s)
    }"""
    x = torch.arange(float(count))
    expected = torch.nn.functional.interpolate(x[None, None], scale_factor=scale)[0, 0]
    assert load(write(tmp_path, text, s=floats(scale)))(x).tolist() == expected.tolist()


def test_nothing_overflows_on_the_way_to_a_finite_result(tmp_path: pathlib.Path) -> None:
    text = """m (float[n] x, float16 h) => (float[n] products, float16 mean) <int64 axis = {0}> {
        products = CumProd(x, axis)
        mean = Mean(h, h)
    }"""
    products, mean = load(write(tmp_path, text, opset=26))([0] + [2] * 1023, 40000)
    assert not products.any() and mean == 40000


def test_an_empty_batch_can_be_reshaped(tmp_path: pathlib.Path) -> None:
    text = "m (float[n, 2, 2] x) => (float[n, 4] y) <int64[2] shape = {0, -1}> { y = Reshape(x, shape) }"
    assert load(write(tmp_path, text))(np.zeros((0, 2, 2))).shape == (0, 4)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path: pathlib.Path) -> None:
    text = """m (float[2, 2] x, string[1] words, bool c) => (float[2, 2] y) {
        ["first"] a = Det(x)
        ["second"] b = Det(x)
        ["own"] d = local.Magic(x)
        ["odd"] e = Relu<slope = 2>(x)
        ["padding"] f = Pad<mode = "mirror">(x, x)
        ["narrow"] g = Cast<to = 16>(x)
        y = If(c) <then_branch = t () => (float it) { ["inner"] it = Unique(x) }, else_branch = e () => (float x) {}>
    }"""
    assert refusal(write(tmp_path, text)).splitlines()[1:] == [
        "  `mirror` as the `mode` of `Pad`, in `padding`",
        "  the attribute `slope` of `Relu`, in `odd`",
        "  the operator `Det`, in `first`, `second`",
        "  the operator `Magic` of `local`, in `own`",
        "  the operator `Unique`, in `inner`",
        "  the type bfloat16, in `narrow`",
        "  the type string, in `words`",
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("m (float x) => (float y) { a = Add(x, y) y = Neg(a) }", "it has a cycle"),
        ("m (float x) => (float y) { y = Neg(z) }", "reads `z`, which nothing gives"),
        ("m (float x) => (float y) { y = Neg(x) y = Abs(x) }", "it gives `y` two values"),
        ("m (float x) => (float y) { z = Neg(x) }", "nothing gives its output `y`"),
        ("m () => (float y) <float[1000000, 1000] y = {1}> {}", "needs 4000000000 bytes, but it has 4"),
        ("m () => (float y) <float[4294967296, 4294967296] y = {1}> {}", "is negative, or past"),
        (
            'm (float x) => (float y) { y = local.F(x) } <domain: "local"> F(a) => (b) { b = local.F(a) }',
            "calls itself",
        ),
    ],
)
def test_a_graph_that_makes_no_sense_is_refused(text: str, cause: str, tmp_path: pathlib.Path) -> None:
    assert cause in refusal(write(tmp_path, text))


def test_weights_lie_beside_the_model_and_nowhere_else(tmp_path: pathlib.Path) -> None:
    (folder := tmp_path / "model").mkdir()
    for place in (folder, tmp_path):
        (place / "data").write_bytes(floats(9, 2, 3).tobytes())
    (folder / "link").symlink_to(tmp_path / "data")

    def with_weight(location: str, offset: int = 4) -> pathlib.Path:
        model = onnx.load(path := write(folder, AFFINE))
        weight = model.graph.initializer.add(name="w", dims=[2], data_type=TensorProto.FLOAT, data_location=1)
        weight.external_data.add(key="location", value=location)
        weight.external_data.add(key="offset", value=str(offset))
        path.write_bytes(model.SerializeToString())
        return path

    assert load(with_weight("data"))([[1, 1]], [0, 0])[0].tolist() == [[2, 3]]
    for location in ("../data", str(tmp_path / "data"), "link"):
        assert "weights must lie in the model's folder" in refusal(with_weight(location))
    assert "`absent`, but that cannot be read" in refusal(with_weight("absent"))
    assert "reach past the end" in refusal(with_weight("data", 2**64 - 4))


def test_names_are_only_names(tmp_path: pathlib.Path) -> None:
    x, y, size = '"); } fun out(\n', "$TILE */ ünï/0:1", "a0; return"
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [size])] for name in (x, y)]
    graph = helper.make_graph([helper.make_node("Neg", [x], [y], name=x)], "g", *ports)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "model.onnx")
    assert load(tmp_path / "model.onnx").run({x: [1, -2]})[y].tolist() == [-1, 2]
