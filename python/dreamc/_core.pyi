"""The part of the package that is written in Rust."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn, TypeAlias, final

__version__: str
MAX_FILE_BYTES: int

_Kind: TypeAlias = Literal["mapped", "uniform", "whole", "written", "in_place", "like"]
_Role: TypeAlias = Literal["same", "tangent_of_input", "tangent_of_output", "seed_of_output", "gradient_of_input"]
# Name, dtype, dimensions, kind, the kind's input, role, the role's port, whether it varies, whether it takes numbers.
_Port: TypeAlias = tuple[str, str, list[int], _Kind, int, _Role, int, bool, bool]
# The first number's address, the shape, and the strides in numbers, or `None` if it is contiguous.
_View: TypeAlias = tuple[int, Sequence[int], Sequence[int] | None]
_Tree: TypeAlias = tuple[str, Any]
# Its parameters, its result, and what runs it.
_Entry: TypeAlias = tuple[list[_Tree], _Tree | None, Operation]
# Its name, its identity and its bytes.
_File: TypeAlias = tuple[str, str, bytes]
# By the importer's name, and the path that it asks for.
_Imports: TypeAlias = dict[tuple[str, str], _File]

@final
class Library:
    def __new__(cls, root: _File, imports: _Imports | None, device: str | None) -> Library: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def imports(self) -> _Imports: ...
    def public(self) -> list[tuple[str, str, str, list[tuple[str, str, str | None]]]]: ...
    def entry(self, position: int) -> _Entry: ...
    def default_value(self, position: int, parameter: int) -> _Entry | None: ...

@final
class Operation:
    @property
    def name(self) -> str: ...
    @property
    def workgroup_size(self) -> list[int] | None: ...
    @property
    def is_differentiable(self) -> bool: ...
    @property
    def is_routine(self) -> bool: ...
    def ports(self) -> tuple[list[_Port], list[_Port]]: ...
    def forward(self, varied: Sequence[bool]) -> Operation: ...
    def backward(self, varied: Sequence[bool], seeded: Sequence[bool]) -> Operation: ...
    def blind_writes(self) -> list[bool]: ...
    def reads(self) -> list[bool]: ...
    def output_shapes(self, shapes: Sequence[Sequence[int]]) -> list[tuple[int, ...]]: ...
    def run(
        self,
        inputs: Sequence[_View | bytes | float],
        outputs: Sequence[_View],
        groups: Sequence[int] | None = None,
        cuda: int = -1,
        stream: int = 0,
        allocate: Callable[[int], tuple[object, int]] | None = None,
        /,
    ) -> None: ...

@final
class Tensors:
    def __new__(
        cls,
        exchange: object,
        types: Sequence[type],
        dtypes: dict[str, Any],
        stream: Callable[[int], int] | None,
        allocator: Callable[[int], Callable[[int], tuple[object, int]]],
    ) -> Tensors: ...
    def call(
        self, operation: Operation, inputs: list[Any], groups: Sequence[int] | None, records: bool, /
    ) -> list[Any] | None: ...

def wait(ordinal: int, stream: int) -> None: ...
def describe(capsule: object) -> tuple[int, list[int], list[int] | None, tuple[int, int, int], bool]: ...
def run_command(arguments: Sequence[str]) -> NoReturn: ...
def xla_handlers() -> tuple[int, int]: ...
def xla_register(
    name: str, key: str, operation: Operation, groups: Sequence[int] | None, numbers: Sequence[bytes | None]
) -> None: ...
