"""Dream functions and shaders as operations on the arrays of NumPy, PyTorch, JAX and anything with DLPack.

kernels = dreamc.load("kernels.dream")
colours = kernels.shade(normals, light, 8.0)
"""

from ._core import __version__
from ._errors import CompileError, GpuError
from ._function import Function
from ._module import Module, compile, load
from ._onnx import DeviceArray, Model

__all__ = ["CompileError", "DeviceArray", "Function", "GpuError", "Model", "Module", "__version__", "compile", "load"]
