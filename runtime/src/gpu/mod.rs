//! The back end on wgpu: Vulkan, Metal and Direct3D 12, each natively or as WebGPU.

mod adapters;
mod arrange;
mod modules;
mod pipeline;
mod probe;
mod proof;
mod shared;
mod submit;
mod transfer;
mod vulkan;

pub(crate) use adapters::{Candidate, candidates, force_cooperative_path};
pub use adapters::{TENSOR_FEATURES, USEFUL_FEATURES};

use crate::device::{Backend, Command, Compiled, DeviceInfo, GpuError, Memory, lock};
use dreamc_ir::{Module, Target};
use dreamc_plan::Plan;
use proof::{Proof, Witness};
use std::hash::BuildHasher;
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
}

/// Commands that will be submitted together.
struct Submission<'a> {
    encoder: wgpu::CommandEncoder,
    proof: Option<Proof<'a>>,
}

/// What is kept from one call to the next.
#[derive(Default)]
struct State {
    /// What the writes and allocations since the last wait hold on to, roughly, in bytes.
    backlog: u64,
    readback: Option<Allocation>,
    arguments: Option<Allocation>,
    scratch: Vec<Option<Allocation>>,
    /// Scratch that is zero whenever no dispatch is running.
    zeroed_scratch: Vec<Option<Allocation>>,
    arranger: arrange::Arranger,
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

    fn begin(&self) -> Submission<'_> {
        let encoder = self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor::default());
        Submission { encoder, proof: self.witness.as_ref().map(Witness::begin) }
    }

    /// Submits the commands, after all pending writes, and waits for the device.
    fn finish(&self, state: &mut State, submission: Submission) -> Result<(), GpuError> {
        let Submission { mut encoder, proof } = submission;
        let submit = |encoder: wgpu::CommandEncoder| {
            self.queue.submit([encoder.finish()]);
            self.device.poll(wgpu::PollType::wait_indefinitely()).map(drop).map_err(|error| self.lose(error))
        };
        state.backlog = 0;
        let Some(mut proof) = proof else { return submit(encoder) };
        proof.end(&self.queue, &mut encoder);
        // Commands that wgpu refuses leave no proof either, and do the device no harm.
        let accepted = self.guarded(|| submit(encoder));
        let holds = proof.holds();
        accepted?;
        holds.then_some(()).ok_or_else(|| self.lose("the system stopped its work before the end"))
    }
}

fn lost(reason: &str) -> GpuError {
    GpuError::DeviceLost(format!("the device was lost: {reason}"))
}

fn allocation(memory: &Memory) -> &Allocation {
    memory.downcast_ref().expect("a buffer is used only on its own device")
}

/// An application's own buffer may not allow copies. wgpu would object only when the encoder ends.
fn permit(memory: &Memory, usage: BufferUsages) -> Result<(), GpuError> {
    match usage.difference(allocation(memory).buffer.usage()).iter_names().next() {
        Some((name, _)) => Err(GpuError::InvalidResource(format!("the buffer lacks the `{name}` usage"))),
        None => Ok(()),
    }
}

fn permit_all(commands: &[Command]) -> Result<(), GpuError> {
    commands.iter().try_for_each(|command| match command {
        Command::Dispatch(_) => Ok(()),
        Command::Copy { source, destination, .. } => {
            permit(source, BufferUsages::COPY_SRC).and(permit(destination, BufferUsages::COPY_DST))
        }
        Command::Clear { memory, .. } => permit(memory, BufferUsages::COPY_DST),
    })
}

impl Backend for WgpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, size: u64) -> Result<Memory, GpuError> {
        self.guarded(|| {
            self.add_to_backlog(&mut lock(&self.state), size)?;
            Ok(Arc::new(self.new_allocation(size, transfer::STORAGE)?) as Memory)
        })
    }

    fn identity(&self, memory: &Memory) -> u64 {
        rustc_hash::FxBuildHasher.hash_one(&allocation(memory).buffer)
    }

    fn write(&self, memory: &Memory, offset: u64, bytes: &[u8]) -> Result<(), GpuError> {
        permit(memory, BufferUsages::COPY_DST)?;
        allocation(memory).touch();
        self.guarded(|| self.upload(&mut lock(&self.state), &allocation(memory).buffer, offset, bytes))
    }

    fn read(&self, memory: &Memory, offset: u64, bytes: &mut [u8]) -> Result<(), GpuError> {
        permit(memory, BufferUsages::COPY_SRC)?;
        self.guarded(|| self.download(&mut lock(&self.state), &allocation(memory).buffer, offset, bytes))
    }

    fn compile(&self, _: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        let pipelines = plan.passes.iter().map(|pass| {
            let translated = dreamc_naga::translate(plan, pass)?;
            self.guarded(|| self.pipeline(pass, translated))
        });
        Ok(Box::new(pipelines.collect::<Result<Vec<_>, _>>()?))
    }

    fn submit(&self, commands: &[Command], timed: bool) -> Result<Vec<Duration>, GpuError> {
        permit_all(commands)?;
        self.run(&mut lock(&self.state), commands, timed)
    }

    fn check(&self) -> Result<(), GpuError> {
        lock(&self.lost).as_deref().map_or(Ok(()), |reason| Err(lost(reason)))
    }
}
