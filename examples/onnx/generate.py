"""Continues a text with GPT-2. The keys and values of the earlier tokens never leave the device.

    python examples/onnx/export.py gpt2 openai-community/gpt2 gpt2.onnx
    python examples/onnx/generate.py gpt2.onnx "The lighthouse keeper"

It needs tokenizers and huggingface_hub.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import dreamc
import numpy as np
from sources import find
from tokenizers import Tokenizer


def greedy(model: dreamc.Model, tokens: list[int], count: int) -> Iterator[int]:
    """The likeliest next token, `count` times."""
    cache: dict[str, Any] = {
        name: np.zeros((1, int(info.shape[1]), 0, int(info.shape[3])), info.dtype)
        for name, info in model.inputs.items()
        if name.startswith("past.") and info.shape
    }
    successors = {name: name.replace("past", "present") for name in cache}
    for _ in range(count):
        outputs = model.run({"input_ids": [tokens], **cache}, keep=successors.values())
        cache = {name: outputs[successor] for name, successor in successors.items()}
        tokens = [int(outputs["logits"].argmax())]
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the file that export.py wrote")
    parser.add_argument("prompt", nargs="?", default="The lighthouse keeper")
    parser.add_argument("--tokens", type=int, default=50, help="how many to add")
    parser.add_argument("--source", default="openai-community/gpt2", help="the tokenizer's name on the hub, or folder")
    parser.add_argument("--device", help="as `dreamc run --device` takes it; the default is the CPU")
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(find(args.source, "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt or "<|endoftext|>").ids
    model = dreamc.load(args.model, device=args.device)
    print(tokenizer.decode([*prompt, *greedy(model, prompt, args.tokens)]))


if __name__ == "__main__":
    main()
