"""The workloads. Each module has `programs(small)`, and a reference in NumPy that shares nothing with dreamc.

`networks` is a sweep, and has `program` for each of its points instead.
"""
from . import (
    bodies,
    brdf,
    ceilings,
    curve,
    dense,
    fit,
    gemm,
    hashgrid,
    library,
    mlp,
    particles,
    pendulum,
    raster,
    smoke,
    sort,
    splats,
    tiny,
)

WORKLOADS = {
    module.__name__.removeprefix("workloads."): module.programs
    for module in (ceilings, fit, pendulum, mlp, gemm, library, bodies, brdf, curve, splats, raster, hashgrid, dense, smoke, particles, sort, tiny)
}
