//! Runs an operation on memory that a framework owns. Nothing here needs the GIL.
#![allow(unsafe_code)]

use crate::operation::Shared;
use crate::{devices, lock};
use dreamc_arrays::{Array, Error, Kind, Port, Threads, Value, strides};
use dreamc_ir::Shape;
use dreamc_runtime::device::{Allocate, Buffer, Device, Loan, Transcript, Work};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// Past this many for one operation, the calls that were seen are forgotten.
const MOST_TRANSCRIPTS: usize = 2048;

pub type Axes = SmallVec<[usize; 4]>;

/// An array. Its address may be 0 if the operation does not read it.
pub struct View {
    pub address: u64,
    pub shape: Axes,
    /// In numbers.
    pub strides: Axes,
}

pub enum Given {
    Array(View),
    Numbers(SmallVec<[u8; 16]>),
}

/// Where a call's arrays lie.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Host,
    Cuda { ordinal: u32, stream: usize, allocate: Option<Allocate<'a>> },
}

/// The commands of earlier calls, by all that they depend on. A framework's allocator gives a loop the same addresses
/// again and again, and such a call needs no checking.
#[derive(Default)]
pub struct Transcripts(Mutex<FxHashMap<Key, Arc<Transcript>>>);

type Key = Box<[u64]>;

impl View {
    pub fn contiguous(address: u64, shape: Axes) -> Self {
        let after =
            |axis: usize| shape[axis + 1..].iter().fold(1, |all: usize, &len| all.saturating_mul(len));
        Self { address, strides: (0..shape.len()).map(after).collect(), shape }
    }

    fn bytes(&self, port: &Port) -> Range<u64> {
        let size = Shape::Scalar(port.scalar)
            .packing()
            .size
            .saturating_mul(strides::span(&self.shape, &self.strides) as u64);
        self.address..self.address.saturating_add(if self.address == 0 { 0 } else { size })
    }

    fn array<'a>(&'a self, memory: &'a Buffer) -> Array<'a> {
        Array { memory, shape: &self.shape, strides: &self.strides }
    }
}

impl Given {
    pub fn view(&self) -> Option<&View> {
        if let Self::Array(view) = self { Some(view) } else { None }
    }
}

pub fn check_span(port: &Port, span: usize) -> Result<(), Error> {
    let refusal = || format!("`{}` spans more than 2,147,483,647 numbers; make the call in parts", port.name);
    if span > i32::MAX as usize { Err(Error::Value(refusal())) } else { Ok(()) }
}

/// On the host it has finished when this returns. On CUDA it is on the stream. `interrupt` ends host code and the CPU's kernels early.
///
/// # Safety
/// Each view must describe memory of its port's scalars in `place`, which lasts until the work is done.
pub unsafe fn run(
    operation: &Shared,
    place: Place,
    interrupt: Option<&Arc<AtomicBool>>,
    inputs: &[Given],
    outputs: &[View],
    groups: Option<[u32; 3]>,
) -> Result<(), Error> {
    let call = Call { operation: &operation.inner, inputs, outputs, groups };
    let on_host = Loan { interrupt, ..Loan::default() };
    let (device, loan, ordinal) = match place {
        Place::Host if let Some(named) = operation.device => {
            // SAFETY: the caller vouches for the views, and this device is no guest.
            return unsafe { on_host.lend(|| call.on_copies(&*named.take()?)) };
        }
        Place::Host => (devices::cpu(), on_host, u64::MAX),
        Place::Cuda { ordinal, stream, allocate } => {
            (devices::cuda(ordinal)?, Loan { stream, allocate, interrupt }, ordinal.into())
        }
    };
    if operation.inner.is_routine() {
        // SAFETY: the caller vouches for the views and the place, and a routine keeps no buffer.
        return unsafe { loan.lend(|| call.in_place(device)) };
    }
    let key = call.key(ordinal);
    let known = lock(&operation.transcripts.0).get(&key[..]).cloned();
    if let Some(transcript) = known {
        // SAFETY: the key shows that this device made it, for the very memory that the caller vouches for now.
        return Ok(unsafe { loan.lend(|| device.replay(&transcript)) }?);
    }
    // SAFETY: the caller vouches for the views and the place, and a transcript holds nothing that was allocated.
    if let Some(transcript) = unsafe { loan.lend(|| Transcript::of(|| call.in_place(device))) }? {
        let mut transcripts = lock(&operation.transcripts.0);
        if transcripts.len() >= MOST_TRANSCRIPTS {
            transcripts.clear();
        }
        transcripts.insert(key[..].into(), transcript.into());
    }
    Ok(())
}

struct Call<'a> {
    operation: &'a dreamc_arrays::Operation,
    inputs: &'a [Given],
    outputs: &'a [View],
    groups: Option<[u32; 3]>,
}

impl Call<'_> {
    /// Different calls have different keys, since each part starts with its lengths.
    fn key(&self, device: u64) -> SmallVec<[u64; 64]> {
        let mut key = SmallVec::from_slice(&[device, self.inputs.len() as u64, self.groups.is_some().into()]);
        key.extend(self.groups.into_iter().flatten().map(u64::from));
        let add = |key: &mut SmallVec<_>, view: &View| {
            key.extend([view.shape.len() as u64, view.strides.len() as u64, view.address]);
            key.extend(view.shape.iter().chain(&view.strides).map(|&len| len as u64));
        };
        for input in self.inputs {
            match input {
                Given::Array(view) => add(&mut key, view),
                Given::Numbers(bytes) => {
                    key.push(!(bytes.len() as u64));
                    key.extend(
                        bytes
                            .chunks(8)
                            .map(|word| word.iter().fold(0, |all, &byte| all << 8 | u64::from(byte))),
                    );
                }
            }
        }
        self.outputs.iter().for_each(|view| add(&mut key, view));
        key
    }

    fn input_arrays(&self) -> impl Iterator<Item = (&Port, &View)> {
        self.operation.inputs.iter().zip(self.inputs).filter_map(|(port, input)| Some((port, input.view()?)))
    }

    /// Whether an input shares memory with another that is written. That is an error if both are.
    fn is_overwritten(&self, port: &Port, view: &View) -> Result<bool, Error> {
        let mut written =
            self.input_arrays().filter(|it| it.0.kind == Kind::Written && !std::ptr::eq(it.0, port));
        let overlapping = written.find(|(port_there, there)| {
            let (here, there) = (view.bytes(port), there.bytes(port_there));
            here.start.max(there.start) < here.end.min(there.end)
        });
        match overlapping {
            Some((other, _)) if port.kind == Kind::Written => Err(Error::Value(format!(
                "`{}` and `{}` share memory, and both are written",
                port.name, other.name
            ))),
            _ => Ok(overlapping.is_some()),
        }
    }

    /// Runs it on the buffers that `provide` gives, which is told whether each is an input. Gives those of the outputs.
    fn run(
        &self,
        device: &Device,
        mut provide: impl FnMut(&Port, &View, bool) -> Result<Buffer, Error>,
    ) -> Result<Vec<Buffer>, Error> {
        let operation = self.operation;
        if (self.inputs.len(), self.outputs.len()) != (operation.inputs.len(), operation.outputs.len()) {
            return Err(Error::Type(format!("`{}` was given the wrong number of arrays", operation.name())));
        }
        let mut buffer = |port: &Port, view: &View, is_input| {
            let element = Shape::Scalar(port.scalar);
            check_span(port, strides::span(&view.shape, &view.strides))?;
            if strides::span(&view.shape, &view.strides) == 0 {
                // A kernel may touch the first element even of an empty buffer.
                Ok(device.allocate(&Shape::Array(element.into(), port.count().max(1)), 0)?)
            } else if view.address.is_multiple_of(element.packing().size) {
                provide(port, view, is_input)
            } else {
                Err(Error::Value(format!("`{}` is not aligned in memory", port.name)))
            }
        };
        let given = operation.inputs.iter().zip(self.inputs);
        let given = given.map(|(port, input)| input.view().map(|view| buffer(port, view, true)).transpose());
        let given = given.collect::<Result<Vec<_>, Error>>()?;
        let made = operation.outputs.iter().zip(self.outputs).map(|(port, view)| match port.kind {
            Kind::InPlace(input) if let Some(buffer) = &given[input] => Ok(buffer.clone()),
            _ => buffer(port, view, false),
        });
        let made = made.collect::<Result<Vec<_>, Error>>()?;
        let inputs = self.inputs.iter().zip(&given).map(|(input, buffer)| match input {
            Given::Array(view) => Value::Array(view.array(buffer.as_ref().expect("each array has a buffer"))),
            Given::Numbers(bytes) => Value::Numbers(bytes),
        });
        let outputs = self.outputs.iter().zip(&made).map(|(view, buffer)| view.array(buffer));
        let (inputs, outputs) = (Vec::from_iter(inputs), Vec::from_iter(outputs));
        operation.run(device, &inputs, &outputs, self.groups.map(Threads::Groups))?;
        Ok(made)
    }

    /// An input that the call also writes to, under another name, is read as it was before.
    unsafe fn in_place(&self, device: &Device) -> Result<(), Error> {
        let provide = |port: &Port, view: &View, is_input| {
            // SAFETY: the caller vouches for the view, and the kernel gets no two buffers that overlap where it writes.
            let source = unsafe {
                device.borrow(
                    view.address,
                    &Shape::Scalar(port.scalar),
                    strides::span(&view.shape, &view.strides),
                )
            }?;
            if !(is_input && self.is_overwritten(port, view)?) {
                return Ok(source);
            }
            let (copy, count) = (device.allocate_dirty(source.element(), source.len())?, source.len() as i64);
            let destination = copy.clone();
            device.enqueue(&[Work::Copy {
                source,
                source_offset: 0,
                destination,
                destination_offset: 0,
                count,
            }])?;
            Ok(copy)
        };
        self.run(device, provide).map(drop)
    }

    unsafe fn on_copies(&self, device: &Device) -> Result<(), Error> {
        let memory = |port: &Port, view: &View| {
            let bytes = view.bytes(port);
            let start = std::ptr::with_exposed_provenance_mut::<u8>(bytes.start as usize);
            (!bytes.is_empty())
                .then(|| std::ptr::slice_from_raw_parts_mut(start, (bytes.end - bytes.start) as usize))
        };
        let made = self.run(device, |port, view, is_input| {
            let buffer = device
                .allocate_dirty(&Shape::Scalar(port.scalar), strides::span(&view.shape, &view.strides))?;
            if let Some(memory) = memory(port, view).filter(|_| is_input) {
                self.is_overwritten(port, view)?;
                // SAFETY: the caller vouches for the view.
                buffer.write_raw(0, buffer.len(), unsafe { &*memory })?;
            }
            Ok(buffer)
        });
        // Even a call that fails waits, or the next one would meet the faults of its work.
        let waited = device.wait();
        let made = made.and_then(|made| Ok(waited.map(|()| made)?))?;
        for ((port, view), buffer) in self.operation.outputs.iter().zip(self.outputs).zip(made) {
            if let Some(memory) = memory(port, view) {
                // SAFETY: as above.
                buffer.read_raw(0, buffer.len(), unsafe { &mut *memory })?;
            }
        }
        Ok(())
    }
}
