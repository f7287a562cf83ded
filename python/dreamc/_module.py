"""A compiled program, whose attributes are its public functions and shaders."""

from __future__ import annotations

import hashlib
import os
import types
import warnings
from typing import TYPE_CHECKING, Any

from . import _core
from ._function import Function

if TYPE_CHECKING:
    from ._core import _File, _Imports


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Module:
    """Compiles a Dream file, with all that it imports.

    Arrays on the host run on the CPU, unless `device` names another as `dreamc run --device` does.
    """
    name = os.fsdecode(path)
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
    module = _module(root, library.imports, device, library)
    for name, function in list(vars(module).items()):
        if isinstance(function, Function) and function._program is module.__program__:
            vars(module)[name] = function._renewed()
    return module


# A program is compiled for each device once, however often it is loaded or unpickled. Only its routines start
# anew at each load.
_MODULES: dict[str, Module] = {}


def _module(root: _File, imports: _Imports, device: str | None, library: _core.Library | None = None) -> Module:
    key = hashlib.sha256(repr((_core.__version__, root, imports, device)).encode()).hexdigest()[:24]
    if key not in _MODULES:
        program = Program(library or _core.Library(root, imports, device), key, root, imports, device)
        _MODULES.setdefault(key, Module(program))
    return _MODULES[key]


class Program:
    """What a module was made from. It is kept apart, so that no function's name can hide it."""

    def __init__(self, library: _core.Library, key: str, root: _File, imports: _Imports, device: str | None) -> None:
        self.library, self.key, self.root, self.imports, self.device = library, key, root, imports, device

    def __reduce__(self) -> tuple[Any, ...]:
        return _program, (self.root, self.imports, self.device)

    def function(self, name: str) -> Function:
        function: Function = vars(_MODULES[self.key])[name]
        return function

    def evaluate(self, heading: str, ty: str, expression: str) -> Any:
        """The value of a Dream expression, in the file that has this heading."""
        name = f"value_{self.key}"
        function = f"\npublic fun {name}(): {ty} {{ return {expression}; }}\n".encode()

        def extended(file: _File) -> _File:
            return (file[0], file[1], file[2] + function) if heading.encode() in file[2] else file

        imports = {path: extended(file) for path, file in self.imports.items()}
        return getattr(_module(extended(self.root), imports, None), name)()


def _program(root: _File, imports: _Imports, device: str | None) -> Program:
    return _module(root, imports, device).__program__


class Module(types.ModuleType):
    """A compiled Dream program, from `load` or `compile`. Its attributes are its public functions and shaders."""

    def __init__(self, program: Program) -> None:
        exports = program.library.exports()
        names = [export[0] for export in exports]
        super().__init__(program.root[0])
        self.__program__ = program
        self.__all__ = list(dict.fromkeys(names))
        for number, (name, heading, comment, parameters) in enumerate(exports):
            vars(self)[name] = Function(program, number, name, heading, comment, parameters, names.count(name) > 1)

    def __getattr__(self, name: str) -> Function:
        known = ", ".join(self.__all__) or "none"
        raise AttributeError(f"{self.__name__} has no public function `{name}`; it has {known}", name=name, obj=self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _module, (self.__program__.root, self.__program__.imports, self.__program__.device)

    def __repr__(self) -> str:
        return f"<Dream module {self.__name__!r}>"
