"""Whole networks from ONNX files, beside PyTorch on a GPU and ONNX Runtime on the CPU."""

import json
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import numpy as np

from . import frameworks
from .fitter import timed
from .markdown import show, verdict
from .model import BENCHES, Measurement

NAMES = {
    "minilm": "MiniLM, {batch} x {size} tokens",
    "resnet": "ResNet-50, {batch} x {size}^2",
    "gpt2": "GPT-2, a token for {batch}",
}
# Of the largest output.
TOLERANCE = 1e-4
START_MS = 1500


def bar(device: str, batch: int) -> tuple[str, float]:
    """The peer's label, and the most that the ratio may be."""
    if device == "cuda":
        return "PyTorch", 1.0 if batch == 1 else 1.5
    return ("ONNX Runtime", 2.0) if device == "cpu" else ("dreamc, cuda", 1.5)


def measure_network(
    kind: str, path: pathlib.Path, devices: Sequence[str], small: bool, body: list[list[str]]
) -> list[Measurement]:
    command = [
        sys.executable,
        str(BENCHES / "peers" / "onnx_models.py"),
        kind,
        str(path),
        *devices,
        *["--small"] * small,
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    rows = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    times = {(it["batch"], it["size"], it["label"]): it["ms"] for it in rows}
    measurements = (
        [Measurement(kind, "onnx", failure=result.stderr.strip()[-1500:] or "it crashed")] if result.returncode else []
    )
    for it in sorted(
        rows, key=lambda it: list(dict.fromkeys(key[:2] for key in times)).index((it["batch"], it["size"]))
    ):
        case, failure = (
            NAMES[kind].format(**it),
            "" if it["error"] <= TOLERANCE else f"wrong result: {it['error']:.1e} of the largest",
        )
        measurements.append(Measurement(case, it["label"], it["device"], it["ms"], error=it["error"], failure=failure))
        peer, limit = bar(it["device"], it["batch"])
        peer_ms = times.get((it["batch"], it["size"], peer)) if it["device"] else None
        cells = (
            ["", "FAILED"]
            if failure
            else verdict(it["ms"], peer_ms, peer, limit if it["has_bar"] else None)
            if peer_ms
            else ["", ""]
        )
        body.append([case, it["label"], f"{it['ms']:.3f}", *cells, f"{it['error']:.0e}" if it["device"] else ""])
    return measurements


def measure_start(dreamc: pathlib.Path, path: pathlib.Path, device: str, body: list[list[str]]) -> Measurement:
    """The best of several processes, of which the first fills the caches."""
    np.save(tokens := path.with_suffix(".npy"), np.ones((1, 12), np.int64))
    given = [f"--input={name}={tokens}" for name in ("input_ids", "attention_mask", "token_type_ids")]
    runs = [timed(str(dreamc), "infer", str(path), "--device", device, *given) for _ in range(4)]
    ms, result = min(ms for ms, _ in runs[1:]), runs[-1][1]
    failure = result.stderr.strip()[-1500:] or "it crashed" if result.returncode else ""
    verdict = "FAILED" if failure else f"{START_MS} ms: {'met' if ms <= START_MS else 'MISSED'}"
    body.append(["MiniLM, from the process's start", f"dreamc, {device}", f"{ms:.0f}", "", verdict, ""])
    return Measurement("MiniLM's start", f"dreamc, {device}", device, ms, failure=failure)


def measure_models(dreamc: pathlib.Path, devices: Sequence[str], small: bool) -> list[Measurement]:
    if lacks := [
        lack for name in ("dreamc", "torch", "transformers", "onnx", "onnxruntime") if (lack := frameworks.lack(name))
    ]:
        return [Measurement("onnx", "dreamc and its peers", left_out=lacks[0])]
    gpus = [device for device in devices if device != "cpu"]
    measurements: list[Measurement] = []
    body: list[list[str]] = []
    with tempfile.TemporaryDirectory() as scratch:
        paths = {kind: pathlib.Path(scratch) / f"{kind}.onnx" for kind in NAMES}
        for kind in NAMES if gpus else ():
            measurements += measure_network(kind, paths[kind], gpus, small, body)
        measurements += measure_network("minilm", paths["minilm"], ["cpu"], small, body)
        measurements += [measure_start(dreamc, paths["minilm"], device, body) for device in [*gpus, "cpu"]]
    show(["ONNX", "By", "ms", "Ratio", "Bar", "Error"], body)
    return measurements
