//! What XLA calls to run an operation on its own buffers. It does so on its own threads, and without the GIL.
#![allow(unsafe_code)]

mod ffi;
mod subnormals;

use crate::call::{self, Given, Place, View};
use crate::lock;
use crate::operation::{Operation, Shared};
use dreamc_arrays::{Error, Kind};
use dreamc_runtime::device::{Allocated, GpuError};
use ffi::Prefixed;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::{ptr, slice};

/// All of a custom call but its arrays. Its one attribute is the name of this.
struct Site {
    /// The operation's. XLA does not say when it has finished with a call, so the site lasts but does not keep the operation.
    key: String,
    operation: Mutex<Weak<Shared>>,
    groups: Option<[u32; 3]>,
    /// For each input, its bytes if it is no array.
    numbers: Vec<Option<Vec<u8>>>,
}

static SITES: LazyLock<Mutex<FxHashMap<Vec<u8>, Arc<Site>>>> = LazyLock::new(Mutex::default);

impl Site {
    /// It takes the GIL only if the operation has been freed, for the package to find its successor.
    fn operation(&self) -> Result<Arc<Shared>, Error> {
        if let Some(operation) = lock(&self.operation).upgrade() {
            return Ok(operation);
        }
        let look_up = |py: Python| -> PyResult<Arc<Shared>> {
            let found = py.import("dreamc._operation")?.call_method1("lookup", (&self.key,))?;
            Ok(found.getattr("core")?.cast_into::<Operation>()?.get().0.clone())
        };
        let found = Python::try_attach(|py| look_up(py).map_err(|error| Error::Value(error.to_string())));
        let operation = found.ok_or_else(|| Error::Value("Python is shutting down".into()))??;
        *lock(&self.operation) = Arc::downgrade(&operation);
        Ok(operation)
    }
}

/// The same `name` must always stand for the same call.
#[pyfunction]
pub fn xla_register(
    name: String,
    key: String,
    operation: &Operation,
    groups: Option<[u32; 3]>,
    numbers: Vec<Option<Vec<u8>>>,
) {
    let operation = Arc::downgrade(&operation.0).into();
    lock(&SITES).insert(name.into_bytes(), Arc::new(Site { key, operation, groups, numbers }));
}

/// The addresses of the handlers for the CPU and for CUDA.
#[pyfunction]
pub fn xla_handlers() -> (usize, usize) {
    [handler::<false> as *const (), handler::<true> as *const ()].map(<*const ()>::expose_provenance).into()
}

/// # Safety
/// Only XLA may call it.
unsafe extern "C" fn handler<const IS_CUDA: bool>(frame: *const Prefixed<ffi::CallFrame>) -> ffi::Error {
    // SAFETY: XLA passes a frame, and every version begins it and its table of functions as these do.
    let (frame, api) = unsafe { (&*frame, &*(*frame).body.api) };
    // SAFETY: the extension and the frame are XLA's, and nothing else of them is read until the version is known to fit.
    let outcome = catch_unwind(AssertUnwindSafe(|| unsafe {
        check_version(api)?;
        match frame.extension.as_ref().filter(|extension| extension.kind == ffi::METADATA_EXTENSION) {
            Some(_) => {
                describe(&mut *(*frame.extension.cast::<ffi::MetadataExtension>()).metadata, &api.body)
            }
            None => subnormals::kept(|| execute(&frame.body, &api.body, IS_CUDA))?,
        }
        Ok(())
    }));
    let internal =
        |panic: Box<_>| Error::Compile(format!("internal error: {}", dreamc_driver::panic_message(&*panic)));
    let Err(error) = outcome.unwrap_or_else(|panic| Err(internal(panic))) else { return ptr::null_mut() };
    let code = match error {
        Error::Type(_) | Error::Value(_) => ffi::INVALID_ARGUMENT,
        Error::Gpu(GpuError::OutOfMemory(_)) => ffi::RESOURCE_EXHAUSTED,
        _ => ffi::FAILED_PRECONDITION,
    };
    let message = CString::new(error.to_string().replace('\0', "")).unwrap_or_default();
    // SAFETY: XLA copies the message.
    unsafe {
        (api.body.create_error)(&mut Prefixed::new(ffi::CreateError { message: message.as_ptr(), code }))
    }
}

fn check_version(api: &Prefixed<ffi::Api>) -> Result<(), Error> {
    let ffi::Version { major, minor } = api.body.version.body;
    if major == ffi::MAJOR_VERSION && api.size >= size_of_val(api) {
        return Ok(());
    }
    Err(Error::Type(format!(
        "this jaxlib has version {major}.{minor} of XLA's FFI, but dreamc was built for {}.{}; upgrade the older",
        ffi::MAJOR_VERSION,
        ffi::MINOR_VERSION
    )))
}

/// XLA refuses a handler that is newer than itself, or much older. It gets no traits, since a call may compile or wait.
fn describe(metadata: &mut ffi::Metadata, api: &ffi::Api) {
    let minor = ffi::MINOR_VERSION.min(api.version.body.minor);
    (metadata.version, metadata.traits) =
        (Prefixed::new(ffi::Version { major: ffi::MAJOR_VERSION, minor }), 0);
}

/// # Safety
/// `start` has `len` items, if that is positive.
unsafe fn items<'a, T>(start: *const T, len: i64) -> &'a [T] {
    // SAFETY: the caller says so.
    if len > 0 { unsafe { slice::from_raw_parts(start, len as usize) } } else { &[] }
}

fn foreign_call() -> Error {
    Error::Value("this custom call was not made by dreamc in this process".into())
}

/// # Safety
/// `buffers` are from XLA's frame.
unsafe fn views(buffers: &ffi::Buffers) -> Result<Vec<View>, Error> {
    // SAFETY: each list has `len` items, and each of this kind is a buffer.
    unsafe {
        let all = items(buffers.kinds, buffers.len).iter().zip(items(buffers.buffers, buffers.len));
        all.map(|(&kind, &buffer)| {
            let buffer = (kind == ffi::BUFFER).then(|| &(*buffer).body).ok_or_else(foreign_call)?;
            let shape = items(buffer.dimensions, buffer.rank).iter().map(|&len| len as usize).collect();
            Ok(View::contiguous(buffer.data.expose_provenance() as u64, shape))
        })
        .collect()
    }
}

/// # Safety
/// The frame is XLA's, for a custom call that `_jax.py` made.
unsafe fn execute(frame: &ffi::CallFrame, api: &ffi::Api, is_cuda: bool) -> Result<(), Error> {
    let attributes = &frame.attributes.body;
    // SAFETY: each list has `len` items, and a string is a run of bytes.
    let name = unsafe {
        let (ffi::EXECUTE_STAGE, [ffi::STRING_ATTRIBUTE]) =
            (frame.stage, items(attributes.kinds, attributes.len))
        else {
            return Err(foreign_call());
        };
        let name = &*(*attributes.values).cast::<ffi::Bytes>();
        items(name.start, name.len as i64)
    };
    let site = lock(&SITES).get(name).cloned().ok_or_else(foreign_call)?;
    let operation = site.operation()?;
    // SAFETY: they are the frame's.
    let (mut arrays, outputs) =
        unsafe { (views(&frame.arguments.body)?.into_iter(), views(&frame.results.body)?) };
    let inputs = site.numbers.iter().map(|numbers| match numbers {
        Some(bytes) => Some(Given::Numbers(bytes[..].into())),
        None => arrays.next().map(Given::Array),
    });
    let inputs: Vec<Given> = inputs.collect::<Option<_>>().ok_or_else(foreign_call)?;
    for (port, output) in operation.inner.outputs.iter().zip(&outputs) {
        if let Kind::InPlace(input) = port.kind
            && !output.shape.contains(&0)
            && !matches!(inputs.get(input), Some(Given::Array(view)) if view.address == output.address)
        {
            return Err(Error::Value(format!("XLA did not let `{}` be written in place", port.name)));
        }
    }

    let run = Run { api, context: frame.context };
    let allocate = |size| run.allocate(size);
    let place = match is_cuda {
        true => Place::Cuda {
            ordinal: run.get(api.device_ordinal)? as u32,
            stream: run.get(api.stream)?,
            allocate: Some(&allocate),
        },
        false => Place::Host,
    };
    // SAFETY: the buffers were given the ports' types, and XLA keeps them until the stream has passed this call.
    unsafe { call::run(&operation, place, None, &inputs, &outputs, site.groups) }
}

/// One run of a handler, which all that is made from it must not outlive.
#[derive(Clone, Copy)]
struct Run {
    api: *const ffi::Api,
    context: ffi::Context,
}

impl Run {
    /// Gives the arguments back, unless it fails.
    fn ask<T>(self, function: ffi::Function<T>, arguments: T) -> Option<T> {
        let mut arguments = Prefixed::new(arguments);
        // SAFETY: the handler is still running, and each function's type names its arguments.
        unsafe {
            let error = function(&mut arguments);
            if !error.is_null() {
                ((*self.api).destroy_error)(&mut Prefixed::new(error));
            }
            error.is_null().then_some(arguments.body)
        }
    }

    fn get<T: Default>(self, function: ffi::Function<ffi::Get<T>>) -> Result<T, GpuError> {
        let asked = self.ask(function, ffi::Get { context: self.context, answer: T::default() });
        asked
            .map(|it| it.answer)
            .ok_or_else(|| GpuError::NoDevice("XLA gave this call no CUDA stream".into()))
    }

    /// From XLA's allocator, which holds most of the GPU's memory.
    fn allocate(self, size: u64) -> Result<(Allocated, u64), GpuError> {
        // It refuses to promise more, though it gives more.
        const ALIGNMENT: usize = 16;
        let wanted = ffi::Allocate {
            context: self.context,
            size: size as usize,
            alignment: ALIGNMENT,
            data: ptr::null_mut(),
        };
        // SAFETY: the handler is still running.
        let Some(ffi::Allocate { size, data, .. }) = self.ask(unsafe { (*self.api).allocate }, wanted) else {
            return Err(GpuError::OutOfMemory(format!(
                "XLA has no room for {size} more bytes on the device"
            )));
        };
        Ok((Box::new(Scratch { run: self, size, data }), data.expose_provenance() as u64))
    }
}

/// XLA reuses it only for later work on the same stream.
struct Scratch {
    run: Run,
    size: usize,
    data: *mut std::ffi::c_void,
}

// SAFETY: it is only ever dropped, and XLA's allocator takes calls from any thread.
unsafe impl Send for Scratch {}
// SAFETY: as above.
unsafe impl Sync for Scratch {}

impl Drop for Scratch {
    fn drop(&mut self) {
        let Self { run, size, data } = *self;
        // SAFETY: no buffer outlives the call that allocated it.
        run.ask(unsafe { (*run.api).free }, ffi::Free { context: run.context, size, data });
    }
}
