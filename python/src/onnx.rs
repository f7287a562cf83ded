//! ONNX models. Host arrays are copied to a device of the package's own, and CUDA's are used where they lie.
#![allow(unsafe_code)]

use crate::devices::{self, Named};
use crate::operation::{Cuda, Raised};
use crate::{CompileError, exception, lock};
use dreamc_ir::Shape;
use dreamc_onnx::{Dimension, Element, Error, Model, OnnxElement, Port, Session, Value};
use dreamc_runtime::device::{Device, Loan};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

fn raise(error: Error) -> PyErr {
    match error {
        Error::Model(_) | Error::Internal(_) => CompileError::new_err(error.to_string()),
        Error::Input(_) | Error::Node(_) => PyValueError::new_err(error.to_string()),
        Error::Gpu(error) => exception(error),
    }
}

/// An output that stays on its device.
#[pyclass(frozen, from_py_object, module = "dreamc._core")]
#[derive(Clone)]
pub struct OnnxValue {
    value: Value,
    device: &'static Named,
}

#[pymethods]
impl OnnxValue {
    #[getter]
    fn dtype(&self) -> &str {
        self.value.element.dtype()
    }

    #[getter]
    fn shape(&self) -> &[usize] {
        &self.value.shape
    }

    /// Fills a contiguous array of its type and its shape.
    fn read(&self, py: Python, address: usize) -> PyResult<()> {
        // SAFETY: the package passes such an array, and keeps it alive.
        let bytes = unsafe { &mut *host_bytes(address, self.value.byte_len()) };
        py.detach(|| self.device.take().map_err(Error::from).and_then(|_turn| self.value.read(bytes)))
            .map_err(raise)
    }
}

fn host_bytes(address: usize, len: usize) -> *mut [u8] {
    let start =
        if len == 0 { std::ptr::dangling_mut() } else { std::ptr::with_exposed_provenance_mut(address) };
    std::ptr::slice_from_raw_parts_mut(start, len)
}

#[derive(FromPyObject)]
enum Given {
    Kept(OnnxValue),
    /// The address and the shape of a contiguous array. On CUDA it holds what a buffer would.
    Array(usize, Vec<usize>),
}

impl Given {
    /// For an array on the host.
    fn on(&self, device: &Device, element: Element) -> Result<Value, Error> {
        match self {
            Self::Kept(kept) => Ok(kept.value.clone()),
            Self::Array(address, shape) => {
                // SAFETY: the package passes an array of this type and shape, and keeps it alive.
                let bytes =
                    unsafe { &*host_bytes(*address, shape.iter().product::<usize>() * element.bytes()) };
                Value::upload(device, element, shape.clone(), bytes)
            }
        }
    }
}

/// The positions of the inputs whose gradients are wanted, and the seeds of some outputs by their positions.
type Backward = (Vec<usize>, Vec<(usize, Given)>);

/// Its name, its type, and its sizes or their names.
type Described<'py> = (String, &'static str, Option<Vec<Bound<'py, PyAny>>>);

#[pyclass(frozen, module = "dreamc._core")]
pub struct OnnxModel {
    model: Arc<Model>,
    device: &'static Named,
    /// For host arrays, and for each GPU by CUDA's number.
    sessions: Mutex<BTreeMap<Option<u32>, Arc<Session>>>,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl OnnxModel {
    #[new]
    fn new(py: Python, path: PathBuf, device: &str) -> PyResult<Self> {
        let load = || {
            let mut warnings = Vec::new();
            let device = Named::open(device, &mut |notice| warnings.push(notice))?;
            let profile = device.take()?.info().profile.clone();
            Ok(Self {
                model: Model::load(&path, Some(&profile))?.into(),
                device,
                sessions: Mutex::default(),
                warnings,
            })
        };
        py.detach(load).map_err(raise)
    }

    /// The inputs, and the outputs.
    fn ports<'py>(&self, py: Python<'py>) -> PyResult<[Vec<Described<'py>>; 2]> {
        use pyo3::IntoPyObjectExt;
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => size.into_bound_py_any(py),
            Dimension::Symbol(name) => name.into_bound_py_any(py),
        };
        let describe = |port: &Port| {
            let shape = port.shape.as_ref().map(|shape| shape.iter().map(size).collect()).transpose()?;
            Ok((port.name.clone(), port.element.dtype(), shape))
        };
        let [inputs, outputs] = [&self.model.inputs, &self.model.outputs]
            .map(|it| it.iter().map(describe).collect::<PyResult<_>>());
        Ok([inputs?, outputs?])
    }

    fn weight_names(&self) -> Vec<&str> {
        self.model.weights().map(|weight| &*weight.name).collect()
    }

    fn weight<'py>(&self, py: Python<'py>, name: &str) -> PyResult<(&[usize], Bound<'py, PyBytes>)> {
        self.model
            .weight(name)
            .map(|weight| (&weight.shape[..], PyBytes::new(py, &weight.bytes)))
            .map_err(raise)
    }

    /// That of an input or a weight.
    fn dtype(&self, name: &str) -> PyResult<&str> {
        self.model.element_of(name).map(Element::dtype).map_err(raise)
    }

    fn compiled_shaders(&self, py: Python) -> usize {
        py.detach(|| {
            Vec::from_iter(lock(&self.sessions).values().cloned())
                .iter()
                .map(|it| it.compiled_shaders())
                .sum()
        })
    }

    /// Copies a contiguous array to the device, as the input or the weight `name`.
    fn upload(&self, py: Python, name: &str, array: Given) -> PyResult<OnnxValue> {
        let upload = || array.on(&*self.device.take()?, self.model.element_of(name)?);
        Ok(OnnxValue { value: py.detach(upload).map_err(raise)?, device: self.device })
    }

    /// Gives the outputs, or else the gradients. It waits for them.
    fn run(
        &self,
        py: Python,
        inputs: Vec<(String, Given)>,
        backward: Option<Backward>,
    ) -> PyResult<Vec<OnnxValue>> {
        let run = || {
            let device = self.device.take()?;
            let value = |given: &Given, element: Element| given.on(&device, element);
            let mut new = |element, shape: &[usize]| Value::allocate(&device, element, shape.into());
            let results =
                self.call(&self.session(None, &device), &inputs, backward.as_ref(), value, &mut new);
            // Even a call that fails waits, or the next one would meet the faults of its work.
            device.wait().map_err(Error::from).and(results)
        };
        Ok(py
            .detach(run)
            .map_err(raise)?
            .into_iter()
            .map(|value| OnnxValue { value, device: self.device })
            .collect())
    }

    /// The same on a stream. `make` takes the type and the shape of each result, and gives the address of a new array.
    fn run_on_cuda(
        &self,
        py: Python,
        inputs: Vec<(String, Given)>,
        backward: Option<Backward>,
        place: (u32, usize, Py<PyAny>),
        make: Py<PyAny>,
    ) -> PyResult<()> {
        let (ordinal, stream, allocate) = place;
        let (cuda, raised) = (Cuda { ordinal, stream, allocate: Some(allocate) }, Raised::default());
        let run = || {
            let device = devices::cuda(ordinal)?;
            let borrow = |address: usize, element: Element, shape: &[usize]| match shape.iter().product() {
                0 => Value::allocate(device, element, shape.into()),
                len => {
                    // SAFETY: the package passes only this GPU's arrays, which its allocator keeps until the stream is done.
                    let buffer =
                        unsafe { device.borrow(address as u64, &Shape::Scalar(element.scalar()), len) }?;
                    Ok(Value { element, ..Value::of_buffer(buffer, shape.into())? })
                }
            };
            let value = |given: &Given, element: Element| match given {
                Given::Kept(kept) => Ok(kept.value.clone()),
                Given::Array(address, shape) => borrow(*address, element, shape),
            };
            let mut new = |element: Element, shape: &[usize]| {
                borrow(
                    raised.attempt(|py| make.call1(py, (element.dtype(), shape))?.extract(py))?,
                    element,
                    shape,
                )
            };
            let (session, allocate) = (self.session(Some(ordinal), device), cuda.allocator(&raised));
            let loan = Loan { stream, allocate: allocate.as_ref().map(|it| it as _), interrupt: None };
            let _turn = device.take_turn();
            // SAFETY: the stream is this GPU's. The weights that outlive the call hold their owners, and the session waits
            // once it has written them.
            unsafe {
                loan.lend(|| self.call(&session, &inputs, backward.as_ref(), value, &mut new).map(drop))
            }
        };
        py.detach(run).map_err(|error| raised.take().unwrap_or_else(|| raise(error)))
    }
}

impl OnnxModel {
    fn session(&self, ordinal: Option<u32>, device: &Device) -> Arc<Session> {
        lock(&self.sessions)
            .entry(ordinal)
            .or_insert_with(|| Session::new(self.model.clone(), device).into())
            .clone()
    }

    /// A backward pass runs the model again, on a tape.
    fn call(
        &self,
        session: &Session,
        inputs: &[(String, Given)],
        backward: Option<&Backward>,
        value: impl Fn(&Given, Element) -> Result<Value, Error>,
        new: &mut impl FnMut(Element, &[usize]) -> Result<Value, Error>,
    ) -> Result<Vec<Value>, Error> {
        let named =
            |(name, given): &(String, Given)| Ok((name.clone(), value(given, self.model.element_of(name)?)?));
        let inputs = inputs.iter().map(named).collect::<Result<Vec<_>, Error>>()?;
        let Some((wanted, seeds)) = backward else { return session.run_with(&inputs, Some(new), None) };
        let (device, mut gradients) = (&session.device, Vec::new());
        let of_gradient = |element: Element| if element == Element::F16 { Element::F32 } else { element };
        let tape = device.tape(None)?;
        for (_, input) in wanted.iter().map(|&position| &inputs[position]) {
            let gradient = new(of_gradient(input.element), &input.shape)?;
            gradient.clear()?;
            tape.watch(&input.buffer, &gradients.push_mut(gradient).buffer)?;
        }
        let outputs = session.run(&inputs)?;
        let seeds = seeds.iter().map(|(position, seed)| {
            Ok((&outputs[*position], value(seed, of_gradient(outputs[*position].element))?))
        });
        let seeds = seeds.collect::<Result<Vec<_>, Error>>()?;
        tape.enqueue_backward(&Vec::from_iter(
            seeds.iter().map(|(output, seed)| (&output.buffer, Some(&seed.buffer))),
        ))?;
        Ok(gradients)
    }
}
