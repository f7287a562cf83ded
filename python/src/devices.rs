//! The devices that calls run on. Each stays open, since a CUDA graph may hold some of its kernels for any length of time.
#![allow(unsafe_code)]

use crate::{exception, lock};
use dreamc_runtime::device::{BackendKind, Device, GpuError, Loan, Request};
use pyo3::prelude::*;
use std::sync::{LazyLock, Mutex, MutexGuard};

pub fn cpu() -> &'static Device {
    static CPU: LazyLock<Device> = LazyLock::new(Device::guest_on_cpu);
    &CPU
}

pub fn cuda(ordinal: u32) -> Result<&'static Device, GpuError> {
    static OPEN: Mutex<Vec<(u32, &Device)>> = Mutex::new(Vec::new());
    let mut open = lock(&OPEN);
    if let Some(&(_, device)) = open.iter().find(|(own, _)| *own == ordinal) {
        return Ok(device);
    }
    Ok(open.push_mut((ordinal, Box::leak(Box::new(Device::guest_on_cuda(ordinal)?)))).1)
}

/// Waits for a CUDA stream.
#[pyfunction]
pub fn wait(py: Python, ordinal: u32, stream: usize) -> PyResult<()> {
    // SAFETY: the package passes only the device's own streams, and nothing is allocated.
    py.detach(|| unsafe { Loan { stream, ..Loan::default() }.lend(|| cuda(ordinal)?.wait()) })
        .map_err(exception)
}

/// A device that the user has named, which host arrays are copied to.
pub struct Named {
    name: String,
    process: u32,
    device: Mutex<Device>,
}

impl Named {
    /// `tell` receives what the user should know of the choice.
    pub fn open(name: &str, tell: &mut dyn FnMut(String)) -> Result<&'static Self, GpuError> {
        static OPEN: Mutex<Vec<&Named>> = Mutex::new(Vec::new());
        let mut open = lock(&OPEN);
        if let Some(known) = open.iter().find(|known| known.name == name) {
            return Ok(known);
        }
        let request = Request { device: Some(name), ..Request::default() };
        let device = Device::open(BackendKind::Auto, &request, tell)?.into();
        Ok(open.push_mut(Box::leak(Box::new(Self {
            name: name.into(),
            process: std::process::id(),
            device,
        }))))
    }

    /// One call has it at a time, since a fault is reported only to the next that waits.
    pub fn take(&self) -> Result<MutexGuard<'_, Device>, GpuError> {
        if self.process != std::process::id() {
            return Err(GpuError::DeviceLost(format!(
                "the device `{}` was opened before this process was forked; start workers with the `spawn` method",
                self.name
            )));
        }
        Ok(lock(&self.device))
    }
}
