//! Working on an application's own wgpu device, buffers and command encoders.

use super::record::Step;
use super::transfer::{Allocation, WORD};
use super::{WgpuDevice, adapters, allocation};
use crate::device::{Block, Buffer, Command, Device, GpuError, Memory, Staging, Work, lock};
use dreamc_ir::Shape;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::any::Any;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

/// The memory of each buffer that the application holds, by its hash, so that a buffer never has two identities.
#[derive(Default)]
pub(super) struct Known(FxHashMap<u64, Weak<Block>>);

impl Known {
    fn memory_of(&mut self, buffer: &wgpu::Buffer, make: impl FnOnce() -> Memory) -> Memory {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, memory| memory.strong_count() > 0);
        }
        let known = self.0.entry(FxBuildHasher.hash_one(buffer)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let memory = make();
            *known = Arc::downgrade(&memory);
            memory
        })
    }
}

/// From now on, the application may use `memory` at any time.
fn share(memory: &Memory) -> &wgpu::Buffer {
    memory.withhold();
    allocation(memory).is_shared.store(true, Ordering::Relaxed);
    &allocation(memory).buffer
}

impl Device {
    /// The application's handlers for errors and for the device's loss stay in place.
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue, exact: bool) -> Self {
        let info = adapters::describe_open(device);
        let mut backend = WgpuDevice::new(device.clone(), queue.clone(), info, Default::default());
        // Plans can do without the answer, and a device that is at fault will say so at its first use.
        backend.info.profile.cell_order = backend.cell_order().unwrap_or(None);
        let device = Self::new(Box::new(backend), exact);
        device.make_eager();
        device
    }

    /// Whoever asks may give wgpu work of their own from then on.
    fn on_wgpu(&self) -> Result<&WgpuDevice, GpuError> {
        let backend: &dyn Any = self.backend();
        let other = || GpuError::WrongDevice("the CPU device is not a wgpu device".into());
        backend.downcast_ref().inspect(|_| self.make_eager()).ok_or_else(other)
    }

    pub fn as_wgpu(&self) -> Option<(&wgpu::Device, &wgpu::Queue)> {
        self.on_wgpu().ok().map(|backend| (&backend.device, &backend.queue))
    }

    /// The first `len` elements of one of this device's buffers, without a copy.
    pub fn import(&self, buffer: &wgpu::Buffer, element: &Shape, len: usize) -> Result<Buffer, GpuError> {
        let backend = self.on_wgpu()?;
        let (size, limit) = (buffer.size(), backend.info.profile.limits.binding_bytes);
        self.buffer_on(element, len, |needed| {
            let fault = if !buffer.usage().contains(wgpu::BufferUsages::STORAGE) {
                "lacks the `STORAGE` usage".into()
            } else if size < needed {
                format!("holds {size} bytes, but {len} elements need {needed}")
            } else if !size.is_multiple_of(WORD) {
                format!("holds {size} bytes, which is not a multiple of {WORD}")
            } else if size > limit {
                format!("holds {size} bytes, past this device's binding limit of {limit}")
            } else {
                let make = || Block::foreign(Box::new(Allocation::new(buffer.clone())), size);
                let memory = lock(&backend.known).memory_of(buffer, make);
                share(&memory);
                return Ok(memory);
            };
            Err(GpuError::InvalidResource(format!("the buffer {fault}")))
        })
    }

    /// Records `work`, for the application to submit. If any of it is invalid, none is recorded.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, work: &[Work]) -> Result<(), GpuError> {
        if self.tapes().is_recording() {
            return Err(GpuError::Validation(
                "a tape cannot follow what is recorded into an application's encoder; enqueue the commands"
                    .into(),
            ));
        }
        let (backend, commands) = (self.on_wgpu()?, self.commands(work, &Staging::default())?);
        // When these run is up to the application, so nothing may be assumed of the buffers from now on.
        for command in &commands {
            match command {
                Command::Dispatch(dispatch) => {
                    let grid = dispatch.grid.iter().map(|grid| &grid.threads);
                    dispatch.buffers.iter().chain(grid).for_each(|buffer| _ = share(&buffer.memory))
                }
                Command::Copy { source, destination, .. } => _ = [source, destination].map(share),
                Command::Clear { memory, .. } => _ = share(memory),
                Command::Write { .. } | Command::Repeat(_) => unreachable!("no work is lowered to these"),
            }
        }
        let (mut state, steps) = (lock(&backend.state), Step::all(&Vec::from_iter(&commands)));
        // Until then the arguments must stay as they are, so they get a buffer of their own.
        let usual = state.arguments.take();
        let outcome = backend.guarded(|| backend.record_into(&mut state, encoder, None, &steps, None));
        state.arguments = usual;
        outcome
    }
}

impl Buffer {
    /// `None` on another back end, once destroyed, or for a slice that starts later than the wgpu buffer.
    pub fn to_wgpu(&self) -> Option<wgpu::Buffer> {
        let backend = self.device().on_wgpu().ok()?;
        let memory = self.memory().ok().filter(|_| self.bytes().start == 0)?;
        lock(&backend.known).memory_of(share(&memory), || memory.clone());
        Some(allocation(&memory).buffer.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::{BackendKind, Grid, Launch};
    use dreamc_diagnostics::{Origin, Span};
    use dreamc_ir::{Builder, Function, Module, Shader};

    /// The device's description allows larger workgroups than the device does, so only its driver objects.
    #[test]
    fn a_pipeline_that_the_driver_refuses_is_an_error_and_the_device_goes_on() {
        let mut candidates = adapters::candidates().into_iter();
        let Some(candidate) = candidates.find(|candidate| candidate.info.backend == BackendKind::WebGpu)
        else {
            return assert!(std::env::var_os("CI").is_none(), "CI needs a wgpu device");
        };
        let mut backend = candidate.open().unwrap();
        backend.info.profile.limits.workgroup_threads *= 2;
        let workgroup_size = [backend.info.profile.limits.workgroup_threads, 1, 1];
        let device = Device::new(Box::new(backend), false);

        let mut module = Module::default();
        let body = Builder::new(Function::new("wide", Span::default(), Origin::User)).finish(Vec::new());
        let function = module.functions.alloc(body);
        module.shaders.push(Shader::new("wide", function, workgroup_size, vec![]));
        let launch = Launch {
            module: module.into(),
            shader: 0,
            grid: Grid::Groups([1; 3]),
            buffers: vec![],
            values: vec![],
        };
        let error = device.submit(&[Work::Launch(launch)]).unwrap_err();
        assert!(
            matches!(&error, GpuError::Validation(reason) if reason.starts_with("the driver refused")),
            "{error}"
        );

        let (buffer, mut bytes) =
            (device.allocate(&Shape::Scalar(dreamc_ir::Scalar::U32), 1).unwrap(), [0; 4]);
        buffer.write(0, 1, &[1, 2, 3, 4]).and_then(|()| buffer.read(0, 1, &mut bytes)).unwrap();
        assert_eq!(bytes, [1, 2, 3, 4]);
    }
}
