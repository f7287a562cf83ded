//! `dreamc._core`, which the Python package is built on. `dreamc/_core.pyi` describes it.
#![cfg(feature = "extension")]

mod arguments;
mod call;
mod devices;
mod dlpack;
mod interrupts;
mod library;
mod onnx;
mod operation;
mod tensors;
mod xla;

use dreamc_arrays::Error;
use dreamc_runtime::Nvrtc;
use pyo3::exceptions::{PyAssertionError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

pyo3::import_exception!(dreamc._errors, CompileError);
pyo3::import_exception!(dreamc._errors, GpuError);

fn exception(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let message = error.to_string().trim_end().to_owned();
    match error {
        Error::Compile(_) => CompileError::new_err(message),
        Error::Type(_) => PyTypeError::new_err(message),
        Error::Value(_) => PyValueError::new_err(message),
        Error::Assertion(_) => PyAssertionError::new_err(message),
        Error::Gpu(_) => GpuError::new_err(message),
    }
}

/// What a mutex guards here is consistent at every step.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the `dreamc` command, and ends the process.
#[pyfunction]
fn run_command(arguments: Vec<OsString>) {
    dreamc::cli::main(arguments)
}

#[pymodule]
fn _core(module: &Bound<PyModule>) -> PyResult<()> {
    Nvrtc::look_in(
        &module.py().import("sys")?.getattr("path")?.extract::<Vec<PathBuf>>().unwrap_or_default(),
    );
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_FILE_BYTES", dreamc_driver::MAX_FILE_BYTES)?;
    module.add_class::<library::Library>()?;
    module.add_class::<onnx::OnnxModel>()?;
    module.add_class::<onnx::OnnxValue>()?;
    module.add_class::<operation::Operation>()?;
    module.add_class::<tensors::Tensors>()?;
    module.add_function(wrap_pyfunction!(devices::wait, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::describe, module)?)?;
    module.add_function(wrap_pyfunction!(xla::xla_handlers, module)?)?;
    module.add_function(wrap_pyfunction!(xla::xla_register, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
