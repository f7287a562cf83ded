//! Reads a DLPack capsule. It is left unconsumed, so the memory lasts as long as Python keeps the capsule.
#![allow(unsafe_code)]

use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyCapsuleMethods};

/// DLPack's `DLTensor`, which a `DLManagedTensor` starts with.
#[repr(C)]
struct Tensor {
    data: usize,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: usize,
}

/// The address, the shape, the strides if there are any, and the type's code, bits and lanes.
type Description = (usize, Vec<i64>, Option<Vec<i64>>, (u8, u8, u16));

#[pyfunction]
pub fn describe(capsule: &Bound<PyCapsule>) -> PyResult<Description> {
    // SAFETY: a capsule of this name holds such a tensor.
    let tensor: &Tensor = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ref() };
    let list = |start: *const i64| {
        // SAFETY: each list that is there has a number for each axis.
        (!start.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(start, tensor.axes.max(0) as usize) }.to_vec())
    };
    let ty = (tensor.code, tensor.bits, tensor.lanes);
    Ok((tensor.data + tensor.byte_offset, list(tensor.shape).unwrap_or_default(), list(tensor.strides), ty))
}
