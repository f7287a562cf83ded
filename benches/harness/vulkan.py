"""Builds the peers that are written in Slang and GLSL, and runs them under `peers/vkrun.c`."""
import hashlib
import importlib.metadata
import importlib.util
import os
import pathlib
import shutil
import subprocess
import sys
from collections.abc import Sequence

from .model import BENCHES, Case, Input, Layer, Measurement, Output, Spirv, scalar
from .runner import Job, Runner

SOURCES = BENCHES / "peers"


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


def words(case: Case, peer: Spirv) -> list[str]:
    result = [f"groups={','.join(map(str, peer.groups))}"]
    result += [f"extension={peer.extension}"] if peer.extension else []
    result += [f"subgroup={peer.subgroup_size}"] if peer.subgroup_size else []
    for it in case.arguments:
        if isinstance(it, Input):
            result.append(f"input={scalar(it.element)},{it.rows * it.width},../{it.name}")
        elif isinstance(it, Output):
            starts, length = it.windows()
            sizes = ",".join(str(rows * it.width) for rows in (it.rows, length, *starts))
            result.append(f"output={scalar(it.element)},{sizes}")
        elif isinstance(it, Layer):
            result.append(f"layer={int(peer.optimal_layers)},../{it.weights.name},../{it.biases.name}")
        else:
            result.append(f"{type(it).__name__}={it}")
    return result


def vulkan_runner(shelf: Shelf, peers: Sequence[tuple[Case, Spirv]], folder: pathlib.Path) -> Runner:
    command = [word for case, peer in peers for word in (f"shader={shelf.shader(peer)}", *words(case, peer))]
    jobs = [Job(case, Measurement(case.name, peer.label), peer.tolerance or case.tolerance) for case, peer in peers]
    return Runner([shelf.timer(), *command], folder, jobs)
