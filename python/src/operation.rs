//! An operation, as Python sees it.
#![allow(unsafe_code)]

use crate::arguments::{axes, dtype, each, given, view};
use crate::call::{self, Given, Place, Transcripts, View, check_span};
use crate::devices::Named;
use crate::{exception, interrupts, lock};
use dreamc_arrays::{Kind, Port, Role};
use dreamc_runtime::device::{Allocated, GpuError};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// The fields of Python's `Port`.
type Fields<'a> = (&'a str, &'a str, &'a [u32], &'a str, usize, &'a str, usize, bool, bool);

/// Where a call on CUDA runs.
pub struct Cuda {
    pub ordinal: u32,
    pub stream: usize,
    /// Takes a number of bytes, and gives their owner and their address.
    pub allocate: Option<Py<PyAny>>,
}

/// What Python's allocator has raised, which reaches the user as it is.
#[derive(Default)]
pub struct Raised(Mutex<Option<PyErr>>);

impl Raised {
    pub fn attempt<T>(&self, allocate: impl FnOnce(Python) -> PyResult<T>) -> Result<T, GpuError> {
        Python::attach(allocate).map_err(|error| {
            *lock(&self.0) = Some(error);
            GpuError::OutOfMemory("the device has no room for an array".into())
        })
    }

    pub fn take(&self) -> Option<PyErr> {
        lock(&self.0).take()
    }
}

impl Cuda {
    pub fn allocator(&self, raised: &Raised) -> Option<impl Fn(u64) -> Result<(Allocated, u64), GpuError>> {
        let allocate = self.allocate.as_ref()?;
        Some(move |size| {
            let (owner, address): (Py<PyAny>, u64) =
                raised.attempt(|py| allocate.call1(py, (size,))?.extract(py))?;
            Ok((Box::new(owner) as Allocated, address))
        })
    }
}

/// It is shared, so that XLA's threads can hold it without the GIL.
#[pyclass(frozen, module = "dreamc._core")]
pub struct Operation(pub Arc<Shared>);

pub struct Shared {
    pub inner: Arc<dreamc_arrays::Operation>,
    /// Where it runs on host arrays, unless that is the CPU.
    pub device: Option<&'static Named>,
    pub transcripts: Transcripts,
}

impl Deref for Operation {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Operation {
    pub fn new(inner: Arc<dreamc_arrays::Operation>, device: Option<&'static Named>) -> Self {
        Self(Arc::new(Shared { inner, device, transcripts: Transcripts::default() }))
    }

    /// An output that no kernel could fill is refused before anything is allocated for it.
    pub fn shapes_of_outputs(&self, shapes: &[&[usize]]) -> PyResult<Vec<Vec<usize>>> {
        let found = self.inner.output_shapes(shapes).map_err(exception)?;
        for (port, shape) in self.inner.outputs.iter().zip(&found) {
            check_span(port, shape.iter().fold(1, |all: usize, &len| all.saturating_mul(len)))
                .map_err(exception)?;
        }
        Ok(found)
    }

    /// Runs it without the GIL.
    ///
    /// # Safety
    /// As for [`call::run`].
    pub unsafe fn launch(
        &self,
        py: Python,
        inputs: &[Given],
        outputs: &[View],
        groups: Option<[u32; 3]>,
        cuda: Option<Cuda>,
    ) -> PyResult<()> {
        let raised = Raised::default();
        let run = |interrupt: Option<&Arc<AtomicBool>>| {
            let lend = cuda.as_ref().and_then(|cuda| cuda.allocator(&raised));
            let place = cuda.as_ref().map_or(Place::Host, |&Cuda { ordinal, stream, .. }| Place::Cuda {
                ordinal,
                stream,
                allocate: lend.as_ref().map(|lend| lend as _),
            });
            // SAFETY: the caller vouches for the views and the place.
            unsafe { call::run(self, place, interrupt, inputs, outputs, groups) }
        };
        // Any other call only puts kernels on a stream.
        let may_take_long = cuda.is_none() || self.inner.is_routine();
        let outcome = if may_take_long { interrupts::watching(py, run)? } else { py.detach(|| run(None)) };
        outcome.map_err(|error| raised.take().unwrap_or_else(|| exception(error)))
    }
}

fn fields(port: &Port, takes_numbers: bool) -> Fields<'_> {
    let (kind, source) = match port.kind {
        Kind::Mapped => ("mapped", 0),
        Kind::Uniform => ("uniform", 0),
        Kind::Whole => ("whole", 0),
        Kind::Written => ("written", 0),
        Kind::InPlace(input) => ("in_place", input),
        Kind::Like(input) => ("like", input),
    };
    let (role, of) = match port.role {
        Role::Same => ("same", 0),
        Role::TangentOfInput(of) => ("tangent_of_input", of),
        Role::TangentOfOutput(of) => ("tangent_of_output", of),
        Role::SeedOfOutput(of) => ("seed_of_output", of),
        Role::GradientOfInput(of) => ("gradient_of_input", of),
    };
    (&port.name, dtype(port.scalar), &port.dimensions, kind, source, role, of, port.varies, takes_numbers)
}

#[pymethods]
impl Operation {
    #[getter]
    fn name(&self) -> &str {
        self.inner.name()
    }

    #[getter]
    fn workgroup_size(&self) -> Option<[u32; 3]> {
        self.inner.workgroup_size()
    }

    #[getter]
    fn is_differentiable(&self) -> bool {
        self.inner.is_differentiable()
    }

    #[getter]
    fn is_routine(&self) -> bool {
        self.inner.is_routine()
    }

    fn ports(&self) -> (Vec<Fields<'_>>, Vec<Fields<'_>>) {
        let inputs =
            self.inner.inputs.iter().enumerate().map(|(k, port)| fields(port, self.inner.takes_numbers(k)));
        (inputs.collect(), self.inner.outputs.iter().map(|port| fields(port, false)).collect())
    }

    fn forward(&self, varied: Vec<bool>) -> PyResult<Self> {
        Ok(Self::new(self.inner.forward(&varied).map_err(exception)?, self.device))
    }

    fn backward(&self, varied: Vec<bool>, seeded: Vec<bool>) -> PyResult<Self> {
        Ok(Self::new(self.inner.backward(&varied, &seeded).map_err(exception)?, self.device))
    }

    fn blind_writes(&self, py: Python) -> PyResult<Vec<bool>> {
        py.detach(|| self.inner.blind_writes()).map_err(exception)
    }

    fn reads(&self, py: Python) -> PyResult<Vec<bool>> {
        py.detach(|| self.inner.reads()).map_err(exception)
    }

    fn output_shapes<'py>(&self, shapes: &Bound<'py, PyAny>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let mut all = SmallVec::<[_; 8]>::new();
        each(shapes, |shape| axes(shape).map(|shape| all.push(shape)))?;
        let found = self.shapes_of_outputs(&SmallVec::<[_; 8]>::from_iter(all.iter().map(|it| &it[..])))?;
        found.into_iter().map(|shape| PyTuple::new(shapes.py(), shape)).collect()
    }

    #[pyo3(signature = (inputs, outputs, groups=None, cuda=-1, stream=0, allocate=None, /))]
    fn run(
        &self,
        inputs: &Bound<PyAny>,
        outputs: &Bound<PyAny>,
        groups: Option<[u32; 3]>,
        cuda: i32,
        stream: usize,
        allocate: Option<Py<PyAny>>,
    ) -> PyResult<()> {
        let (py, mut values, mut views) =
            (inputs.py(), SmallVec::<[Given; 8]>::new(), SmallVec::<[View; 4]>::new());
        each(inputs, |input| {
            let port =
                self.inner.inputs.get(values.len()).ok_or_else(|| PyTypeError::new_err("too many inputs"))?;
            given(port, input).map(|value| values.push(value))
        })?;
        each(outputs, |output| view(output).map(|view| views.push(view)))?;
        let cuda = u32::try_from(cuda).ok().map(|ordinal| Cuda { ordinal, stream, allocate });
        // SAFETY: the package passes only the views of arrays that it keeps alive, and has checked their types.
        unsafe { self.launch(py, &values, &views, groups, cuda) }
    }
}
