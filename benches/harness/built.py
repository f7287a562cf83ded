"""Runs a case's shader from what `dreamc build` wrote for the device's features, knowing only its reflection."""
import dataclasses
import functools
import json
import math
import pathlib
import subprocess
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import frameworks
from .dream import edited
from .model import Case, Framework, Gradients, Input, Layer, Measurement, Output, Program, scalar
from .runner import Job, Runner
from .vulkan import Shelf, buffer_word, layer_word, pass_words

TARGETS = {"vulkan": "spirv", "cuda": "cuda"}
SCALARS = {"i32": np.int32, "u32": np.uint32, "f32": np.float32}
EXTENSIONS = {
    "float_atomics": "VK_EXT_shader_atomic_float",
    "cooperative_matrices": "VK_KHR_cooperative_matrix",
    "cooperative_vectors": "VK_NV_cooperative_vector",
    "maximal_reconvergence": "VK_KHR_shader_maximal_reconvergence",
    "raw_access_chains": "VK_NV_raw_access_chains",
}
Json = Mapping[str, Any]


@functools.cache
def features(dreamc: pathlib.Path, device: str) -> str:
    return subprocess.check_output([dreamc, "devices", "--features", device], text=True).strip()


def packed(layer: Layer, parameter: Json) -> Input:
    width, stride = parameter["layer"]["panel_width"], parameter["layer"]["panel_stride"]
    cells = np.column_stack([layer.weights.values, layer.biases.values])
    rows, columns = np.indices(cells.shape)
    values = np.zeros(parameter["length"])
    values[columns // width * stride + rows * width + columns % width] = cells
    return Input(f"{layer.name}.packed", "float16", values)


class Dispatch:
    """What reflection makes of a case: numbered buffers, and the passes that bind them."""

    def __init__(self, case: Case, folder: pathlib.Path) -> None:
        self.folder, self.about = folder, json.loads((folder / f"{case.shader}.json").read_text())
        assert self.about["version"] <= 4
        flat = [part for it in case.arguments for part in ([it.weights, it.biases] if isinstance(it, Gradients) else [it])]
        self.given: dict[str, Any] = {parameter["name"]: it for parameter, it in zip(self.about["parameters"], flat, strict=True)}
        self.buffers: dict[str, Input | Output] = {}
        self.lengths: dict[str, int] = {}
        for parameter in self.about["parameters"]:
            if parameter["kind"] == "buffer":
                name, it = parameter["name"], self.given[parameter["name"]]
                it = self.buffers[name] = packed(it, parameter) if isinstance(it, Layer) else it
                self.lengths[name] = it.rows * it.width * (2 if scalar(it.element) == "float16" else 4) // parameter["stride"]
        threads = (*case.threads, 1, 1)[:3]
        self.groups = [math.ceil(count / size) for count, size in zip(threads, self.about["workgroup_size"], strict=True)]
        # The sources of the buffers that follow the parameters'.
        self.others: list[Json] = []
        self.passes = [self._pass(it) for it in self.about["passes"]]
        self.case = dataclasses.replace(case, arguments=list(self.buffers.values()))

    def _launched(self, grid: Json) -> list[int]:
        x, y, z = [max(self.lengths[grid["per_element_of"]], 1), 1, 1] if grid["per_element_of"] else self.groups
        counts, room = [], grid["most_in_all"] or 1 << 62
        for wanted in (math.ceil(x / grid["merged_along_x"]), y, z):
            counts.append(min(wanted, grid["most_per_axis"], room))
            room //= counts[-1]
        return counts

    def _number(self, source: Json) -> int:
        if "parameter" in source:
            return list(self.buffers).index(source["parameter"])
        if source not in self.others:
            self.others.append(source)
        return len(self.buffers) + self.others.index(source)

    def _pass(self, about: Json) -> Json:
        block = np.zeros(about["arguments"]["size"] // 4, np.uint32)
        for field in about["arguments"]["fields"]:
            ((kind, which),) = field["source"].items()
            sources: Json = {"parameter": self.given, "length": self.lengths, "groups": self.groups}
            block[field["offset"] // 4] = np.array(sources[kind][which], SCALARS[field["type"]]).view(np.uint32)
        assert about["arguments"]["space"] == "immediate"
        buffers = [self._number(binding["source"]) for binding in about["bindings"]]
        return {**about, "file": str(self.folder / about["file"]), "groups": self._launched(about["grid"]), "buffers": buffers, "block": block.tolist()}

    def scratch_bytes(self, number: int) -> int:
        it = self.about["scratch"][number]
        main = next(each for each in self.passes if not each["grid"]["per_element_of"])
        unit = it.get("alignment", 4)
        rooms = [room["bytes_per_element"] * max(self.lengths[room["of"]], 1) for room in it.get("rooms", [it] if "of" in it else [])]
        own = it.get("bytes", 0) + it.get("bytes_per_group", 0) * math.prod(main["groups"])
        return sum(math.ceil(size / unit) * unit for size in (own, *rooms))

    def save(self, name: str, numbers: list[float], dtype: type) -> pathlib.Path:
        path = self.folder / f"{self.case.shader}.{name}"
        np.array(numbers, dtype).tofile(path)
        return path


def requirements(dispatch: Dispatch) -> list[str]:
    """The words by which vkrun checks its device."""
    about, assumes = dispatch.about, dispatch.about.get("assumes", {})
    words = [f"extension={EXTENSIONS[it]}" for it in about["features"] if it in EXTENSIONS]
    words.append(f"workgroup_bytes={about['limits']['workgroup_bytes']}")
    for name, value in assumes.items():
        if name == "probe":
            words.append(f"probe={dispatch.folder / value['file']},{dispatch.save('answers', value['floats'], np.float32)}")
        else:
            words.append(f"{name}={','.join(str(int(it)) for it in np.ravel(value))}")
    return words


def vulkan_words(dispatch: Dispatch) -> list[str]:
    words = ["job", *requirements(dispatch), *map(buffer_word, dispatch.buffers.values())]
    for number, source in enumerate(dispatch.others):
        ((kind, which),) = source.items()
        if kind == "scratch":
            words.append(f"zeros={dispatch.scratch_bytes(which)}")
        elif kind == "words":
            words.append(f"input=bits,{len(which)},{dispatch.save(f'table{number}', which, np.uint32)}")
        else:
            assert not any(it["transposed"] for it in which)
            words.append(f"zeros={which[-1]['end']}")
            words += [layer_word(dispatch.given[it["parameter"]], True, it["matrix_offset"], it["end"], it["bias_offset"]) for it in which]
    return words + [word for it in dispatch.passes for word in pass_words(it["file"], it["groups"], it["buffers"], it["block"])]


def as_cuda_peer(dispatch: Dispatch) -> Framework:
    outputs = [[number, scalar(it.element), it.rows * it.width] for number, it in enumerate(dispatch.buffers.values()) if isinstance(it, Output)]
    scratch = [dispatch.scratch_bytes(source["scratch"]) for source in dispatch.others]
    return Framework("", "cupy", "built", options={"outputs": outputs, "scratch": scratch, "passes": dispatch.passes})


def lack(shelf: Shelf, device: str) -> str:
    """Why nothing here can host a build for the device, if nothing can."""
    if device not in TARGETS:
        return f"the harness has no host for {device}"
    return shelf.missing.get(shelf.timer(), "") if device == "vulkan" else frameworks.lack("cupy")


def measurement(case: Case, device: str) -> Measurement:
    return Measurement(case.name, f"built, {device}", built_for=device)


def built_runner(dreamc: pathlib.Path, shelf: Shelf, device: str, program: Program, folder: pathlib.Path) -> Runner:
    (folder / "main.dream").write_text(edited(program))
    command = [str(dreamc), "build", "main.dream", "--target", TARGETS[device], "--features", features(dreamc, device), "-o", "."]
    subprocess.run(command, cwd=folder, check=True)
    dispatches = [Dispatch(case, folder) for case in program.cases]
    for dispatch in dispatches:
        for name, it in dispatch.buffers.items():
            if isinstance(it, Input) and it is not dispatch.given[name]:
                it.save(folder.parent)
    if device == "vulkan":
        host: list[object] = [shelf.timer(), *(word for it in dispatches for word in vulkan_words(it))]
    else:
        host = frameworks.server([(it.case, as_cuda_peer(it)) for it in dispatches], folder)
    runner = Runner(host, folder, [Job(case, measurement(case, device), case.tolerance) for case in program.cases])
    runner.about.append(f"built, {device}: --features {features(dreamc, device)}")
    return runner
