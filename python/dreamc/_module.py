"""A compiled program, whose attributes are its public functions and shaders."""

from __future__ import annotations

import functools
import hashlib
import os
import types
import warnings
from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from . import _core
from ._function import FUNCTIONS, Entry, Function
from ._onnx import Model
from ._operation import Operation
from ._overloads import Overloads

if TYPE_CHECKING:
    from ._core import _File, _Imports

# So many of the latest modules stay, even if nothing holds them. A worker unpickles its function anew for each task.
_RECENT_MODULES = 8


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Any:
    """Compiles a Dream file and all that it imports into a `Module`, or reads an `.onnx` file as a `Model`.

    Arrays on the host run on the CPU, unless `device` names another as `dreamc run --device` does.
    """
    name = os.fsdecode(path)
    if name.lower().endswith(".onnx"):
        return Model(name, device)
    with open(name, "rb") as file:
        source = file.read(_core.MAX_FILE_BYTES + 1)
    return _compiled((_text(name), _text(os.path.realpath(name)), source), device)


def compile(source: str, *, device: str | None = None) -> Module:
    """The same as `load` for a program's text, whose imports are found from the current folder."""
    if not isinstance(source, str):
        raise TypeError(f"`source` must be a str, not {type(source).__name__}; `dreamc.load` reads a file")
    return _compiled(("<source>", "<source>", source.encode(errors="surrogatepass")), device)


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def _compiled(root: _File, device: str | None) -> Module:
    device = None if device == "cpu" else device
    library = _core.Library(root, None, device)
    for warning in library.warnings:
        warnings.warn(warning.rstrip(), stacklevel=3)
    module = _module(Source(root, library.imports, device), library)
    program = module.__program__
    # Only its routines start anew at each load, since a failed call may have spoilt their globals.
    program.renew_routines()
    for name in module.__all__:
        if isinstance(vars(module).get(name), (Function, Overloads)) and vars(module)[name]._program is program:
            vars(module)[name] = program.function(name)
    return module


class Source(NamedTuple):
    """All that a program is made from."""

    root: _File
    imports: _Imports
    device: str | None

    def operation(self, position: int) -> _core.Operation:
        return _core.Library(*self).entry(position)[2]


# While a program is in use, loading or unpickling it again gives the same objects. Neither holds the other in a cycle.
_PROGRAMS: WeakValueDictionary[str, Program] = WeakValueDictionary()
_MODULES: WeakValueDictionary[str, Module] = WeakValueDictionary()


def _module(source: Source, library: _core.Library | None = None) -> Module:
    key = hashlib.sha256(repr((_core.__version__, *source)).encode()).hexdigest()[:24]
    if (module := _MODULES.get(key)) is None:
        program = _PROGRAMS.get(key) or Program(library or _core.Library(*source), key, source)
        module = _MODULES.setdefault(key, Module(_PROGRAMS.setdefault(key, program)))
    return _kept_for_a_while(module)


@functools.lru_cache(_RECENT_MODULES)
def _kept_for_a_while(module: Module) -> Module:
    return module


class Program:
    """What a module's functions share. It is kept apart, so that no function's name can hide it."""

    def __init__(self, library: _core.Library, key: str, source: Source) -> None:
        self.library, self.key, self.source, self.public = library, key, source, library.public()
        # For each name, the positions of its overloads.
        self.numbers: dict[str, list[int]] = {}
        for number, (name, *_) in enumerate(self.public):
            self.numbers.setdefault(name, []).append(number)
        self._renewals = Counter[int]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _program, (self.source,)

    def function(self, name: str) -> Function | Overloads:
        functions = [self.overload(number) for number in self.numbers[name]]
        if len(functions) == 1:
            return functions[0]
        key = " ".join(function._key for function in functions)
        return FUNCTIONS.get(key) or FUNCTIONS.setdefault(key, Overloads(key, functions))

    def overload(self, number: int) -> Any:
        key = self._key_of(number)
        return FUNCTIONS.get(key) or FUNCTIONS.setdefault(key, Function(self, key, number, *self.public[number]))

    def _key_of(self, number: int) -> str:
        return f"{self.key}.{self.public[number][0]}.{number}.{self._renewals[number]}"

    def renew_routines(self) -> None:
        """Each that has run becomes another object with another key, since JAX and PyTorch remember what they traced by those."""
        for number in range(len(self.public)):
            function = FUNCTIONS.get(self._key_of(number))
            if isinstance(function, Function) and "_entry" in vars(function) and function._entry.operation.is_routine:
                self._renewals[number] += 1

    def entry(self, number: int, key: str) -> Entry:
        parameters, result, core = self.library.entry(number)
        return Entry(parameters, result, Operation(core, key, functools.partial(self.source.operation, number)))


def _program(source: Source) -> Program:
    return _module(source).__program__


class Module(types.ModuleType):
    """A compiled Dream program, from `load` or `compile`. Its attributes are its public functions and shaders."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.source.root[0])
        self.__program__ = program
        self.__all__ = list(program.numbers)
        vars(self).update({name: program.function(name) for name in program.numbers})

    def __getattr__(self, name: str) -> Function:
        known = ", ".join(self.__all__) or "none"
        raise AttributeError(f"{self.__name__} has no public function `{name}`; it has {known}", name=name, obj=self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _module, (self.__program__.source,)

    def __repr__(self) -> str:
        return f"<Dream module {self.__name__!r}>"
