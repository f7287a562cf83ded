//! Reads DLPack's description of an array.
#![allow(unsafe_code)]

use dreamc_ir::Scalar;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// Kinds of device.
pub const HOST: i32 = 1;
pub const CUDA: i32 = 2;

/// DLPack's `DLTensor`, which a `DLManagedTensor` starts with.
#[repr(C)]
pub struct Tensor {
    data: usize,
    /// Its kind and its number.
    pub device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

impl Tensor {
    pub fn address(&self) -> u64 {
        self.data as u64 + self.byte_offset
    }

    /// The shape, and the strides if there are any.
    ///
    /// # Safety
    /// The array's library must not have freed them.
    pub unsafe fn lists(&self) -> (&[i64], Option<&[i64]>) {
        let list = |start: *const i64| {
            // SAFETY: each list that is there has a number for each axis.
            (!start.is_null())
                .then(|| unsafe { std::slice::from_raw_parts(start, self.axes.max(0) as usize) })
        };
        (list(self.shape).unwrap_or_default(), list(self.strides))
    }

    /// Never true of `Bool`, which takes one byte there and four in a kernel.
    pub fn holds(&self, scalar: Scalar) -> bool {
        let code = match scalar {
            Scalar::Bool => return false,
            Scalar::I8 | Scalar::I32 | Scalar::I64 => 0,
            Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => 1,
            Scalar::F16 | Scalar::F32 | Scalar::F64 => 2,
        };
        (self.code, u32::from(self.bits), self.lanes) == (code, 8 * scalar.bytes(), 1)
    }
}

/// The address, the shape, the strides if there are any, and the type's code, bits and lanes.
type Description = (u64, Vec<i64>, Option<Vec<i64>>, (u8, u8, u16));

/// The capsule is left unconsumed, so the memory lasts as long as Python keeps it.
#[pyfunction]
pub fn describe(capsule: &Bound<PyCapsule>) -> PyResult<Description> {
    // SAFETY: a capsule of this name holds such a tensor.
    let tensor: &Tensor = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ref() };
    // SAFETY: the capsule keeps them.
    let (shape, strides) = unsafe { tensor.lists() };
    Ok((tensor.address(), shape.into(), strides.map(Vec::from), (tensor.code, tensor.bits, tensor.lanes)))
}
