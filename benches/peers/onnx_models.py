"""Times one network in PyTorch, in ONNX Runtime and in dreamc, and prints a line of JSON for each measurement.

The networks have the published sizes and seeded random weights, so nothing is downloaded. All compute in `float`, with
TF32 off. Inputs and outputs stay on the device, and each run or token is waited for.
"""

import argparse
import copy
import json
import pathlib
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dreamc
import numpy as np
import torch
import transformers

sys.path.append(str(pathlib.Path(__file__).parents[2] / "examples" / "onnx"))
import export

PROMPT, TOKENS = 32, 96
# A batch, and the tokens or the side of a picture. The bars are on the first two.
SIZES = {
    "minilm": [(1, 128), (32, 128), (1, 12), (3, 37), (8, 512), (256, 16)],
    "resnet": [(1, 224), (32, 224), (5, 131), (1, 1024)],
    "gpt2": [(1, TOKENS), (32, TOKENS), (5, TOKENS)],
}
SMALL_SIZES = {"minilm": [(1, 16), (2, 16)], "resnet": [(1, 32), (2, 32)], "gpt2": [(1, 3), (2, 3)]}
# The shapes on the CPU device, which runs only MiniLM.
CPU_SIZES = 4

# Does one run, and gives what reads its first output.
Run = Callable[[], Callable[[], np.ndarray]]


def network(kind: str, small: bool) -> Any:
    torch.manual_seed(0)
    if kind == "resnet":
        config = transformers.ResNetConfig(
            num_labels=1000, **({"depths": [1] * 4, "hidden_sizes": [32] * 4} if small else {})
        )
        return transformers.ResNetForImageClassification(config).eval()
    if kind == "gpt2":
        config = transformers.GPT2Config(**({"n_layer": 1, "n_embd": 48, "vocab_size": 1000} if small else {}))
        return transformers.GPT2LMHeadModel(config).eval()
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=1 if small else 6, intermediate_size=1536)
    return transformers.BertModel(config, add_pooling_layer=False).eval()


def inputs(kind: str, batch: int, size: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(1)
    if kind == "resnet":
        return {"pixels": random.standard_normal((batch, 3, size, size), np.float32)}
    tokens = random.integers(0, 1000, (batch, size + (PROMPT if kind == "gpt2" else 0)))
    if kind == "gpt2":
        return {"input_ids": tokens}
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}


def pieces(tokens: np.ndarray) -> list[np.ndarray]:
    return [np.ascontiguousarray(it) for it in np.split(tokens, range(PROMPT, tokens.shape[1]), axis=1)]


def on_torch(kind: str, model: Any, device: str, given: dict[str, np.ndarray], is_ours: bool) -> Run:
    """Through tensors. For GPT-2 the prompt is run here, and a run is all the tokens after it."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None

    def once(*tensors: Any) -> Any:
        result = model(*tensors)
        wait()
        return (result[0] if isinstance(result, tuple) or not is_ours else result).cpu

    if kind != "gpt2":
        tensors = [torch.from_numpy(it).to(device) for it in given.values()]
        return lambda: once(*tensors)
    prompt, *steps = (torch.from_numpy(it).to(device) for it in pieces(given["input_ids"]))
    if is_ours:
        _, *start = model(prompt, *(torch.from_numpy(it).to(device) for it in empty_cache(model, len(prompt)).values()))
    else:
        start = model(prompt, use_cache=True).past_key_values

    def generate() -> Any:
        cache = copy.deepcopy(start) if not is_ours else start
        for step in steps:
            if is_ours:
                logits, *cache = model(step, *cache)
            else:
                logits = model(step, past_key_values=cache, use_cache=True).logits[:, -1]
            wait()
        return logits.cpu

    return generate


def empty_cache(model: dreamc.Model, batch: int) -> dict[str, np.ndarray]:
    shapes = {name: info.shape for name, info in model.inputs.items() if name.startswith("past.")}
    return {
        name: np.zeros((batch, int(shape[1]), 0, int(shape[3])), np.float32) for name, shape in shapes.items() if shape
    }


def on_device(kind: str, model: dreamc.Model, given: dict[str, np.ndarray]) -> Run:
    def run(values: dict[str, Any]) -> list[Any]:
        return list(model.run(values, keep=model.outputs).values())

    if kind != "gpt2":
        uploaded = {name: model.upload(name, array) for name, array in given.items()}
        return lambda: run(uploaded)[0].__array__
    prompt, *steps = pieces(given["input_ids"])
    _, *start = run({"input_ids": prompt, **empty_cache(model, len(prompt))})

    def generate() -> Any:
        cache = start
        for step in steps:
            logits, *cache = run(dict(zip(model.inputs, [step, *cache])))
        return logits.__array__

    return generate


def timed(run: Run, seconds: float) -> tuple[float, np.ndarray]:
    """The median in milliseconds, after as long again to bring the clocks up."""
    read = run()
    for _ in range(2):
        times: list[float] = []
        end = time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 2:
            read = run()
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times), np.asarray(read())


def contenders(
    kind: str, original: Any, path: str, devices: list[str]
) -> Iterator[tuple[str, str, Callable[[Any], Run]]]:
    """Each with its label, and the device if it is dreamc. The first on a kind of device is the peer of the rest."""
    if gpus := [device for device in devices if device != "cpu"]:
        place = "cuda" if "cuda" in gpus else "cpu"
        yield "PyTorch", "", lambda given: on_torch(kind, original.to(place), place, given, is_ours=False)
        if place == "cuda":
            guest = dreamc.load(path)
            yield "dreamc on PyTorch's tensors", "cuda", lambda given: on_torch(kind, guest, place, given, is_ours=True)
    if "cpu" in devices:
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        yield "ONNX Runtime", "", lambda given: lambda: session.run(None, given)[0].__array__
    for device in devices:
        model = dreamc.load(path, device=device)
        yield f"dreamc, {device}", device, lambda given, model=model: on_device(kind, model, given)  # type: ignore[misc]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SIZES)
    parser.add_argument("path", help="where to write the model")
    parser.add_argument("devices", nargs="+")
    parser.add_argument("--small", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    original = network(args.kind, args.small)
    export.export(export.KINDS[args.kind][1](original), args.path)
    sizes = (SMALL_SIZES if args.small else SIZES)[args.kind][: CPU_SIZES if args.devices == ["cpu"] else None]
    expected: dict[int, np.ndarray] = {}
    with torch.inference_mode():
        for label, device, prepare in contenders(args.kind, original.eval(), args.path, args.devices):
            for number, (batch, size) in enumerate(sizes):
                ms, found = timed(prepare(inputs(args.kind, batch, size)), 0.02 if args.small else 0.3)
                wanted = expected.setdefault(number, found)
                error = float(np.abs(found - wanted).max() / np.abs(wanted).max())
                row = {
                    "batch": batch,
                    "size": size,
                    "has_bar": number < 2,
                    "label": label,
                    "device": device,
                    "error": error,
                }
                print(json.dumps(row | {"ms": ms / (size if args.kind == "gpt2" else 1)}), flush=True)


if __name__ == "__main__":
    main()
