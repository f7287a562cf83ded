"""CUDA C++ that CuPy launches: the peers that are written by hand, and what `dreamc build` wrote."""
import itertools
import pathlib
import shlex
import subprocess
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import numpy as np
from cupy import ndarray

NAME = "CuPy"
Work = Callable[[], Iterable[ndarray]]
has_gpu = cupy.cuda.is_available
TYPES = {"int": np.int32, "float": np.float32, "float16": np.float16}
TILE = 16


def about() -> str:
    return f"CuPy {cupy.__version__}"


def upload(period: np.ndarray, element: str, rows: int) -> ndarray:
    return cupy.asarray(np.resize(period.astype(TYPES[element]), (rows, period.shape[1])))


def download(values: ndarray) -> np.ndarray:
    return cupy.asnumpy(values).astype(np.float32)


def times(work: Work) -> list[float]:
    """Device times. The calls queue up, so that Python's share is hidden."""
    events = [cupy.cuda.Event() for _ in range(12)]
    for event in events:
        work()
        event.record()
    events[-1].synchronize()
    return list(itertools.starmap(cupy.cuda.get_elapsed_time, itertools.pairwise(events)))


def on_tiles(name: str, width: int, arguments: tuple[ndarray, ...], results: list[ndarray]) -> Work:
    kernel = cupy.RawKernel(pathlib.Path(__file__).with_name("raster.cu").read_text(), name, ("--use_fast_math",))

    def work() -> list[ndarray]:
        kernel((width // TILE, width // TILE), (TILE, TILE), arguments)
        return results

    return work


def forward(splats: ndarray, order: ndarray, starts: ndarray, width: int) -> tuple[Work, ndarray, ndarray]:
    picture, ends = cupy.zeros((width * width, 4), np.float32), cupy.zeros(width * width, np.int32)
    return on_tiles("forward", width, (splats, order, starts, picture, ends), [picture]), picture, ends


def raster(_compiled: bool, splats: ndarray, order: ndarray, starts: ndarray, width: int) -> Work:
    return forward(splats, order, starts, width)[0]


def raster_reverse(_compiled: bool, splats: ndarray, order: ndarray, starts: ndarray, seeds: ndarray, width: int) -> Work:
    render, picture, ends = forward(splats, order, starts, width)
    render()
    slopes = cupy.zeros_like(splats)
    return on_tiles("reverse", width, (splats, order, starts, picture, ends, seeds, slopes), [picture, slopes])


def pairs(_compiled: bool, bodies: ndarray, name: str) -> Work:
    kernel = cupy.RawKernel(pathlib.Path(__file__).with_name("bodies.cu").read_text(), name, ("--use_fast_math",))
    results = cupy.zeros((len(bodies), 4 if name == "gradient" else 1), np.float32)

    def work() -> list[ndarray]:
        kernel((-(-len(bodies) // 128),), (128,), (bodies, results, np.int32(len(bodies))))
        return [results]

    return work


def load(about: dict[str, Any]) -> cupy.RawKernel:
    """The kernel of a pass. It takes nvcc, since CuPy's own compiler cannot be asked for `sm_90a`."""
    own = f"sm_{cupy.cuda.Device().compute_capability}"
    architecture = about["architecture"] if about["architecture"].endswith("a") else own
    cubin, nvcc = f"{about['file']}.cubin", shlex.split(cupy.cuda.get_nvcc_path() or "nvcc")
    subprocess.run([*nvcc, "-cubin", "-std=c++17", f"-arch={architecture}", about["file"], "-o", cubin], check=True)
    kernel = cupy.RawModule(path=cubin).get_function(about["entry_point"])
    kernel.max_dynamic_shared_size_bytes = about["dynamic_shared_bytes"]
    return kernel


def built(_compiled: bool, *inputs: ndarray, outputs: list[tuple[int, str, int]], scratch: list[int], passes: list[dict[str, Any]]) -> Work:
    """A dispatch as ../harness/built.py has worked it out. Each output says where it stands among the inputs."""
    buffers = list(inputs)
    for number, element, count in outputs:
        buffers.insert(number, cupy.zeros(count, TYPES[element]))
    buffers += [cupy.zeros(size, np.uint8) for size in scratch]
    results, launches = [buffers[number] for number, _, _ in outputs], []
    for it in passes:
        # CuPy passes one record by value.
        block = [np.array([(it["block"],)], [("words", np.uint32, (len(it["block"]),))])] if it["block"] else []
        arguments = (*(buffers[number] for number in it["buffers"]), *block)
        launches.append((load(it), tuple(it["groups"]), tuple(it["workgroup_size"]), arguments, it["dynamic_shared_bytes"]))

    def work() -> list[ndarray]:
        for kernel, groups, size, arguments, shared_bytes in launches:
            kernel(groups, size, arguments, shared_mem=shared_bytes)
        return results

    return work
