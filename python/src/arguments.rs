//! Reads what Python passes for a port.

use crate::call::{Axes, Given, View};
use dreamc_arrays::Port;
use dreamc_ir::Scalar;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyTuple};
use smallvec::SmallVec;

/// As NumPy names it.
pub fn dtype(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        Scalar::I8 => "int8",
        Scalar::U8 => "uint8",
        Scalar::U16 => "uint16",
        Scalar::I32 => "int32",
        Scalar::U32 => "uint32",
        Scalar::I64 => "int64",
        Scalar::U64 => "uint64",
        Scalar::F16 => "float16",
        Scalar::F32 => "float32",
        Scalar::F64 => "float64",
    }
}

/// Visits the items of any iterable, and those of a list or a tuple quickly.
pub fn each<'py>(
    all: &Bound<'py, PyAny>,
    mut visit: impl FnMut(&Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    if let Ok(tuple) = all.cast::<PyTuple>() {
        tuple.iter_borrowed().try_for_each(|item| visit(&item))
    } else if let Ok(list) = all.cast::<PyList>() {
        list.iter().try_for_each(|item| visit(&item))
    } else {
        all.try_iter()?.try_for_each(|item| visit(&item?))
    }
}

pub fn axes(sizes: &Bound<PyAny>) -> PyResult<Axes> {
    let mut axes = Axes::new();
    each(sizes, |size| size.extract().map(|size| axes.push(size))).map(|()| axes)
}

pub fn view(value: &Bound<PyAny>) -> PyResult<View> {
    let parts = value.cast::<PyTuple>()?;
    let (shape, strides) = (axes(&*parts.get_borrowed_item(1)?)?, parts.get_borrowed_item(2)?);
    let address = parts.get_borrowed_item(0)?.extract()?;
    Ok(match strides.is_none() {
        true => View::contiguous(address, shape),
        false => View { address, shape, strides: axes(&strides)? },
    })
}

pub fn given(port: &Port, value: &Bound<PyAny>) -> PyResult<Given> {
    if value.is_instance_of::<PyTuple>() {
        view(value).map(Given::Array)
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(Given::Numbers(bytes.as_bytes().into()))
    } else {
        number(port, value).map(Given::Numbers)
    }
}

fn number(port: &Port, value: &Bound<PyAny>) -> PyResult<SmallVec<[u8; 16]>> {
    let (name, scalar) = (&port.name, port.scalar);
    let is_suitable = match scalar {
        Scalar::Bool => value.is_instance_of::<PyBool>(),
        _ => scalar.is_float() && value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>(),
    };
    if !is_suitable {
        let (wanted, found) = (dtype(scalar), value.get_type().name()?);
        return Err(PyTypeError::new_err(format!("`{name}` takes {wanted}, and cannot be given {found}")));
    } else if !port.dimensions.is_empty() {
        return Err(PyValueError::new_err(format!("`{name}` takes {} numbers, not one", port.count())));
    }
    macro_rules! bytes {
        ($ty:ty, $convert:expr) => {
            value.extract::<$ty>().ok().map(|it| SmallVec::from_slice(&$convert(it).to_le_bytes()))
        };
        ($ty:ty) => {
            bytes!($ty, std::convert::identity)
        };
    }
    let bytes = match scalar {
        Scalar::Bool | Scalar::U8 => bytes!(u8),
        Scalar::I8 => bytes!(i8),
        Scalar::U16 => bytes!(u16),
        Scalar::I32 => bytes!(i32),
        Scalar::U32 => bytes!(u32),
        Scalar::I64 => bytes!(i64),
        Scalar::U64 => bytes!(u64),
        Scalar::F16 => bytes!(f64, half::f16::from_f64),
        Scalar::F32 => bytes!(f32),
        Scalar::F64 => bytes!(f64),
    };
    bytes.ok_or_else(|| PyValueError::new_err(format!("`{name}` is outside the range of {}", dtype(scalar))))
}
