"""What the tests of ONNX models share."""

import os
import pathlib
import warnings
from collections.abc import Callable
from typing import Any

import dreamc
import numpy as np
import onnx
import pytest

# `torch` stands for PyTorch's own CUDA tensors.
DEVICES = os.environ.get("DREAM_ONNX_DEVICES", "cpu,vulkan").split(",")


def load(path: pathlib.Path, device: str = "cpu") -> dreamc.Model:
    """Outside of CI, it skips the test if the device is missing."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return dreamc.load(path, device="cpu" if device == "torch" else device)
        except dreamc.GpuError as error:
            if "CI" in os.environ:
                raise
            raise pytest.skip.Exception(str(error)) from None


def write(folder: pathlib.Path, text: str, opset: int = 21, **weights: Any) -> pathlib.Path:
    """A model from ONNX's text form."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items())
    onnx.save(model, path := folder / "model.onnx")
    return path


def assert_close(found: Any, expected: Any, tolerance: float = 2e-5, what: str = "") -> None:
    """The tolerance is a share of the largest."""
    found, expected = (
        it.detach().cpu().numpy() if hasattr(it, "detach") else np.asarray(it) for it in (found, expected)
    )
    assert found.shape == expected.shape, what
    np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(initial=1e-3), err_msg=what)


def assert_like_twin(
    model: dreamc.Model, device: str, inputs: dict[str, Any], twin: Callable[..., list[Any]], tolerance: float = 2e-5
) -> None:
    """`twin` computes the same from PyTorch's tensors in float64. All floats among `inputs` get gradients."""
    import torch

    def copies(dtype: torch.dtype, place: str) -> dict[str, torch.Tensor]:
        tensors = {name: torch.as_tensor(it).detach().to(place) for name, it in inputs.items()}
        return {
            name: it.to(dtype, copy=True).requires_grad_() if it.is_floating_point() else it
            for name, it in tensors.items()
        }

    ours, theirs = copies(torch.float32, "cuda" if device == "torch" else "cpu"), copies(torch.float64, "cpu")
    found, expected = model.run(ours), twin(**theirs)
    seeds = [torch.randn(it.shape, generator=torch.Generator().manual_seed(k)) for k, it in enumerate(expected)]
    for (name, output), wanted in zip(found.items(), expected, strict=True):
        assert_close(output, wanted, tolerance, name)
    for outputs in (found.values(), expected):
        terms = [(it * seed.to(it.device)).sum() for it, seed in zip(outputs, seeds) if it.requires_grad]
        sum(terms[1:], terms[0]).backward()
    for name, wanted in theirs.items():
        if wanted.requires_grad:
            slopes = torch.zeros_like(wanted) if wanted.grad is None else wanted.grad
            assert_close(ours[name].grad, slopes, 5 * tolerance, f"the gradient of {name}")
