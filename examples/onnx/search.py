"""Finds the lines of a text that are nearest in meaning to a question, with MiniLM.

    python examples/onnx/search.py "Where do I put my money?" --text notes.txt

It needs tokenizers and huggingface_hub.
"""

import argparse
import pathlib

import dreamc
import numpy as np
from sources import find
from tokenizers import Tokenizer

LINES = [
    "The bank pays three per cent on savings.",
    "Reeds grow along the bank of the river.",
    "Knead the dough, and let it rise for an hour.",
    "The night train leaves from the second platform.",
    "A telescope shows the four large moons of Jupiter.",
]
BATCH, MOST_TOKENS = 32, 256


def embed(model: dreamc.Model, tokenizer: Tokenizer, lines: list[str]) -> np.ndarray:
    """A unit vector for each line, in the direction of the mean of its tokens' vectors."""
    encoded = tokenizer.encode_batch(lines)
    tokens, mask = np.array([it.ids for it in encoded]), np.array([it.attention_mask for it in encoded])
    vectors = model(input_ids=tokens, attention_mask=mask, token_type_ids=np.zeros_like(tokens))
    sums = (vectors * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("question", nargs="?", default="Where do I put my money?")
    parser.add_argument("--text", type=pathlib.Path, help="a UTF-8 file with one passage on each line")
    parser.add_argument("--source", default="Xenova/all-MiniLM-L6-v2", help="a name on the hub, or a folder")
    parser.add_argument("--model", default="onnx/model.onnx", help="there; onnx/model_quantized.onnx is in int8")
    parser.add_argument("--device", help="as `dreamc run --device` takes it; the default is the CPU")
    args = parser.parse_args()

    lines = [line for line in args.text.read_text("utf-8-sig").splitlines() if line.strip()] if args.text else LINES
    model = dreamc.load(find(args.source, args.model), device=args.device)
    tokenizer = Tokenizer.from_file(find(args.source, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    texts = [args.question, *lines]
    vectors = np.concatenate([embed(model, tokenizer, texts[k : k + BATCH]) for k in range(0, len(texts), BATCH)])
    scores = vectors[1:] @ vectors[0]
    for k in np.argsort(-scores)[:3]:
        print(f"{scores[k]:5.2f}  {lines[k]}")


if __name__ == "__main__":
    main()
