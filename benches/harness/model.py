"""What a workload is: its data, the right answer, its peers and its bars."""
import dataclasses
import math
import pathlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np

BENCHES = pathlib.Path(__file__).resolve().parent.parent


def scalar(element: str) -> str:
    """The Dream type of the numbers in an element."""
    return element if element in ("float16", "int") else "float"


@dataclasses.dataclass
class Input:
    """A buffer of `rows` rows, in the device's layout. `values` repeats until it is full.

    With a prime period the reference stays cheap, and a wrong index still meets a wrong value.
    """

    name: str
    element: str
    values: np.ndarray
    rows: int = 0

    def __post_init__(self) -> None:
        self.rows = self.rows or len(self.values)
        stored = np.float16 if self.element == "float16" else np.float32
        self.values = self.values[: self.rows].astype(stored).astype(np.float32)
        self.width = self.values[0].size

    def exact(self) -> np.ndarray:
        return self.values.astype(np.float64)

    def repeats(self) -> np.ndarray:
        """How often each row of `values` stands in the buffer."""
        whole, rest = divmod(self.rows, len(self.values))
        return whole + (np.arange(len(self.values)) < rest)

    def save(self, folder: pathlib.Path) -> None:
        self.values.tofile(folder / self.name)


@dataclasses.dataclass
class Output:
    """A zeroed buffer of `rows` rows of `width` numbers, which is checked after one dispatch."""

    name: str
    element: str
    rows: int
    width: int = 1

    def windows(self) -> tuple[list[int], int]:
        """The first rows and the length of the parts to check: all of it, or 16 from its start to its end."""
        if self.rows * self.width <= 1 << 21:
            return [0], self.rows
        length = math.ceil((1 << 16) / self.width)
        return [(self.rows - length) * k // 15 for k in range(16)], length


@dataclasses.dataclass
class Layer:
    """A `GpuMlpWeights<float16>`."""

    name: str
    weights: Input
    biases: Input

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.width, self.weights.rows


@dataclasses.dataclass
class Gradients:
    """The `GpuMlpGradients` of a layer."""

    layer: Layer

    def __post_init__(self) -> None:
        self.name = f"{self.layer.name}_slopes"
        self.weights = Output(f"{self.name}.weights", "float", math.prod(self.layer.shape))
        self.biases = Output(f"{self.name}.biases", "float", self.layer.shape[1])


Argument = Input | Output | Layer | Gradients | int | float


@dataclasses.dataclass
class Spirv:
    """A peer in Slang or GLSL. Its bindings and push constants are the case's arguments, in order."""

    label: str
    source: str
    groups: tuple[int, ...]
    entry: str = "main"
    defines: tuple[str, ...] = ()
    extension: str = ""
    optimal_layers: bool = False
    subgroup_size: int = 0
    tolerance: float = 0.0
    """Replaces the case's, for a peer whose method is less exact."""


@dataclasses.dataclass
class Framework:
    """A function of `peers/with_LIBRARY.py`."""

    label: str
    library: str
    function: str
    compiled: bool = False
    options: Mapping[str, object] = dataclasses.field(default_factory=dict)
    """The function's keyword arguments."""


@dataclasses.dataclass
class Bar:
    """At most `limit` times the fastest peer whose label starts with `peer`, or dreamc's own time on `case`, which `peer` may name."""

    limit: float | None
    peer: str = ""
    case: str = ""
    device: str = ""
    first_call_s: float | None = None
    """A limit on the first dispatch, with no cache of compiled shaders."""


@dataclasses.dataclass
class Case:
    """One thing to time."""

    name: str
    shader: str
    threads: tuple[int, ...]
    """Empty if `shader` names a host function, which takes the device and the arguments."""
    arguments: Sequence[Argument]
    reference: Callable[[], list[np.ndarray]]
    """Gives each output in float64, for one period. It runs in another process."""
    tolerance: float
    peers: Sequence[Spirv | Framework]
    work: Mapping[str, float]
    """The least that it must do, in the units of `table.CEILINGS`."""
    bars: Sequence[Bar] = ()
    by_wall_clock: bool = False
    """For a host function whose own work counts too. All the cases of a program agree in this."""
    timed_shader: str = ""
    """For a host function of whose shaders only one counts."""
    built_limit: float | None = None
    """A bar for its shader as `dreamc build` writes it for the device's features, over `dreamc run`'s time."""

    def inputs(self) -> list[Input]:
        parts = [[it.weights, it.biases] if isinstance(it, Layer) else [it] for it in self.arguments]
        return [it for part in parts for it in part if isinstance(it, Input)]

    def outputs(self) -> list[Output]:
        parts = [[it.weights, it.biases] if isinstance(it, Gradients) else [it] for it in self.arguments]
        return [it for part in parts for it in part if isinstance(it, Output)]


@dataclasses.dataclass
class Program:
    """A Dream file, and cases that each use another of its shaders."""

    source: str
    cases: Sequence[Case]
    edits: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Text of the file, and what replaces it."""


@dataclasses.dataclass
class Measurement:
    case: str
    label: str
    device: str = ""
    """Set for dreamc, and empty for a peer."""
    ms: float | None = None
    first_call_s: float | None = None
    peak_bytes: int | None = None
    error: float | None = None
    failure: str = ""
    """A wrong result or a crash, either of which fails the run."""
    left_out: str = ""
    built_for: str = ""
    """The device, for a build that is run from its reflection."""
