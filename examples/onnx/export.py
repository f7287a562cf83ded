"""Writes GPT-2, ResNet-50 or MiniLM as an ONNX file, from weights on the Hugging Face hub or in a folder.

    python examples/onnx/export.py gpt2 openai-community/gpt2 gpt2.onnx
    python examples/onnx/export.py resnet microsoft/resnet-50 resnet.onnx

It needs torch, transformers and onnx. The other examples here run what it writes.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor


class Decoder(torch.nn.Module):
    """Takes new tokens and each layer's earlier keys and values. Gives the last token's logits, and the longer cache."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        body, present = self.model.transformer, []
        done, (batch, count) = past[0].shape[2], tokens.shape
        places = torch.arange(count, device=tokens.device) + done
        is_visible = torch.arange(done + count, device=tokens.device) <= places[:, None]
        x = body.wte(tokens) + body.wpe(places)
        for block, old_keys, old_values in zip(body.h, past[::2], past[1::2]):
            heads, size = block.attn.num_heads, block.attn.head_dim
            parts = block.attn.c_attn(block.ln_1(x)).split(heads * size, dim=2)
            queries, keys, values = (part.reshape(batch, count, heads, size).transpose(1, 2) for part in parts)
            present += [torch.cat([old_keys, keys], 2), torch.cat([old_values, values], 2)]
            mixed = torch.nn.functional.scaled_dot_product_attention(queries, present[-2], present[-1], is_visible)
            x = x + block.attn.c_proj(mixed.transpose(1, 2).reshape(batch, count, heads * size))
            x = x + block.mlp(block.ln_2(x))
        return self.model.lm_head(body.ln_f(x[:, -1])), *present


class Classifier(torch.nn.Module):
    """Gives the logits, and the features after each of the four stages."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        result = self.model(pixels, output_hidden_states=True)
        return result.logits, *result.hidden_states[1:]


class Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids).last_hidden_state


class Interface(NamedTuple):
    module: torch.nn.Module
    # For each input, an example and the names of the axes that vary.
    inputs: dict[str, tuple[Tensor, dict[int, str]]]
    outputs: list[str]


def decoder(model: Any) -> Interface:
    config = model.config
    names = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    shape = (2, config.n_head, 5, config.n_embd // config.n_head)
    cache = {f"past.{name}": (torch.zeros(shape), {0: "batch", 2: "past"}) for name in names}
    tokens = torch.zeros(2, 3, dtype=torch.int64), {0: "batch", 1: "tokens"}
    return Interface(Decoder(model), {"input_ids": tokens, **cache}, ["logits", *(f"present.{name}" for name in names)])


def classifier(model: Any) -> Interface:
    pixels = torch.zeros(2, 3, 224, 224), {0: "batch", 2: "height", 3: "width"}
    return Interface(Classifier(model), {"pixels": pixels}, ["logits", "stage1", "stage2", "stage3", "stage4"])


def encoder(model: Any) -> Interface:
    mask = torch.ones(2, 7, dtype=torch.int64).tril(4)
    names = ("input_ids", "attention_mask", "token_type_ids")
    return Interface(
        Encoder(model), {name: (mask.clone(), {0: "batch", 1: "tokens"}) for name in names}, ["last_hidden_state"]
    )


KINDS: dict[str, tuple[Any, Callable[[Any], Interface]]] = {
    "gpt2": (transformers.AutoModelForCausalLM, decoder),
    "resnet": (transformers.AutoModelForImageClassification, classifier),
    "minilm": (transformers.AutoModel, encoder),
}


def export(interface: Interface, path: str) -> None:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            interface.module.eval(),
            tuple(example for example, _ in interface.inputs.values()),
            path,
            input_names=list(interface.inputs),
            output_names=interface.outputs,
            dynamic_axes={name: axes for name, (_, axes) in interface.inputs.items()},
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("source", help="a name on the hub, or a folder")
    parser.add_argument("path", help="the file to write")
    args = parser.parse_args()
    loader, describe = KINDS[args.kind]
    export(describe(loader.from_pretrained(args.source)), args.path)


if __name__ == "__main__":
    main()
