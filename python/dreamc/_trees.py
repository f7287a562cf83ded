"""Takes arguments apart into one leaf for each port, and puts results together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ._operation import Port

# "port" with its number, "layer" with two, "texture" with that of its texels and those of its sizes,
# "sequence" with trees, or "struct" with pairs of a name and a tree.
Tree = tuple[str, Any]

_MISSING = object()
# The `GpuTextureFormat` of 32-bit floats, by the number of channels.
_FLOAT_FORMATS = {1: 9, 2: 10, 3: 11, 4: 11}


def flatten(tree: Tree, value: Any, name: str, ports: Sequence[Port], leaves: list[Any]) -> None:
    """Appends the leaves of `value`, as they are."""
    form, parts = tree
    if form == "port":
        leaves.append(value)
    elif form == "layer":
        weight, bias = _layer(value, name)
        leaves += weight, [0.0] * ports[parts[1]].dimensions[0] if bias is None else bias
    elif form == "texture":
        leaves += value, *_texture_sizes(value, name, ports[parts[0]], is_storage=len(parts) == 2)
    elif form == "sequence":
        if isinstance(value, (str, Mapping)) or not hasattr(value, "__len__") or hasattr(value, "shape"):
            raise TypeError(f"`{name}` must be a tuple or a list of {len(parts)}, not {type(value).__name__}")
        if len(value) != len(parts):
            raise ValueError(f"`{name}` must have {len(parts)} parts, but has {len(value)}")
        for k, (part, item) in enumerate(zip(parts, value)):
            flatten(part, item, f"{name}[{k}]", ports, leaves)
    else:
        fields = [field for field, _ in parts]
        # PyTorch's dicts of parameters are no `Mapping`s.
        is_dict = hasattr(value, "keys") and "keys" not in fields or isinstance(value, Mapping)
        if is_dict and (others := [key for key in value if key not in fields]):
            raise TypeError(f"`{name}` has no field `{others[0]}`; it has {', '.join(fields)}")
        for field, part in parts:
            item = value.get(field, _MISSING) if is_dict else getattr(value, field, _MISSING)
            # An array's own attributes, such as `size` and `real`, are no fields.
            if item is _MISSING or hasattr(value, "__dlpack__"):
                raise TypeError(f"`{name}` lacks `{field}`: it must be a dict or a dataclass of {', '.join(fields)}")
            flatten(part, item, f"{name}.{field}", ports, leaves)


def _layer(value: Any, name: str) -> tuple[Any, Any]:
    if isinstance(value, (tuple, list)) and len(value) == 2:
        return value[0], value[1]
    if hasattr(value, "weight") and hasattr(value, "bias"):
        return value.weight, value.bias
    raise TypeError(f"`{name}` must be a `torch.nn.Linear` or a (weight, bias) pair, not {type(value).__name__}")


def _texture_sizes(value: Any, name: str, texels: Port, is_storage: bool) -> list[Any]:
    shape = tuple(getattr(value, "shape", ()))
    if is_storage:
        if len(shape) < 2 or shape[2:] != tuple(texels.dimensions):
            axes = ", ".join(["height", "width", *map(str, texels.dimensions)])
            raise ValueError(f"`{name}` must be an array of [{axes}], not of {list(shape)}")
        return [[shape[1], shape[0]]]
    channels = shape[2] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or 0 in shape or not 1 <= channels <= 4:
        raise ValueError(f"`{name}` must be an array of [height, width], or with 1 to 4 channels last, not of {list(shape)}")
    return [shape[1], shape[0], 1, 1, channels, _FLOAT_FORMATS[int(channels)]]


def unflatten(tree: Tree, leaves: Sequence[Any]) -> Any:
    form, parts = tree
    if form == "port":
        return leaves[parts]
    if form == "texture":
        return leaves[parts[0]]
    if form == "layer":
        return tuple(leaves[port] for port in parts)
    if form == "sequence":
        return tuple(unflatten(part, leaves) for part in parts)
    return {field: unflatten(part, leaves) for field, part in parts}


def ports_of(tree: Tree, only_layers: bool = False) -> list[int]:
    form, parts = tree
    if form == "port":
        return [] if only_layers else [parts]
    if form == "texture":
        return [] if only_layers else list(parts)
    if form == "layer":
        return list(parts)
    return [port for part in parts for port in ports_of(part if form == "sequence" else part[1], only_layers)]
