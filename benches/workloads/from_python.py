"""Work that goes through the Python package, with its peers in `peers/with_dreamc.py`."""
import dataclasses
import functools

import numpy as np
from harness.model import Case, Framework, Input, Output, Program

from . import brdf, pendulum

STEPS = 512
OURS, OUR_SHADER = "dreamc in PyTorch", "dreamc in PyTorch, a shader"
TRITON, TRITON_ALONE = "Triton, with a new result", "Triton"


def scaled(xs: Input) -> list[np.ndarray]:
    return [2.5 * xs.exact()]


def brdf_results(materials: Input, photos: Input, lights: Input) -> list[np.ndarray]:
    return [brdf.loss(photos.exact(), lights.exact(), materials.exact()[:, None]), *brdf.reference(materials, photos, lights)]


def pendulum_results(params: np.ndarray) -> list[np.ndarray]:
    return pendulum.values(STEPS, params) + pendulum.gradients(STEPS, params)


def programs(device: str, small: bool) -> list[Program]:
    def peer(label: str, function: str, compiled: bool = False) -> Framework:
        return Framework(label, "dreamc", function, compiled, {"device": device})

    def both_ways(name: str, gradient: Case, values: Output, **changes: object) -> Case:
        inputs, others = gradient.inputs(), gradient.arguments[len(gradient.inputs()) :]
        return dataclasses.replace(gradient, name=name, shader="both", threads=(), arguments=[*inputs, values, *others], **changes)  # type: ignore[arg-type]

    xs = Input("xs", "float", np.random.default_rng(1).uniform(0.2, 1, 256))
    callers = [peer(OURS, "call"), peer(OUR_SHADER, "call_shader"), peer("PyTorch", "call_torch")]
    callers += [peer(TRITON, "call_triton"), peer(TRITON_ALONE, "call_triton_alone")] if device == "cuda" else []
    call = Case("call", "scale", (256,), [xs, Output("ys", "float", 256), 2.5], functools.partial(scaled, xs), 1e-6, callers, {})

    shading = brdf.programs(small)[0].cases[0]
    shading = both_ways(
        "brdf-autograd",
        shading,
        Output("losses", "float", shading.threads[0]),
        reference=functools.partial(brdf_results, *shading.inputs()),
        peers=[peer(OURS, "brdf"), peer("torch.compile", "brdf_in_torch", compiled=True)],
    )
    swinging = pendulum.program(1 << (10 if small else 20), STEPS).cases[1]
    swinging = both_ways(
        f"pendulum-{STEPS}-autograd",
        swinging,
        Output("energies", "GpuVec4", swinging.threads[0], 4),
        reference=functools.partial(pendulum_results, swinging.inputs()[0].exact()),
        peers=[peer(OURS, "pendulum"), peer("PyTorch", "pendulum_in_torch")],
    )
    return [Program("runtime/call.dream", [call]), Program("brdf.dream", [shading]), Program("pendulum.dream", [swinging])]
