"""Builds the peers that are written in Slang and GLSL, and runs them under `peers/vkrun.c`."""
import hashlib
import importlib.metadata
import importlib.util
import os
import pathlib
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterable, Sequence

from .model import BENCHES, Case, Input, Layer, Measurement, Output, Spirv, scalar
from .runner import Job, Runner

SOURCES = BENCHES / "peers"
# A peer's layers share one binding, as mlp.slang reads it: each slot has a matrix, and then biases from its middle on.
SLOT_BYTES, MOST_SLOTS = 32768, 8


def version(tool: str) -> str:
    if tool == "slangpy":
        library = next((it.name for it in importlib.metadata.files(tool) or [] if "slang-compiler" in it.name), "")
        return f"slangpy {importlib.metadata.version(tool)}, with {library}"
    return subprocess.check_output([tool, "--version"], text=True).splitlines()[0]


class Shelf:
    """A folder of built peers. Each name holds a digest of what it was built from, so none is ever stale."""

    def __init__(self, folder: pathlib.Path) -> None:
        self.folder = folder
        self.missing: dict[pathlib.Path, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def _path(self, sources: Sequence[str], *options: str) -> pathlib.Path:
        texts = [(SOURCES / source).read_text() for source in sources]
        digest = hashlib.sha256(repr((texts, options)).encode()).hexdigest()[:12]
        return self.folder / f"{pathlib.Path(sources[0]).stem}-{digest}"

    def timer(self) -> pathlib.Path:
        return self._path(["vkrun.c", "vkdevice.h"])

    def shader(self, peer: Spirv) -> pathlib.Path:
        included = ["sums.slang"] if "sums.slang" in (SOURCES / peer.source).read_text() else []
        return self._path([peer.source, *included], peer.entry, *peer.defines).with_suffix(".spv")

    def _make(self, path: pathlib.Path, tool: str, found: object, command: Sequence[object]) -> None:
        if path.exists() or path in self.missing:
            return
        if not found:
            self.missing[path] = f"{tool} is not installed"
            return
        print(f"building {path}", file=sys.stderr)
        if path.suffix == ".spv":
            self.folder.joinpath(f"{tool}.version").write_text(version(tool))
        result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if result.returncode != 0:
            self.missing[path] = f"{tool} failed: {(result.stdout + result.stderr).strip()[:300]}"

    def build_timer(self) -> None:
        sdk = os.environ.get("VULKAN_SDK")
        places = [f"-I{sdk}/include", f"-L{sdk}/lib"] if sdk else []
        command = ["cc", "-O2", "-pthread", *places, SOURCES / "vkrun.c", "-o", self.timer(), "-l:libvulkan.so.1"]
        self._make(self.timer(), "cc", shutil.which("cc"), command)

    def build(self, peer: Spirv) -> None:
        path, source, defines = self.shader(peer), SOURCES / peer.source, [f"-D{it}" for it in peer.defines]
        if source.suffix == ".slang":
            command = [sys.executable, SOURCES / "slangc.py", source, peer.entry, path, *defines]
            self._make(path, "slangpy", importlib.util.find_spec("slangpy"), command)
        else:
            glslang = ["glslang", "--quiet", "-V", "--target-env", "vulkan1.3", source, "-o", path, *defines]
            self._make(path, "glslang", shutil.which("glslang"), glslang)

    def versions(self) -> list[str]:
        """Of the compilers that filled it."""
        return [path.read_text() for path in sorted(self.folder.glob("*.version"))]

    def lack(self, peer: Spirv) -> str:
        """Why a peer cannot run, if it cannot."""
        return self.missing.get(self.timer()) or self.missing.get(self.shader(peer), "")


def listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))


def buffer_word(it: Input | Output) -> str:
    if isinstance(it, Input):
        return f"input={scalar(it.element)},{it.rows * it.width},../{it.name}"
    starts, length = it.windows()
    return f"output={scalar(it.element)},{listed(rows * it.width for rows in (it.rows, length, *starts))}"


def layer_word(it: Layer, is_optimal: bool, matrix_offset: int, matrix_end: int, bias_offset: int) -> str:
    return f"layer={listed([int(is_optimal), matrix_offset, matrix_end, bias_offset])},../{it.weights.name},../{it.biases.name}"


def pass_words(file: object, groups: Sequence[int], buffers: Iterable[int], constants: Iterable[int]) -> list[str]:
    return [f"pass={file}", f"groups={listed((*groups, 1, 1)[:3])}", f"bind={listed(buffers)}", f"constants={listed(constants)}"]


def words(case: Case, peer: Spirv, file: pathlib.Path) -> list[str]:
    result = ["job"]
    result += [f"extension={peer.extension}"] if peer.extension else []
    result += [f"subgroup={peer.subgroup_size}"] if peer.subgroup_size else []
    buffers, slots = 0, 0
    for it in case.arguments:
        if isinstance(it, Input | Output):
            result.append(buffer_word(it))
            buffers += 1
        elif isinstance(it, Layer):
            if not slots:
                result.append(f"zeros={MOST_SLOTS * SLOT_BYTES}")
                buffers += 1
            start, middle = slots * SLOT_BYTES, slots * SLOT_BYTES + SLOT_BYTES // 2
            result.append(layer_word(it, peer.optimal_layers, start, middle, middle))
            slots += 1
    values = [struct.pack("i" if isinstance(it, int) else "f", it) for it in case.arguments if isinstance(it, int | float)]
    return result + pass_words(file, peer.groups, range(buffers), (struct.unpack("I", it)[0] for it in values))


def vulkan_runner(shelf: Shelf, peers: Sequence[tuple[Case, Spirv]], folder: pathlib.Path) -> Runner:
    command = [word for case, peer in peers for word in words(case, peer, shelf.shader(peer))]
    jobs = [Job(case, Measurement(case.name, peer.label), peer.tolerance or case.tolerance) for case, peer in peers]
    return Runner([shelf.timer(), *command], folder, jobs)
