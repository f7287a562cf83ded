"""A public function or shader, called as Python's own are."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from . import _core, _frameworks
from ._errors import CompileError
from ._operation import Groups, Operation
from ._trees import Tree, flatten, ports_of, unflatten

if TYPE_CHECKING:
    import inspect

    from ._module import Program
    from ._overloads import Overloads

_LARGEST_INT = 2**31 - 1
# Those that are in use, by their keys.
FUNCTIONS: WeakValueDictionary[str, Function | Overloads] = WeakValueDictionary()


class Entry:
    """An operation, and how a call's arguments and result stand for its ports."""

    def __init__(self, parameters: list[Tree], result: Tree | None, operation: Operation) -> None:
        self.parameters, self.result, self.operation = parameters, result, operation
        self.is_flat = all(form == "port" for form, _ in parameters)
        written = {port.source for port in operation.outputs if port.kind == "in_place"}
        self.written = [tree for tree in parameters if written.intersection(ports_of(tree))]
        self.writes_arrays = all(form == "port" for form, _ in self.written)

    def __del__(self) -> None:
        self.operation.release()

    def rebuild(self, outputs: Sequence[Any]) -> Any:
        """A function's result, or else what was written: nothing, one buffer, or a tuple of them."""
        if (result := self.result) is not None:
            return outputs[0] if result[0] == "port" else unflatten(result, outputs)
        if self.writes_arrays:
            return outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        if len(outputs) == 1 and self.written[0][0] == "port":
            return outputs[0]
        leaves = [None] * len(self.operation.inputs)
        for port, output in zip(self.operation.outputs, outputs):
            leaves[port.source] = output
        buffers = tuple(unflatten(tree, leaves) for tree in self.written)
        return buffers[0] if len(buffers) == 1 else buffers or None

    def seeds(self, seed: Any) -> list[Any]:
        """One for each output, from a value that is built as a result is."""
        leaves: list[Any] = []
        if self.result is not None:
            flatten(self.result, seed, "seed", self.operation.outputs, leaves)
            return leaves
        tree = self.written[0] if len(self.written) == 1 else ("sequence", self.written)
        flatten(tree, seed, "seed", self.operation.inputs, leaves)
        by_input = dict(zip(ports_of(tree), leaves))
        return [by_input[port.source] for port in self.operation.outputs]


class Function:
    """A public function or shader of a `Module`."""

    def __init__(
        self,
        program: Program,
        key: str,
        number: int,
        name: str,
        heading: str,
        comment: str,
        parameters: list[tuple[str, str, str | None]],
    ) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = f"{heading}\n\n{comment}".strip()
        self._program, self._key, self._number = program, key, number
        self._heading, self._parameters = heading, parameters
        self._names = [name for name, _, _ in parameters]
        self._defaults: dict[str, Any] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from . import _torch

            return _torch.trace(self, args, kwargs)
        entry = self._entry
        leaves, groups = self._bind(args, kwargs)
        return entry.rebuild(_frameworks.call(entry.operation, leaves, groups))

    def vjp(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Callable[..., dict[str, Any]]]:
        """Makes the call on NumPy's or CuPy's arrays, and also gives a function for its gradients.

        That is `backward(seed=None, wrt=None)`. The seed is the gradient of the result, and is ones unless given. It returns
        a dict with the gradient of each parameter that `wrt` names, or else of each that has one.
        """
        from ._gradients import Pullback

        entry = self._entry
        leaves, groups = self._bind(args, kwargs)
        pullback = Pullback(entry.operation, leaves, groups)
        trees = dict(zip(self._names, entry.parameters))
        operation = entry.operation
        varying = {k for k, port in enumerate(operation.inputs) if port.varies}
        # A routine's plain arguments are constants on its tape, which is an error only if they are asked for.
        usual = varying
        if operation.is_routine:
            layers = {k for tree in entry.parameters for k in ports_of(tree, only_layers=True)}
            usual = {k for k in varying if k in layers or operation.inputs[k].kind != "uniform"}

        def backward(seed: Any = None, wrt: str | Iterable[str] | None = None) -> dict[str, Any]:
            ports = usual if wrt is None else varying
            known = [name for name, tree in trees.items() if ports.intersection(ports_of(tree))]
            names = known if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
            if others := [name for name in names if name not in known]:
                raise ValueError(f"`{self.__name__}` has no parameter `{others[0]}` with a gradient")
            wanted = {port for name in names for port in ports_of(trees[name]) if port in ports}
            gradients = pullback.gradients(wanted, None if seed is None else entry.seeds(seed))
            return {name: unflatten(trees[name], gradients) for name in names}

        return entry.rebuild(pullback.outputs), backward

    @property
    def overloads(self) -> tuple[Function, ...]:
        """The public functions of its name, in the order in which they are declared."""
        return tuple(map(self._program.overload, self._program.numbers[self.__name__]))

    @cached_property
    def _entry(self) -> Entry:
        return self._program.entry(self._number, self._key)

    def _prepare(self) -> None:
        """Makes all that binding a call reads, for a tracer that cannot."""
        self._entry.operation.key_for_graph()
        for name in self._names:
            # A default that is missing is reported by the call that needs it.
            with contextlib.suppress(TypeError):
                self._default(name)

    def _bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Groups | None]:
        """One leaf for each input, as it was given, and a shader's workgroups."""
        entry, groups = self._entry, None
        if (size := entry.operation.workgroup_size) is not None:
            kwargs = dict(kwargs)
            groups = self._groups(size, len(args), kwargs)
        if kwargs or len(args) != len(self._names):
            args = self._positional(args, kwargs)
        if entry.is_flat:
            return list(args), groups
        leaves: list[Any] = []
        for name, tree, value in zip(self._names, entry.parameters, args):
            flatten(tree, value, name, entry.operation.inputs, leaves)
        return leaves, groups

    def _positional(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        function, names = self.__name__, self._names
        if len(args) > len(names):
            raise TypeError(
                f"`{function}` takes {len(names)} arguments ({', '.join(names)}), but was given {len(args)}"
            )
        for name in kwargs:
            if name not in names:
                raise TypeError(f"`{function}` has no parameter `{name}`; it has {', '.join(names) or 'none'}")
            if name in names[: len(args)]:
                raise TypeError(f"`{function}` was given `{name}` twice")
        return [*args, *(kwargs[name] if name in kwargs else self._default(name) for name in names[len(args) :])]

    def _default(self, name: str) -> Any:
        if name in self._defaults:
            return self._defaults[name]
        position = self._names.index(name)
        if (written := self._parameters[position][2]) is None:
            raise TypeError(f"`{self.__name__}` needs the argument `{name}`")
        try:
            found = self._program.library.default_value(self._number, position)
            self._defaults[name] = int(written) if found is None else _evaluated(*found[1:])
        except (CompileError, TypeError) as error:
            raise TypeError(f"`{name}` must be given, since only Dream can compute its default") from error
        return self._defaults[name]

    def _groups(self, size: Sequence[int], given: int, kwargs: dict[str, Any]) -> Groups:
        """Takes the grid out of `kwargs`. A parameter with one of its names comes first, unless it is passed by position."""
        # The usual grid, quickly.
        if len(kwargs) == 1 and given == len(self._names) and type(kwargs.get("threads")) is int:
            return (_count("threads", kwargs.pop("threads")) + size[0] - 1) // size[0], 1, 1
        words = [word for word in ("threads", "groups") if word in kwargs and word not in self._names[given:]]
        if len(words) != 1:
            raise TypeError(f"the shader `{self.__name__}` needs either `threads=` or `groups=`")
        word = words[0]
        grid = kwargs.pop(word)
        counts = [_count(word, count) for count in (grid if isinstance(grid, (tuple, list)) else (grid,))]
        if not 1 <= len(counts) <= 3:
            raise ValueError(f"`{word}` must have one to three axes, but has {len(counts)}")
        x, y, z = [*counts, 1, 1][:3]
        if word == "groups":
            return x, y, z
        return (x + size[0] - 1) // size[0], (y + size[1] - 1) // size[1], (z + size[2] - 1) // size[2]

    @property
    def __signature__(self) -> inspect.Signature | None:
        import inspect
        import keyword

        if any(keyword.iskeyword(name) or not name.isidentifier() for name in self._names):
            return None
        new, empty = inspect.Parameter, inspect.Parameter.empty
        parameters = [
            new(
                name,
                new.POSITIONAL_OR_KEYWORD,
                annotation=_Written(ty),
                default=_Written(default) if default else empty,
            )
            for name, ty, default in self._parameters
        ]
        if "@compute" in self._heading:
            words = [word for word in ("threads", "groups") if word not in self._names]
            parameters += [new(word, new.KEYWORD_ONLY, default=None) for word in words]
        return inspect.Signature(parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._program.overload, (self._number,)

    def __repr__(self) -> str:
        return f"<Dream function {self.__name__}>"


class _Written(str):
    """Dream text, shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _count(word: str, count: Any) -> Any:
    # A size that a framework is tracing stays a symbol. Dynamo shows one as an `int`.
    if type(count) is not int:
        if hasattr(count, "node") or hasattr(count, "dimension_as_value"):
            return count
        try:
            count = operator.index(count)
        except TypeError:
            raise TypeError(f"`{word}` must be one to three integers, not {type(count).__name__}") from None
    if not 0 <= count <= _LARGEST_INT:
        raise ValueError(f"`{word}` must be between 0 and {_LARGEST_INT}")
    return count


def _evaluated(result: Any, core: _core.Operation) -> Any:
    """The result of a function without parameters."""
    return _plain(unflatten(result, _frameworks.call(Operation(core, "", lambda: core), [], None)))


def _plain(value: Any) -> Any:
    """A result with Python's own numbers in place of NumPy's."""
    if isinstance(value, dict):
        return {field: _plain(part) for field, part in value.items()}
    return tuple(_plain(part) for part in value) if isinstance(value, tuple) else value.tolist()
