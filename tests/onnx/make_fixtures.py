"""Writes fixtures/ with the onnx package. The tests state the same values."""

from pathlib import Path

import numpy as np
import onnx

FOLDER = Path(__file__).parent / "fixtures"

MODELS = {
    "square": 'square (float[2, 2] x) => (float[2, 2] y) { ["product"] y = MatMul(x, x) }',
    "layer": """
        layer (float[batch, 2] x) => (float[batch, 3] y, float[batch] totals)
        <float[2, 3] w = {1, 2, 3, -4, 5, -6}, float[3] b = {0.5, 0, -1}, int64[1] last = {-1}> {
            ["product"] sums = MatMul(x, w)
            ["size"] sizes = Shape(sums)
            ["view"] shaped = Reshape(sums, sizes)
            ["bias"] shifted = Add(shaped, b)
            ["activation"] y = Relu(shifted)
            ["total"] totals = ReduceSum<keepdims = 0>(y, last)
        }""",
    "root": """
        root (float[2, 2] x) => (float[2, 2] y) <float third = {0.3}> {
            ["shift"] shifted = Sub(x, third)
            ["root"] roots = Sqrt(shifted)
            ["product"] y = MatMul(roots, roots)
        }""",
    # One of each kind of message, as the seed of damaged files.
    "kinds": """
        kinds (float[batch, 2] x) => (float[?, ?] y)
        <float[1, 1, 2] kernel = {1, 2}, int64[1] one = {1}, int64[2] picks = {2, 0}, bool yes = {1}> {
            line = Unsqueeze(x, one)
            mixed = Conv<pads = [1, 1], strides = [1], auto_pad = "NOTSET">(line, kernel)
            picked = Gather<axis = 2>(mixed, picks)
            flat = If(yes) <
                then_branch = a () => (float[?, ?] it) { it = Flatten(picked) },
                else_branch = b () => (float[?, ?] it) { it = Constant<value = float[1, 1] {3}>() }
            >
            y = local.Leak<slope = 0.5>(flat)
        }
        <domain: "local", opset_import: ["": 21]>
        Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
}

if __name__ == "__main__":
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "local": 1]>\n{text}')
        onnx.checker.check_model(model)
        onnx.save(model, FOLDER / f"{name}.onnx")
    np.save(FOLDER / "x.npy", np.array([[0.1, 0.2], [0.3, 0.4]], np.float32))
