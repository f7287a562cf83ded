//! Kernels to naga, SPIR-V and WGSL.
