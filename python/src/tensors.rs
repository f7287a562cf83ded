//! The usual call on PyTorch's tensors, with no Python in between. It reads them through DLPack's table of C functions.
#![allow(unsafe_code)]

use crate::arguments::{dtype, given};
use crate::call::{Axes, Given, View};
use crate::dlpack;
use crate::operation::{Cuda, Operation};
use dlpark::ffi::{
    DLDeviceType, DLPACK_MAJOR_VERSION, DLPackDLTensorFromPyObjectNoSync, DLPackExchangeAPI, DLPackVersion,
};
use dreamc_arrays::strides::is_contiguous_from;
use dreamc_arrays::{Kind, Port};
use dreamc_ir::Scalar;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyCapsule, PyDict, PyFloat, PyInt, PyList, PyTuple, PyType};
use smallvec::SmallVec;
use std::mem::MaybeUninit;

#[pyclass(frozen, module = "dreamc._core")]
pub struct Tensors {
    /// Gives 0, or else sets an exception. The tensor's lists last until Python next runs.
    describe: DLPackDLTensorFromPyObjectNoSync,
    types: Vec<Py<PyType>>,
    dtypes: Py<PyDict>,
    stream: Py<PyAny>,
    allocator: Py<PyAny>,
}

#[pymethods]
impl Tensors {
    /// `exchange` is the capsule of the first of `types`, if PyTorch is new enough to have one. `stream` and `allocator`
    /// take a GPU's number.
    #[new]
    fn new(
        exchange: &Bound<PyAny>,
        types: Vec<Py<PyType>>,
        dtypes: Py<PyDict>,
        stream: Py<PyAny>,
        allocator: Py<PyAny>,
    ) -> Self {
        let table = exchange
            .cast::<PyCapsule>()
            .ok()
            .and_then(|it| it.pointer_checked(Some(c"dlpack_exchange_api")).ok());
        // SAFETY: a capsule of this name holds a table that starts with its version, and lasts as long as the process.
        let describe = table.and_then(|table| unsafe {
            let is_known = table.cast::<DLPackVersion>().read().major == DLPACK_MAJOR_VERSION;
            is_known.then(|| table.cast::<DLPackExchangeAPI>().as_ref().dltensor_from_py_object_no_sync)?
        });
        Self { describe, types, dtypes, stream, allocator }
    }

    /// Gives the outputs, or `None` if the call needs more than to run: a conversion, or a gradient while `records`.
    #[pyo3(signature = (operation, inputs, groups, records, /))]
    fn call<'py>(
        &self,
        operation: &Operation,
        inputs: &Bound<'py, PyList>,
        groups: Option<[u32; 3]>,
        records: bool,
    ) -> PyResult<Option<Bound<'py, PyList>>> {
        let (py, inner) = (inputs.py(), &operation.inner);
        // Another thread could change the list, and so free a tensor.
        let inputs = inputs.to_tuple();
        let (mut values, mut first) = (SmallVec::<[Given; 8]>::new(), None);
        for (number, (port, value)) in inner.inputs.iter().zip(&inputs).enumerate() {
            let is_number = value.is_exact_instance_of::<PyFloat>()
                || value.is_exact_instance_of::<PyInt>()
                || value.is_exact_instance_of::<PyBool>();
            if is_number && inner.takes_numbers(number) && port.dimensions.is_empty() {
                values.push(given(port, &value)?);
                continue;
            }
            let is_plain = self.types.iter().any(|ty| ty.as_ptr() == value.get_type_ptr().cast())
                && !(records && value.getattr(intern!(py, "requires_grad"))?.is_truthy()?)
                && !value.call_method0(intern!(py, "is_neg"))?.is_truthy()?;
            match is_plain.then(|| self.view(port, &value)).flatten() {
                Some((view, device)) if first.get_or_insert((value, port.scalar, device)).2 == device => {
                    values.push(Given::Array(view))
                }
                _ => return Ok(None),
            }
        }
        let gives_bools = inner.outputs.iter().any(|port| port.scalar == Scalar::Bool);
        let Some((first, scalar, device)) = first.filter(|_| !gives_bools) else { return Ok(None) };

        let shapes = values.iter().map(|value| value.view().map_or(&[][..], |view| &view.shape));
        let shapes = operation.shapes_of_outputs(&SmallVec::<[_; 8]>::from_iter(shapes))?;
        let (mut outputs, mut views) = (SmallVec::<[_; 4]>::new(), SmallVec::<[View; 4]>::new());
        for (port, shape) in inner.outputs.iter().zip(shapes) {
            let output = match port.kind {
                Kind::InPlace(input) => inputs.get_item(input)?,
                _ => {
                    // PyTorch parses sizes faster one by one.
                    let sizes = PyTuple::new(py, &shape)?;
                    let sizes = if shape.is_empty() { PyTuple::new(py, [sizes])? } else { sizes };
                    let options = (port.scalar != scalar).then(|| PyDict::new(py));
                    if let Some(options) = &options {
                        options.set_item(
                            intern!(py, "dtype"),
                            self.dtypes.bind(py).get_item(dtype(port.scalar))?,
                        )?;
                    }
                    first.call_method(intern!(py, "new_empty"), sizes, options.as_ref())?
                }
            };
            // A mode of PyTorch's may have made something else.
            let is_plain = self.types.iter().any(|ty| ty.as_ptr() == output.get_type_ptr().cast());
            match is_plain.then(|| self.view(port, &output)).flatten() {
                Some((view, there)) if there == device => views.push(view),
                _ => return Ok(None),
            }
            outputs.push(output);
        }
        let cuda = |ordinal: u32| -> PyResult<Cuda> {
            let stream = self.stream.call1(py, (ordinal,))?.extract(py)?;
            Ok(Cuda { ordinal, stream, allocate: Some(self.allocator.call1(py, (ordinal,))?) })
        };
        // SAFETY: each view was read from a tensor that is kept here, and has its port's type.
        unsafe { operation.launch(py, &values, &views, groups, device.map(cuda).transpose()?) }?;
        PyList::new(py, outputs).map(Some)
    }
}

impl Tensors {
    /// With the number of its GPU, if a kernel can use it for `port` as it lies.
    fn view(&self, port: &Port, value: &Bound<PyAny>) -> Option<(View, Option<u32>)> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the value is of the table's own type.
        if unsafe { self.describe?(value.as_ptr().cast(), tensor.as_mut_ptr()) } != 0 {
            PyErr::take(value.py());
            return None;
        }
        // SAFETY: it has been filled.
        let tensor = unsafe { tensor.assume_init() };
        let device = match tensor.device.device_type {
            DLDeviceType::CPU => None,
            DLDeviceType::CUDA => Some(tensor.device.device_id as u32),
            _ => return None,
        };
        let axes = |list: &[i64]| list.iter().map(|&len| len.try_into().ok()).collect::<Option<Axes>>();
        // SAFETY: Python has not run since.
        let (shape, strides) = unsafe { (tensor.shape().ok()?, tensor.strides().ok()?) };
        let view = View {
            address: dlpack::address(&tensor),
            shape: axes(shape)?,
            strides: axes(strides.unwrap_or_default())?,
        };
        let dense = if port.kind == Kind::Mapped { port.dimensions.len() } else { shape.len() };
        let is_usable = dlpack::data_type(port.scalar) == Some(tensor.dtype)
            && view.address != 0
            && view.strides.len() == shape.len()
            && is_contiguous_from(&view.shape, &view.strides, shape.len().saturating_sub(dense));
        is_usable.then_some((view, device))
    }
}
