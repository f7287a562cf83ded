//! Reads DLPack's description of an array.
#![allow(unsafe_code)]

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLManagedTensor, DLManagedTensorVersioned, DLPACK_MAJOR_VERSION,
    DLPackVersion, DLTensor,
};
use dreamc_ir::Scalar;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// Of its first number.
pub fn address(tensor: &DLTensor) -> u64 {
    (tensor.data.expose_provenance() as u64).wrapping_add(tensor.byte_offset)
}

/// There is none for `Bool`, which takes one byte there and four in a kernel.
pub fn data_type(scalar: Scalar) -> Option<DLDataType> {
    let code = match scalar {
        Scalar::Bool => return None,
        Scalar::I8 | Scalar::I32 | Scalar::I64 => DLDataTypeCode::INT,
        Scalar::U8 | Scalar::U16 | Scalar::U32 | Scalar::U64 => DLDataTypeCode::UINT,
        Scalar::F16 | Scalar::F32 | Scalar::F64 => DLDataTypeCode::FLOAT,
    };
    Some(DLDataType { code, bits: 8 * scalar.bytes() as u8, lanes: 1 })
}

/// The address, the shape, the strides if there are any, the type's code, bits and lanes, and whether a write would be allowed
/// and reach the array.
type Description = (u64, Vec<i64>, Option<Vec<i64>>, (u8, u8, u16), bool);

/// The capsule is left unconsumed, so the memory lasts as long as Python keeps it.
#[pyfunction]
pub fn describe(capsule: &Bound<PyCapsule>) -> PyResult<Description> {
    let (tensor, flags) = match capsule.pointer_checked(Some(c"dltensor_versioned")) {
        Ok(managed) => {
            // SAFETY: in a capsule of this name, every version starts with its number.
            let DLPackVersion { major, minor } = unsafe { managed.cast().read() };
            if major != DLPACK_MAJOR_VERSION {
                return Err(PyBufferError::new_err(format!("its version, {major}.{minor}, is not known")));
            }
            // SAFETY: that is this version's type.
            let managed: &DLManagedTensorVersioned = unsafe { managed.cast().as_ref() };
            (&managed.dl_tensor, managed.flags)
        }
        Err(_) => {
            // SAFETY: a capsule of this name holds such a tensor.
            let managed: &DLManagedTensor =
                unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ref() };
            (&managed.dl_tensor, DlpackFlags::empty())
        }
    };
    // SAFETY: the capsule keeps them.
    let lists = unsafe { tensor.shape().and_then(|shape| Ok((shape, tensor.strides()?))) };
    let (shape, strides) = lists.map_err(|error| PyBufferError::new_err(error.to_string()))?;
    let DLDataType { code, bits, lanes } = tensor.dtype;
    let is_writable = !flags.intersects(DlpackFlags::READ_ONLY | DlpackFlags::IS_COPIED);
    Ok((address(tensor), shape.into(), strides.map(Vec::from), (code.0, bits, lanes), is_writable))
}
