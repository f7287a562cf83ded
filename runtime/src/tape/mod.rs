//! Gradients across dispatches.
//!
//! While a tape is open, [`record`] follows every command of its device, and saves old values as they are about to be
//! overwritten. `backward` works out a [`route`] from the output, and [`sweep`]s back along it. What was not saved is
//! brought back by [`replay`], in the tape's own memory, so the program's buffers are only ever read.

mod activity;
mod areas;
mod binomial;
mod coverage;
mod differences;
mod floats;
mod flows;
mod gradients;
mod kernels;
mod logging;
mod ranges;
mod recipes;
mod record;
mod repeats;
mod replay;
mod route;
mod saving;
mod shaders;
mod step;
mod store;
mod sweep;

use crate::device::{Buffer, ByShader, Command, Device, GpuError, Work, holds, layer_gradients, lock};
use differences::Differences;
use dreamc_autodiff::gradient_shape;
use dreamc_ir::LayerShape;
use record::Recorder;
use route::Route;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};
use step::Rule;
use store::Id;

/// Unless it is told otherwise, a tape takes at most one part in this many of the device's memory.
const MEMORY_PARTS: u64 = 2;

/// What a device keeps for its tapes.
#[derive(Default)]
pub(crate) struct Tapes {
    is_recording: AtomicBool,
    /// That of the open tape. It is held until the commands that it has seen are in the queue.
    recorder: Mutex<Option<Recorder>>,
    /// The allocations that the program has let go of since the recorder last looked, and whether it destroyed them.
    released: Mutex<Vec<(u64, bool)>>,
    /// A fault of the device's while the tape was open, after which some of what it recorded never ran.
    fault: Mutex<Option<GpuError>>,
    shaders: ByShader<shaders::Facts>,
    /// See [`Device::take_turn`], and the thread that took the latest.
    turn: Mutex<()>,
    owner: Mutex<Option<ThreadId>>,
}

/// A buffer whose gradients are wanted, with its seeds. With none, each of its floats counts once.
pub type Output<'a> = (&'a Buffer, Option<&'a Buffer>);

impl Tapes {
    /// The recorder, if a tape is open for this thread's work.
    fn open(&self) -> Option<MutexGuard<'_, Option<Recorder>>> {
        let recorder = self.is_recording().then(|| lock(&self.recorder))?;
        self.is_own_turn().then_some(recorder)
    }

    fn is_own_turn(&self) -> bool {
        lock(&self.owner).is_none_or(|owner| owner == thread::current().id())
    }

    pub fn is_recording(&self) -> bool {
        self.is_recording.load(Ordering::Acquire)
    }

    /// Hands `run` the commands for `work`: those that are `validated`, and the tape's own.
    pub fn admit(
        &self,
        work: &[Work],
        validated: Vec<Command>,
        run: impl FnOnce(Vec<Command>) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let mut guard = self.open();
        let Some(recorder) = guard.as_deref_mut().and_then(Option::as_mut) else { return run(validated) };
        run(recorder.admit(work, validated).inspect_err(|error| self.note_fault(error))?)
    }

    /// Has the open tape `note` something, which `then` does.
    fn tell(
        &self,
        note: impl FnOnce(&mut Recorder) -> Result<(), GpuError>,
        then: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let mut guard = self.open();
        if let Some(recorder) = guard.as_deref_mut().and_then(Option::as_mut) {
            let commands = recorder.attempt(note)?;
            recorder.store.device.push(commands)?;
        }
        then()
    }

    /// The host writes elements `first` to `first + count` of `buffer`, by `write`.
    pub fn note_write(
        &self,
        buffer: &Buffer,
        (first, count): (i64, usize),
        write: impl FnOnce() -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        self.tell(|recorder| recorder.note_write(&buffer.slice(first, count as i64)?), write)
    }

    /// `buffer` is new, and holds zeros.
    pub fn note_allocation(&self, buffer: &Buffer) -> Result<(), GpuError> {
        self.tell(|recorder| recorder.note_allocation(buffer), || Ok(()))
    }

    fn note_fault(&self, fault: &GpuError) {
        if self.is_recording() {
            lock(&self.fault).get_or_insert_with(|| fault.clone());
        }
    }

    pub fn note_release(&self, allocation: u64, is_destroyed: bool) {
        if self.is_recording() {
            lock(&self.released).push((allocation, is_destroyed));
        }
    }
}

/// Records all that runs on a device, until `backward` or until it is dropped.
pub struct Tape {
    device: Device,
    has_default_bound: bool,
    /// Once it has ended, the most that it held.
    peak_at_end: Mutex<Option<u64>>,
}

impl Device {
    /// Threads that share a device take turns to have a tape, which then records only their own work.
    pub fn take_turn(&self) -> MutexGuard<'_, ()> {
        let turn = lock(&self.tapes().turn);
        *lock(&self.tapes().owner) = Some(thread::current().id());
        turn
    }

    /// On a queue, a fault cancels the work after it, whoever gave that. On a guest it ends only the call that meets it.
    pub(crate) fn note_fault(&self, fault: &GpuError) {
        if !self.backend().is_guest() || self.tapes().is_own_turn() {
            self.tapes().note_fault(fault);
        }
    }

    /// `memory` bounds the bytes of the device that the tape holds.
    pub fn tape(&self, memory: Option<u64>) -> Result<Tape, GpuError> {
        let mut open = lock(&self.tapes().recorder);
        if open.is_some() {
            return Err(GpuError::Validation(
                "another tape is still recording on this device; end it with `backward`, or drop it".into(),
            ));
        }
        *open = Some(Recorder::new(
            self,
            memory.unwrap_or_else(|| self.backend().memory_bytes() / MEMORY_PARTS),
        )?);
        lock(&self.tapes().released).clear();
        lock(&self.tapes().fault).take();
        self.tapes().is_recording.store(true, Ordering::Release);
        Ok(Tape { device: self.clone(), has_default_bound: memory.is_none(), peak_at_end: Mutex::new(None) })
    }
}

impl Tape {
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Has `backward` add the gradients along the present values of `buffer` to `gradients`.
    pub fn watch(&self, buffer: &Buffer, gradients: &Buffer) -> Result<(), GpuError> {
        self.while_open("watch", |recorder| {
            self.require_floats(buffer, "the buffer to watch")?;
            if let Some(name) = floats::union_with_floats(buffer.element()) {
                return Err(GpuError::InvalidResource(format!(
                    "a buffer of the union `{name}` cannot be watched, since its gradients would have no variants; \
                     watch a buffer of structs or floats, and make the unions from it in a `@differentiable` shader"
                )));
            }
            self.require_gradients(gradients, "the buffer for the gradients", buffer)?;
            if gradients.overlaps(buffer) {
                return Err(GpuError::InvalidResource("a buffer cannot take its own gradients".into()));
            }
            if !buffer.is_empty() {
                recorder.watch(buffer, gradients, None);
            }
            Ok(())
        })
    }

    /// The gradients of a packed layer lie in order: its weights, row-major, and then its biases.
    pub fn watch_layer(
        &self,
        packed: &Buffer,
        shape: LayerShape,
        gradients: [&Buffer; 2],
    ) -> Result<(), GpuError> {
        self.while_open("watch", |recorder| {
            self.require_usable(packed, "the layer to watch")?;
            let parts = layer_gradients(packed, shape)?;
            for (part, gradients) in parts.iter().zip(gradients) {
                self.require_gradients(gradients, "the buffer for the gradients", part)?;
            }
            for (part, gradients) in parts.iter().zip(gradients) {
                recorder.watch(part, gradients, Some((packed, shape)));
            }
            Ok(())
        })
    }

    /// Makes constants of the present values of `buffer`.
    pub fn detach(&self, buffer: &Buffer) -> Result<(), GpuError> {
        self.while_open("detach", |recorder| {
            self.require_usable(buffer, "the buffer to detach")?;
            if !buffer.is_empty() {
                recorder.detach(buffer);
            }
            Ok(())
        })
    }

    /// Ends the tape, adds the gradients of `output` to those of the watched buffers, and waits. With no
    /// `seeds`, each float of `output` counts once.
    pub fn backward(&self, output: &Buffer, seeds: Option<&Buffer>) -> Result<(), GpuError> {
        self.enqueue_backward(&[(output, seeds)]).and_then(|()| self.device.wait())
    }

    /// [`Self::backward`] of the sum over `outputs`, which does not wait for its work.
    pub fn enqueue_backward(&self, outputs: &[Output]) -> Result<(), GpuError> {
        self.end("backward", outputs, |recorder| {
            let outputs = Vec::from_iter(outputs.iter().copied().filter(|(output, _)| !output.is_empty()));
            let results = self.sweep(recorder, &outputs, true)?;
            sweep::deliver(&recorder.steps, &mut recorder.store, results)
        })
    }

    /// Ends the tape, and compares the gradients of `output` with finite differences. It changes no buffer.
    pub fn check(&self, output: &Buffer) -> Result<(), GpuError> {
        self.end("check", &[(output, None)], |recorder| {
            let (differences, seeds) = Differences::new(recorder, output)?;
            let results = self.sweep(recorder, &[(output, Some(&seeds))], false)?;
            differences.compare(&recorder.steps, &mut recorder.store, &results)
        })?;
        self.device.wait()
    }

    /// The most bytes of the device that it has held at one time.
    pub fn peak_bytes(&self) -> u64 {
        let ended = lock(&self.peak_at_end);
        ended.unwrap_or_else(|| lock(&self.device.tapes().recorder).as_ref().map_or(0, |it| it.store.peak))
    }

    /// The first of the user's shaders on it whose results depend on the order of their threads.
    pub fn unrepeatable_shader(&self) -> Option<String> {
        let recorder = lock(&self.device.tapes().recorder);
        recorder.as_ref().and_then(|it| Some(it.steps[it.unrepeatable?].name().to_owned()))
    }

    fn while_open(
        &self,
        call: &str,
        work: impl FnOnce(&mut Recorder) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        let ended = lock(&self.peak_at_end);
        match lock(&self.device.tapes().recorder).as_mut().filter(|_| ended.is_none()) {
            Some(recorder) => work(recorder),
            None => Err(has_ended(call)),
        }
    }

    /// A mistake in the arguments leaves the tape open. Any error leaves a fault of enqueued work for the next wait.
    fn end(
        &self,
        call: &str,
        outputs: &[Output],
        work: impl FnOnce(&mut Recorder) -> Result<(), GpuError>,
    ) -> Result<(), GpuError> {
        self.while_open(call, |recorder| {
            for &(output, seeds) in outputs {
                self.require_floats(output, "the output")?;
                seeds.map_or(Ok(()), |seeds| self.require_gradients(seeds, "the buffer of seeds", output))?;
            }
            recorder.steps.iter().try_for_each(|step| match &step.undo.rule {
                Rule::Watch(gradients) => {
                    self.require_usable(gradients, "the buffer for the gradients of `watch`")
                }
                _ => Ok(()),
            })
        })?;
        let mut ended = lock(&self.peak_at_end);
        let mut recorder = self.close(&mut ended).ok_or_else(|| has_ended(call))?;
        let outcome = match recorder.failure.take() {
            Some(error) => Err(error),
            None if outputs.iter().all(|(output, _)| output.is_empty()) => Ok(()),
            None => self.device.check().and_then(|()| work(&mut recorder)),
        };
        *ended = Some(recorder.store.peak);
        outcome
    }

    /// Takes the recorder from the device, unless this tape has ended.
    fn close(&self, ended: &mut Option<u64>) -> Option<Recorder> {
        let tapes = self.device.tapes();
        let mut open = lock(&tapes.recorder);
        let mut recorder = open.take_if(|_| ended.is_none())?;
        *ended = Some(recorder.store.peak);
        tapes.is_recording.store(false, Ordering::Release);
        // What the program has let go of since the last command is the tape's to account for.
        if let Err(error) = recorder.attempt(|_| Ok(())).and_then(|commands| self.device.push(commands)) {
            recorder.failure.get_or_insert(error);
        }
        Some(recorder)
    }

    fn sweep(
        &self,
        recorder: &mut Recorder,
        outputs: &[Output],
        delivers: bool,
    ) -> Result<Vec<(usize, Id)>, GpuError> {
        let Recorder { steps, store, least_bytes, .. } = recorder;
        let route = Route::new(steps, store, outputs, delivers)?;
        let least = route.least.0.max(*least_bytes);
        if least > store.bound && !self.has_default_bound {
            let step = route.least.1.map(|time| format!(" to reverse `{}`", steps[time].name()));
            return Err(GpuError::OutOfMemory(format!(
                "the tape needs {least} bytes{}, which is more than its `memory`",
                step.unwrap_or_default()
            )));
        }
        store.bound = store.bound.max(least);
        sweep::sweep(steps, store, route, outputs)
    }

    fn require_usable(&self, buffer: &Buffer, role: &str) -> Result<(), GpuError> {
        if *buffer.device() != self.device {
            return Err(GpuError::WrongDevice(format!("{role} belongs to another device than the tape")));
        }
        if buffer.is_destroyed() {
            return Err(GpuError::InvalidResource(format!("{role} has been destroyed")));
        }
        Ok(())
    }

    fn require_floats(&self, buffer: &Buffer, role: &str) -> Result<(), GpuError> {
        self.require_usable(buffer, role)?;
        if !buffer.element().leaves().iter().any(|leaf| leaf.scalar.is_float()) {
            return Err(GpuError::InvalidResource(format!(
                "{role} holds no floats, and so has no gradients"
            )));
        }
        Ok(())
    }

    fn require_gradients(&self, gradients: &Buffer, role: &str, values: &Buffer) -> Result<(), GpuError> {
        self.require_usable(gradients, role)?;
        let fault = if !holds(gradients.element(), &gradient_shape(values.element())) {
            let twin = "; for a struct, declare one with the same fields in the same order";
            let is_struct = matches!(values.element(), dreamc_ir::Shape::Struct { .. });
            format!(
                "must hold the same type as the values, with a `float` for each `float16`{}",
                if is_struct { twin } else { "" }
            )
        } else if gradients.len() != values.len() {
            format!("has {} elements, but the values have {}", gradients.len(), values.len())
        } else {
            return Ok(());
        };
        Err(GpuError::InvalidResource(format!("{role} {fault}")))
    }
}

fn has_ended(call: &str) -> GpuError {
    GpuError::Validation(format!(
        "`{call}` was called on a tape that `backward` or `check` has already ended"
    ))
}

impl Drop for Tape {
    fn drop(&mut self) {
        let tapes = self.device.tapes();
        if lock(&self.peak_at_end).is_none() {
            let mut open = lock(&tapes.recorder);
            tapes.is_recording.store(false, Ordering::Release);
            *open = None;
        }
    }
}
