"""Runs what `dreamc build hosted.dream --target cuda -o FOLDER` wrote, knowing only its JSON.

Usage: cupy_host.py FOLDER [nvrtc|nvcc]
"""

import json
import math
import pathlib
import sys
from typing import Any

import cupy
import numpy as np

SCALARS = {"bool": "u4", "i32": "i4", "u32": "u4", "i64": "i8", "u64": "u8", "f16": "f2", "f32": "f4", "f64": "f8"}


def record(members: list[tuple[str, Any, int]], size: int) -> np.dtype:
    names, formats, offsets = ([member[k] for member in members] for k in range(3))
    description: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": size}
    return np.dtype(description)


def dtype(layout: dict[str, Any], size: int | None = None) -> np.dtype:
    """NumPy's type for a layout. `size` is its stride, in an array."""
    size = size or layout["size"]
    if layout["kind"] == "struct":
        return record([(field["name"], dtype(field["type"]), field["offset"]) for field in layout["fields"]], size)
    if layout["kind"] == "array":
        return np.dtype((dtype(layout["element"], layout["stride"]), (layout["count"],)))
    scalar = np.dtype(SCALARS[layout["type"]])
    if layout["kind"] == "vector":
        return record([("xyzw"[k], scalar, k * scalar.itemsize) for k in range(layout["count"])], size)
    return scalar


class Shader:
    def __init__(self, folder: pathlib.Path, name: str, compiler: str) -> None:
        self.about = json.loads((folder / f"{name}.json").read_text())
        assert self.about["version"] == 1
        self.kernels = [
            cupy.RawKernel((folder / each["file"]).read_text(), each["entry_point"], backend=compiler)
            for each in self.about["passes"]
        ]

    def zeros(self, name: str, shape: Any = ()) -> np.ndarray:
        """Host memory for a buffer of this shape, or for a value."""
        about = next(parameter for parameter in self.about["parameters"] if parameter["name"] == name)
        return np.zeros(shape, dtype(about["element"], about["stride"]) if "element" in about else dtype(about["type"]))

    def dispatch(self, threads: tuple[int, int, int], **arguments: Any) -> None:
        """Buffers are NumPy arrays, which are copied to the GPU and back."""
        buffers = [parameter["name"] for parameter in self.about["parameters"] if parameter["kind"] == "buffer"]
        memory = {name: cupy.asarray(arguments[name].view("u1")) for name in buffers}
        groups = [math.ceil(count / size) for count, size in zip(threads, self.about["workgroup_size"])]

        def launched(grid: dict[str, Any]) -> tuple[int, ...]:
            x, y, z = [max(len(arguments[grid["per_element_of"]]), 1), 1, 1] if grid["per_element_of"] else groups
            counts, room = [], grid["most_in_all"] or 1 << 62
            for wanted in [math.ceil(x / grid["merged_along_x"]), y, z]:
                counts.append(min(wanted, grid["most_per_axis"], room))
                room //= counts[-1]
            return tuple(counts)

        def fetch(source: dict[str, Any]) -> Any:
            ((kind, which),) = source.items()
            if kind == "parameter":
                name, *members = which.split(".")
                value = memory.get(name, arguments[name])
                for member in members:
                    value = value[member]
                return value
            return len(arguments[which]) if kind == "length" else {"groups": groups, "scratch": scratch}[kind][which]

        first = math.prod(launched(self.about["passes"][0]["grid"]))
        scratch = [
            cupy.zeros(max(len(arguments[each["of"]]), 1) * each["bytes_per_element"], "u1")
            if "of" in each
            else cupy.empty(each.get("bytes", 0) + first * each["bytes_per_group"], "u1")
            for each in self.about["scratch"]
        ]
        for each, kernel in zip(self.about["passes"], self.kernels):
            block = np.zeros(each["arguments"]["size"], "u1")
            for field in each["arguments"]["fields"]:
                data = np.asarray(fetch(field["source"])).astype(SCALARS[field["type"]]).ravel().view("u1")
                block[field["offset"] : field["offset"] + data.size] = data
            by_value = each["arguments"]["space"] == "immediate"
            last = block.view(record([("bytes", ("u1", block.size), 0)], block.size)) if by_value else cupy.asarray(block)
            pointers = [fetch(binding["source"]) for binding in each["bindings"]]
            parameters = (*pointers, last) if block.size else tuple(pointers)
            size, shared = tuple(each["workgroup_size"]), each["dynamic_shared_bytes"]
            kernel(launched(each["grid"]), size, parameters, shared_mem=shared)
        for name in buffers:
            arguments[name].view("u1")[:] = memory[name].get()


def main(folder: str, compiler: str = "nvrtc") -> None:
    random, width, height = np.random.default_rng(1), 301, 77
    slopes = Shader(pathlib.Path(folder), "slopes", compiler)
    springs, settings = slopes.zeros("springs", width * height), slopes.zeros("settings")
    for column in [springs["stiffness"], springs["weight"], *(springs["at"][axis] for axis in "xyz")]:
        column[:] = random.random(len(springs))
    settings["scale"]["y"], settings["powers"], settings["doubled"] = 0.5, [1, 10, 100], True
    total = slopes.zeros("total", 1)
    slopes.dispatch((width, height, 1), springs=springs, settings=settings, width=width, total=total)
    distances = sum(springs["at"][axis].astype("f8") ** 2 for axis in "xyz")
    powers = 10.0 ** (np.arange(len(springs)) % width % 3)
    np.testing.assert_allclose(total[0], (2 * distances * springs["stiffness"] * springs["weight"] * powers).sum(), 1e-5)

    picks = random.integers(0, 5000, 1000, "i4")
    values = picks.copy()
    Shader(pathlib.Path(folder), "squares", compiler).dispatch((len(values), 1, 1), values=values)
    np.testing.assert_array_equal(values, picks * picks + np.arange(len(values)))
    print("right")


if __name__ == "__main__":
    main(*sys.argv[1:])
