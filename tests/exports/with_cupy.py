"""with_cupy.py SOURCE COUNT BUFFER...: runs the kernel `caller` in COUNT threads, and prints its results."""

import pathlib
import sys

import cupy
import numpy

source, count, *paths = sys.argv[1:]
results = cupy.zeros(int(count), cupy.float32)
buffers = [cupy.asarray(numpy.fromfile(path, numpy.uint8)) for path in paths]
cupy.RawKernel(pathlib.Path(source).read_text(), "caller")((int(count),), (1,), (results, *buffers))
print(results.get().tolist())
