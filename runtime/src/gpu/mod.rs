//! The back end on wgpu: Vulkan, Metal and Direct3D 12, each natively or as WebGPU.

mod adapters;
mod arrange;
mod images;
mod modules;
mod moves;
mod pipeline;
mod probe;
mod proof;
mod record;
mod shared;
mod submit;
mod transfer;
mod vulkan;

pub(crate) use adapters::{Candidate, candidates, force_cooperative_path};
pub use adapters::{TENSOR_FEATURES, USEFUL_FEATURES};

use crate::device::{
    Allocated, Backend, BindingRules, Command, Compiled, DeviceInfo, DeviceKind, Fault, GpuError, Memory,
    Then, host_memory_bytes, lock,
};
use dreamc_ir::{Module, Target};
use dreamc_plan::Plan;
use proof::{Proof, Witness};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use transfer::Allocation;
use wgpu::{BufferUsages, ErrorFilter};

pub(crate) struct WgpuDevice {
    device: wgpu::Device,
    queue: wgpu::Queue,
    limits: wgpu::Limits,
    info: DeviceInfo,
    extensions: vulkan::Extensions,
    /// Where the API does not report work that was stopped.
    witness: Option<Witness>,
    /// Why the device is lost, once it is.
    lost: Arc<Mutex<Option<String>>>,
    state: Mutex<State>,
    known: Mutex<shared::Known>,
    imager: images::Imager,
}

/// Commands that will be submitted together.
struct Submission<'a> {
    encoder: wgpu::CommandEncoder,
    proof: Option<Proof<'a>>,
}

/// What is kept from one call to the next.
#[derive(Default)]
struct State {
    /// What the writes since the last wait hold on to, roughly, in bytes.
    backlog: u64,
    /// Whether some of those have yet to be submitted.
    has_writes: bool,
    /// The submissions since the last wait, oldest first.
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    /// How many recordings have come to nothing.
    refusals: u64,
    readback: Option<Allocation>,
    arguments: Option<Allocation>,
    scratch: Vec<Option<Allocation>>,
    /// Scratch that is zero whenever no dispatch is running.
    zeroed_scratch: Vec<Option<Allocation>>,
    arranger: arrange::Arranger,
    mover: Option<pipeline::Pipeline>,
    timer: Option<submit::Timer>,
}

impl WgpuDevice {
    fn new(
        device: wgpu::Device,
        queue: wgpu::Queue,
        info: DeviceInfo,
        extensions: vulkan::Extensions,
    ) -> Self {
        let is_metal = device.adapter_info().backend == wgpu::Backend::Metal
            || info.profile.target == Some(Target::Metal);
        Self {
            limits: device.limits(),
            witness: is_metal.then(|| Witness::new(&device)),
            device,
            queue,
            info,
            extensions,
            lost: Arc::default(),
            state: Mutex::default(),
            known: Mutex::default(),
            imager: images::Imager::default(),
        }
    }

    /// For a device that no one else watches.
    fn with_handlers(self) -> Self {
        let (on_loss, on_error) = (self.lost.clone(), self.lost.clone());
        self.device.set_device_lost_callback(move |_, reason| _ = lock(&on_loss).get_or_insert(reason));
        // Every call is made inside an error scope; without a handler, wgpu would panic on any other.
        self.device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            _ = lock(&on_error).get_or_insert(error.to_string())
        }));
        self
    }

    /// Runs `work`, and reports what wgpu has to say about it.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T, GpuError>) -> Result<T, GpuError> {
        self.check()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome =
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(self.lose("the driver failed")));
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check()?;
        match errors.first() {
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(GpuError::OutOfMemory("the device is out of memory".into()))
            }
            Some(error) => {
                let words: Vec<_> = error.to_string().split_whitespace().map(String::from).collect();
                Err(GpuError::Validation(format!("the driver refused the request: {}", words.join(" "))))
            }
            None => outcome,
        }
    }

    fn lose(&self, reason: impl std::fmt::Display) -> GpuError {
        lost(lock(&self.lost).get_or_insert_with(|| reason.to_string()))
    }
}

fn lost(reason: &str) -> GpuError {
    GpuError::DeviceLost(format!("the device was lost: {reason}"))
}

fn allocation(memory: &Memory) -> &Allocation {
    memory.downcast_ref().expect("a buffer is used only on its own device")
}

impl Backend for WgpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn binding_rules(&self) -> BindingRules {
        // Tiles take their buffers to start at a multiple of 16 bytes. wgpu tracks each buffer as a whole.
        BindingRules {
            alignment: self.limits.min_storage_buffer_offset_alignment.max(16).into(),
            mixes_uses: false,
        }
    }

    fn execution_modes(&self) -> dreamc_naga::ExecutionModes {
        self.extensions.execution_modes(&self.device)
    }

    fn memory_bytes(&self) -> u64 {
        match self.info.kind {
            // Direct3D 12 does not tell wgpu, but allows no buffer that is larger than the memory.
            DeviceKind::Discrete => vulkan::memory_bytes(&self.device).unwrap_or(self.limits.max_buffer_size),
            _ => host_memory_bytes(),
        }
    }

    fn allocate(&self, size: u64) -> Result<Allocated, GpuError> {
        Ok(Box::new(self.new_allocation(size, transfer::STORAGE)?))
    }

    /// An application's own buffer may not allow copies. wgpu would object only when the encoder ends.
    fn permit(&self, memory: &Memory, is_destination: bool) -> Result<(), GpuError> {
        let usage = if is_destination { BufferUsages::COPY_DST } else { BufferUsages::COPY_SRC };
        match usage.difference(allocation(memory).buffer.usage()).iter_names().next() {
            Some((name, _)) => Err(GpuError::InvalidResource(format!("the buffer lacks the `{name}` usage"))),
            None => Ok(()),
        }
    }

    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        self.upload(&mut lock(&self.state), allocation(memory), offset, bytes)
    }

    fn compile(&self, _: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        let pipelines = plan.passes.iter().map(|pass| {
            let translated = dreamc_naga::translate(plan, pass)?;
            self.guarded(|| self.pipeline(pass, translated))
        });
        Ok(Box::new(pipelines.collect::<Result<Vec<_>, _>>()?))
    }

    fn run(&self, commands: &[&Command], then: &mut Then) -> Result<(), Fault> {
        self.run_all(&mut lock(&self.state), commands, then)
    }

    fn time(&self, dispatch: &Command) -> Result<Duration, GpuError> {
        self.time_alone(&mut lock(&self.state), dispatch)
    }

    fn check(&self) -> Result<(), GpuError> {
        lock(&self.lost).as_deref().map_or(Ok(()), |reason| Err(lost(reason)))
    }
}
