"""The workloads. Each module has `programs(small)`, and a reference in NumPy that shares nothing with dreamc."""
from . import brdf, ceilings, curve, dense, fit, gemm, hashgrid, mlp, pendulum, splats

WORKLOADS = {
    module.__name__.removeprefix("workloads."): module.programs
    for module in (ceilings, fit, pendulum, mlp, gemm, brdf, curve, splats, hashgrid, dense)
}
