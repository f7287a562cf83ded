"""Calls on JAX's arrays, as custom calls of XLA.

One primitive runs an operation. Another stands for its tangents, and is linear in those of the inputs: it becomes the
forward derivative if it is evaluated, and the backward pass if it is transposed. Both are calls of the first again, so
derivatives nest.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import _batching, _core, _derivatives, _module
from ._numbers import check_conversion, check_range, host_array
from ._operation import Groups, Operation, Port, lookup

_TARGET = "dreamc"

if jax.__version_info__ < (0, 10):
    raise ImportError(f"dreamc needs JAX 0.10 or later, not {jax.__version__}")


class _Site(NamedTuple):
    """All of a call but its arrays. JAX's caches keep it for long, so it only names its operation."""

    key: str
    groups: Groups | None
    # For each input, its bytes if it is no array.
    numbers: tuple[bytes | None, ...]

    @property
    def operation(self) -> Operation:
        return lookup(self.key)

    def ports(self) -> list[Port]:
        """Those of the arrays."""
        return self.of_arrays(self.operation.inputs)

    def of_arrays(self, for_inputs: Sequence[Any]) -> list[Any]:
        return [item for item, numbers in zip(for_inputs, self.numbers) if numbers is None]

    def of_inputs(self, for_arrays: Sequence[Any]) -> list[Any]:
        """With `None` for each input that is no array."""
        rest = iter(for_arrays)
        return [next(rest) if numbers is None else None for numbers in self.numbers]

    def inputs(self, arrays: Sequence[Any]) -> list[Any]:
        return [array if numbers is None else numbers for array, numbers in zip(self.of_inputs(arrays), self.numbers)]

    def apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
        numbers = tuple(it if isinstance(it, bytes) else None for it in inputs)
        site = _Site(operation.key_for_graph(), self.groups, numbers)
        arrays = [jnp.asarray(array, port.storage) for port, array in zip(site.ports(), site.of_arrays(inputs))]
        outputs: Sequence[Any] = _run_p.bind(*_varying_alike(arrays), site=site)
        return outputs

    def zeros(self, port: Port, like: Any) -> Any:
        return jnp.zeros(_shape(port, like), port.storage)


def call(operation: Operation, inputs: list[Any], groups: Groups | None) -> list[Any]:
    if groups is not None and not all(isinstance(count, int) for count in groups):
        raise TypeError(
            f"the `threads` or `groups` of `{operation.name}` must be integers that are known while tracing"
        )
    for port in operation.outputs:
        _require_type(port)
    usable = [_usable(operation, port, value) for port, value in zip(operation.inputs, inputs)]
    outputs = _Site(operation.key, groups, ()).apply(operation, usable)
    return [it if port.kind == "in_place" else it.astype(port.dtype) for port, it in zip(operation.outputs, outputs)]


def _has_type(port: Port) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(port.storage) == port.storage)


def _require_type(port: Port) -> None:
    if not _has_type(port):
        raise TypeError(f"`{port.name}` holds {port.storage}, which JAX has only if `jax_enable_x64` is set")


def _usable(operation: Operation, port: Port, value: Any) -> Any:
    """An array that converts to `port.storage` with no loss of range, or the bytes of one element."""
    if isinstance(value, (list, tuple)) and any(isinstance(it, jax.core.Tracer) for it in jax.tree.leaves(value)):
        value = jnp.asarray(value)
    if not isinstance(value, (jax.Array, jax.core.Tracer)):
        array = host_array(port, value)
        # XLA compiles again for other bytes. They are worth that for a routine, which would have to wait for an array.
        if port.takes_numbers and array.shape == port.dimensions and (operation.is_routine or not _has_type(port)):
            return array.astype(port.dtype).tobytes()
        _require_type(port)
        return array
    _require_type(port)
    kinds = (("f", jnp.floating), ("i", jnp.integer), ("b", jnp.bool_))
    kind = next((kind for kind, types in kinds if jnp.issubdtype(value.dtype, types)), "other")
    check_conversion(port, kind, str(value.dtype))
    if not isinstance(value, jax.core.Tracer):
        check_range(port, value)
    elif port.dtype[0] in "iu" and not np.can_cast(value.dtype, port.dtype):
        if jax.typeof(value).weak_type:
            return _narrowed(port, value)
        raise TypeError(
            f"`{port.name}` takes {port.dtype}, which cannot hold every {value.dtype}; convert it with `astype`"
        )
    return value


def _narrowed(port: Port, value: Any) -> Any:
    """A traced Python integer has no type that its caller chose, so its range is checked as the call runs."""
    converted = value.astype(port.dtype)
    fits = (converted.astype(value.dtype) == value) & ((converted < 0) == (value < 0))
    return jnp.where(_assertion(f"`{port.name}` has a number outside the range of {port.dtype}")(fits), converted, 0)


@cache
def _assertion(message: str) -> Any:
    """A function that gives its argument back, or fails if that is false."""
    return _module.compile(f"""import system.testing;
public fun check(holds: bool): bool {{
    if !holds {{ Assert.fail("{message}"); }}
    return holds;
}}""").check


def _varying_alike(arrays: list[Any]) -> list[Any]:
    """Under `shard_map`, the gradient of an array that all devices share is summed where it is made to vary."""
    axes = [jax.typeof(array).manual_axis_type.varying for array in arrays]
    every = frozenset().union(*axes)
    return [
        it if own == every else jax.lax.pcast(it, tuple(every - own), to="varying") for it, own in zip(arrays, axes)
    ]


def _shape(port: Port, value: Any) -> tuple[int, ...]:
    return port.dimensions if isinstance(value, bytes) else tuple(value.shape)


def _custom_call(*arrays: Any, site: _Site) -> Sequence[Any]:
    operation, name = site.operation, f"{site.key} {site.groups} {site.numbers}"
    _core.xla_register(name, site.key, operation.core, site.groups, site.numbers)
    results, operands = _run_types(*map(jax.typeof, arrays), site=site), site.of_inputs(range(len(arrays)))
    aliases = {operands[port.source]: k for k, port in enumerate(operation.outputs) if port.kind == "in_place"}
    return jax.ffi.ffi_call(_TARGET, results, input_output_aliases=aliases)(*arrays, site=name)


def _run_types(*types: Any, site: _Site) -> list[Any]:
    """They vary over a mesh as the inputs do. XLA cannot split a custom call, so each device has them whole."""
    operation, first = site.operation, types[0]
    shapes = operation.output_shapes([_shape(*pair) for pair in zip(operation.inputs, site.inputs(types))])
    like = partial(first.update, weak_type=False, sharding=first.sharding.update(spec=jax.P()))
    return [like(shape=shape, dtype=np.dtype(port.storage)) for port, shape in zip(operation.outputs, shapes)]


def _run_jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, site: _Site) -> tuple[Sequence[Any], list[Any]]:
    operation, outputs = site.operation, _run_p.bind(*arrays, site=site)
    moving = [port for port, it in zip(site.ports(), tangents) if port.dtype[0] == "f" and not isinstance(it, ad.Zero)]
    if moving and not operation.is_differentiable and any(port.dtype[0] == "f" for port in operation.outputs):
        raise TypeError(
            f"`{operation.name}` is not `@differentiable`; mark it, or pass `{moving[0].name}` through `stop_gradient`"
        )
    found = iter(_linearized(arrays, tangents, site))
    moved = [next(found, None) if port.varies else None for port in operation.outputs]
    return outputs, [_zero(output) if tangent is None else tangent for output, tangent in zip(outputs, moved)]


def _zero(like: Any) -> Any:
    return ad.Zero(jax.typeof(like).to_tangent_aval())


def _linearized(arrays: Sequence[Any], tangents: Sequence[Any], site: _Site) -> Sequence[Any]:
    """A tangent for each output that varies, or none if all are zero."""
    varied = tuple(port.varies and not isinstance(it, ad.Zero) for port, it in zip(site.ports(), tangents))
    given = [tangent for tangent, is_varied in zip(tangents, varied) if is_varied]
    return _linear_p.bind(*arrays, *given, site=site, varied=varied) if given else []


def _gradients(
    site: _Site, arrays: Sequence[Any], wanted: Sequence[bool], seeds: Sequence[Any], framework: _derivatives.Framework
) -> list[Any]:
    """One for each of `arrays`, or `None`."""
    seeds = [None if isinstance(seed, ad.Zero) else seed for seed in seeds]
    found = _derivatives.vjp(
        framework, site.operation, site.inputs(arrays), list(map(bool, site.of_inputs(wanted))), seeds
    )
    return [None if it is None else _typed(it, jax.typeof(array)) for it, array in zip(site.of_arrays(found), arrays)]


def _typed(array: Any, ty: Any) -> Any:
    array = array.astype(ty.dtype)
    return jax.sharding.reshard(array, ty.sharding) if any(ty.sharding.spec) else array


def _run_transpose(seeds: Sequence[Any], *arrays: Any, site: _Site) -> list[Any]:
    """Where it is linear, its backward pass is its transpose, and needs no values for those inputs."""
    operation, wanted = site.operation, [ad.is_undefined_primal(array) for array in arrays]
    # A derivative is linear in its tangents and seeds, but the function's own inputs must be shown to be.
    unknown = [k for k, is_wanted in enumerate(site.of_inputs(wanted)[: operation.arity]) if is_wanted]
    for k in unknown:
        if not (operation.is_differentiable and operation.inputs[k].varies):
            raise _not_linear(operation, operation.inputs[k])
    values = [ad.zeros_like_aval(it.aval) if is_wanted else it for it, is_wanted in zip(arrays, wanted)]
    return _gradients(site, values, wanted, seeds, _Transposing(site, unknown))


class _Transposing:
    """A framework that refuses a derivative which reads the `unknown` inputs, and so may change with them."""

    def __init__(self, site: _Site, unknown: Sequence[int]) -> None:
        self.site, self.unknown = site, unknown

    def apply(self, operation: Operation, inputs: list[Any]) -> Sequence[Any]:
        for k in self.unknown:
            if operation.reads()[k]:
                raise _not_linear(self.site.operation, operation.inputs[k])
        return self.site.apply(operation, inputs)

    def zeros(self, port: Port, like: Any) -> Any:
        return self.site.zeros(port, like)


def _not_linear(operation: Operation, port: Port) -> TypeError:
    return TypeError(
        f"`{operation.name}` cannot be transposed, since it is not known to be linear in `{port.name}`; use `jax.vjp`"
    )


def _run_batch(axis: Any, arrays: Sequence[Any], axes: Sequence[int | None], *, site: _Site) -> tuple[Any, list[Any]]:
    operation = site.operation
    if all(own is None for own in axes):
        return _run_p.bind(*arrays, site=site), [None] * len(operation.outputs)
    arrays = [array if own is None else jnp.moveaxis(array, own, 0) for array, own in zip(arrays, axes)]
    batched = {k for k, own in enumerate(site.of_inputs(axes)) if own is not None}
    batch = _batching.Batch(operation, site.inputs(arrays), batched, axis.size)
    shapes = operation.output_shapes(batch.shapes)
    if batch.is_one_call:
        outputs = _run_p.bind(*site.of_arrays(batch.spread(jnp.broadcast_to)), site=site)
        return [it.reshape(axis.size, *shape) for it, shape in zip(outputs, shapes)], [0] * len(shapes)

    def one(members: dict[int, Any]) -> Any:
        return _run_p.bind(*(members.get(k, array) for k, array in enumerate(arrays)), site=site)

    return jax.lax.map(one, {k: arrays[k] for k, own in enumerate(axes) if own is not None}), [0] * len(shapes)


def _linear(*operands: Any, site: _Site, varied: tuple[bool, ...]) -> list[Any]:
    arrays, given = operands[: len(varied)], iter(operands[len(varied) :])
    tangents = site.of_inputs([next(given) if is_varied else None for is_varied in varied])
    _, found = _derivatives.jvp(site, site.operation, site.inputs(arrays), tangents)
    types = _linear_types(*map(jax.typeof, operands), site=site, varied=varied)
    found = [tangent for port, tangent in zip(site.operation.outputs, found) if port.varies]
    return [ad.zeros_like_aval(ty) if it is None else it.astype(ty.dtype) for it, ty in zip(found, types)]


def _linear_types(*types: Any, site: _Site, varied: tuple[bool, ...]) -> list[Any]:
    return [ty for port, ty in zip(site.operation.outputs, _run_types(*types[: len(varied)], site=site)) if port.varies]


def _linear_jvp(
    operands: Sequence[Any], tangents: Sequence[Any], *, site: _Site, varied: tuple[bool, ...]
) -> tuple[Any, Any]:
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero) and tangent.dtype.kind == "f"]

    def along(values: dict[int, Any]) -> list[Any]:
        return _linear(*(values.get(k, it) for k, it in enumerate(operands)), site=site, varied=varied)

    return jax.jvp(along, ({k: operands[k] for k in moving},), ({k: tangents[k] for k in moving},))


def _linear_transpose(seeds: Sequence[Any], *operands: Any, site: _Site, varied: tuple[bool, ...]) -> list[Any]:
    arrays, given, rest = operands[: len(varied)], iter(operands[len(varied) :]), iter(seeds)
    for port, array in zip(site.ports(), arrays):
        if ad.is_undefined_primal(array):
            raise _not_linear(site.operation, port)
    wanted = [is_varied and ad.is_undefined_primal(next(given)) for is_varied in varied]
    seeds = [next(rest) if port.varies else None for port in site.operation.outputs]
    found = _gradients(site, arrays, wanted, seeds, site)
    return [None] * len(arrays) + [gradient for gradient, is_varied in zip(found, varied) if is_varied]


def _linear_batch(axis: Any, operands: Sequence[Any], axes: Sequence[int | None], **params: Any) -> tuple[Any, Any]:
    if all(own is None for own in axes):
        outputs = _linear_p.bind(*operands, **params)
        return outputs, [None] * len(outputs)
    outputs = jax.vmap(partial(_linear, **params), in_axes=tuple(axes))(*operands)
    return outputs, [0] * len(outputs)


def _primitive(name: str, expansion: Any, static: list[str], types: Any, jvp: Any, transpose: Any, batch: Any) -> Any:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(jax.jit(expansion, static_argnames=static))
    primitive.def_abstract_eval(types)
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(primitive, mlir.lower_fun(expansion, multiple_results=True), platform)
    ad.primitive_jvps[primitive], ad.primitive_transposes[primitive] = jvp, transpose
    batching.fancy_primitive_batchers[primitive] = batch
    return primitive


_run_p = _primitive("dreamc", _custom_call, ["site"], _run_types, _run_jvp, _run_transpose, _run_batch)
_linear_p = _primitive(
    "dreamc_linear", _linear, ["site", "varied"], _linear_types, _linear_jvp, _linear_transpose, _linear_batch
)
for _platform, _handler in zip(("cpu", "CUDA"), _core.xla_handlers()):
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler), platform=_platform)
