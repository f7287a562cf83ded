//! An operation of the library that brings its own reverse.
//!
//! The reverse is work too, recorded beside the operation. Its gradients and scratch buffers are stand-ins, which
//! have no memory. A tape leaves out what serves no gradient that it wants, and gives the rest real buffers.

use super::{Buffer, Device, GpuError, Launch, Work};
use dreamc_autodiff::gradient_shape;
use dreamc_ir::{ShaderParamKind, Shape};
use rustc_hash::{FxHashMap, FxHashSet};

/// Work that a tape takes as one step.
pub struct Operation {
    /// As the program calls it.
    pub name: String,
    /// None of it is an operation.
    pub work: Vec<Work>,
    pub inputs: Vec<Buffer>,
    /// Each is overwritten whole. Any other floats that `work` writes have no gradient.
    pub outputs: Vec<Buffer>,
    /// Whether each output is its input with the elements in another order, so that it depends on nothing new.
    pub is_permutation: bool,
    stand_ins: StandIns,
    /// Only launches, which write only stand-ins. An error here concerns nobody but a tape.
    reverse: Result<Vec<Launch>, GpuError>,
}

#[derive(Clone, Default)]
struct StandIns {
    /// For the gradients of each input, and of each output.
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    scratch: Vec<Buffer>,
}

/// What an operation's reverse is recorded with.
#[derive(Default)]
pub struct Operands {
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    is_permutation: bool,
    stand_ins: StandIns,
}

impl Operands {
    /// The gradients of `buffer`, for the reverse to add to.
    pub fn input(&mut self, buffer: &Buffer) -> Buffer {
        self.inputs.push(buffer.clone());
        self.stand_ins.inputs.push_mut(gradients_like(buffer)).clone()
    }

    /// The gradients of `buffer`, for the reverse to read. Outputs are named in the order in which they are written.
    pub fn output(&mut self, buffer: &Buffer) -> Buffer {
        self.outputs.push(buffer.clone());
        self.stand_ins.outputs.push_mut(gradients_like(buffer)).clone()
    }

    /// The gradients of a buffer whose elements change places: from afterwards, and zeros for those from before.
    /// An operation that has such an operand has no other kind.
    pub fn permuted(&mut self, buffer: &Buffer) -> [Buffer; 2] {
        self.is_permutation = true;
        [self.output(buffer), self.input(buffer)]
    }

    /// Zeros, for the reverse's own use.
    pub fn scratch(&mut self, device: &Device, element: &Shape, len: usize) -> Buffer {
        self.stand_ins.scratch.push_mut(device.stand_in(element, len)).clone()
    }

    /// Any buffer of the program's that `reverse` reads holds its values from before `work`.
    pub fn operation(self, name: &str, work: Vec<Work>, reverse: Result<Vec<Launch>, GpuError>) -> Work {
        let (Self { inputs, outputs, is_permutation, stand_ins }, name) = (self, name.into());
        Work::Operation(Operation { name, work, inputs, outputs, is_permutation, stand_ins, reverse }.into())
    }
}

fn gradients_like(buffer: &Buffer) -> Buffer {
    buffer.device().stand_in(&gradient_shape(buffer.element()), buffer.len())
}

impl Operation {
    /// The same operation on other buffers.
    pub fn map_buffers(&self, change: &mut dyn FnMut(&Buffer) -> Buffer) -> Self {
        let in_reverse = |launch: &Launch, change: &mut dyn FnMut(&Buffer) -> Buffer| {
            let each = |buffer: &Buffer| if self.stands_in(buffer) { buffer.clone() } else { change(buffer) };
            Launch { buffers: launch.buffers.iter().map(each).collect(), ..launch.clone() }
        };
        Self {
            name: self.name.clone(),
            work: self.work.iter().map(|work| work.map_buffers(change)).collect(),
            inputs: self.inputs.iter().map(&mut *change).collect(),
            outputs: self.outputs.iter().map(&mut *change).collect(),
            is_permutation: self.is_permutation,
            stand_ins: self.stand_ins.clone(),
            reverse: (self.reverse.as_ref().map_err(Clone::clone))
                .map(|launches| launches.iter().map(|launch| in_reverse(launch, change)).collect()),
        }
    }

    /// `wanted` says which of `inputs` need their gradients.
    pub fn reverse(&self, wanted: &[bool]) -> Reversal<'_> {
        let wanted_ones =
            self.stand_ins.inputs.iter().zip(wanted).filter(|(it, wanted)| **wanted && !it.is_empty());
        let mut needed: FxHashSet<u64> = wanted_ones.map(|(it, _)| it.identity()).collect();
        let is_scratch = |buffer: &&Buffer| contains(&self.stand_ins.scratch, buffer) && !buffer.is_empty();
        let mut launches = Vec::new();
        for launch in self.reverse.iter().flatten().rev() {
            if written(launch).any(|buffer| needed.contains(&buffer.identity())) {
                needed.extend(launch.buffers.iter().filter(is_scratch).map(Buffer::identity));
                launches.push(launch);
            }
        }
        launches.reverse();
        Reversal { operation: self, needed, launches }
    }

    fn stands_in(&self, buffer: &Buffer) -> bool {
        let StandIns { inputs, outputs, scratch } = &self.stand_ins;
        [inputs, outputs, scratch].into_iter().any(|list| contains(list, buffer))
    }

    /// Whether clearing the gradients of an output, or adding to others, could change what the reverse has yet to read.
    fn is_shared(&self, output: usize) -> bool {
        let others = self.outputs.iter().enumerate().filter(|&(other, _)| other != output).map(|(_, it)| it);
        others.chain(&self.inputs).any(|other| other.overlaps(&self.outputs[output]))
    }
}

fn contains(list: &[Buffer], view: &Buffer) -> bool {
    list.iter().any(|buffer| buffer.identity() == view.identity())
}

fn written(launch: &Launch) -> impl Iterator<Item = &Buffer> {
    let is_writable =
        launch.module.shaders[launch.shader].params.iter().filter_map(|param| match param.kind {
            ShaderParamKind::Buffer { readonly, .. } => Some(!readonly),
            ShaderParamKind::Value(_) => None,
        });
    launch.buffers.iter().zip(is_writable).filter_map(|(buffer, is_writable)| is_writable.then_some(buffer))
}

/// The part of an operation's reverse that some of its inputs need.
pub struct Reversal<'a> {
    operation: &'a Operation,
    /// The stand-ins of inputs and scratch that get memory. The others are left empty.
    needed: FxHashSet<u64>,
    launches: Vec<&'a Launch>,
}

impl Reversal<'_> {
    /// The views whose values from before the operation it reads.
    pub fn saved(&self) -> Vec<Buffer> {
        let mut saved: Vec<Buffer> = Vec::new();
        for buffer in self.launches.iter().flat_map(|launch| &launch.buffers) {
            if !self.operation.stands_in(buffer) && !saved.iter().any(|known| known.is_same_view(buffer)) {
                saved.push(buffer.clone());
            }
        }
        saved
    }

    /// What `work` allocates, given the gradients of every output.
    pub fn temporary_bytes(&self) -> u64 {
        let StandIns { outputs, scratch, .. } = &self.operation.stand_ins;
        let copies =
            outputs.iter().enumerate().filter(|&(k, _)| self.operation.is_shared(k)).map(|(_, it)| it);
        let scratch = scratch.iter().filter(|it| self.needed.contains(&it.identity()));
        scratch.chain(copies).map(|buffer| buffer.bytes().end).sum()
    }

    /// Adds to the gradients of the inputs, and clears those of the outputs. `old` says where the values of a saved
    /// view are now. `gradients` gives a view's, with `None` for an output's that are zero.
    pub fn work(
        &self,
        old: &mut dyn FnMut(&Buffer) -> Result<Buffer, GpuError>,
        gradients: &mut dyn FnMut(&Buffer) -> Result<Option<Buffer>, GpuError>,
    ) -> Result<Vec<Work>, GpuError> {
        let Operation { inputs, outputs, stand_ins, reverse, .. } = self.operation;
        reverse.as_ref().map_err(Clone::clone)?;
        let zeros = |like: &Buffer, len: usize| like.device().allocate(like.element(), len);
        let (mut work, mut clears, mut memory) = (Vec::new(), Vec::new(), FxHashMap::default());
        // Where two outputs overlap, the later one has the gradient.
        for (k, (output, stand_in)) in outputs.iter().zip(&stand_ins.outputs).enumerate().rev() {
            let count = output.len() as i64;
            let clear = |buffer: &Buffer| Work::Clear { buffer: buffer.clone(), offset: 0, count };
            let seeds = match if output.is_empty() { None } else { gradients(output)? } {
                None => zeros(stand_in, output.len())?,
                Some(source) if self.operation.is_shared(k) => {
                    let (copy, clear) = (zeros(stand_in, output.len())?, clear(&source));
                    let destination = copy.clone();
                    work.push(Work::Copy {
                        source,
                        source_offset: 0,
                        destination,
                        destination_offset: 0,
                        count,
                    });
                    work.push(clear);
                    copy
                }
                Some(seeds) => {
                    clears.push(clear(&seeds));
                    seeds
                }
            };
            memory.insert(stand_in.identity(), seeds);
        }
        let is_needed = |stand_in: &Buffer| self.needed.contains(&stand_in.identity());
        for (input, stand_in) in inputs.iter().zip(&stand_ins.inputs).filter(|(_, it)| is_needed(it)) {
            memory.extend(gradients(input)?.map(|buffer| (stand_in.identity(), buffer)));
        }
        for stand_in in stand_ins.scratch.iter().filter(|it| is_needed(it)) {
            memory.insert(stand_in.identity(), zeros(stand_in, stand_in.len())?);
        }
        let mut real = |view: &Buffer| match memory.get(&view.identity()) {
            Some(buffer) => {
                Ok(buffer.view(view.element(), buffer.bytes().start + view.bytes().start, view.len()))
            }
            None if self.operation.stands_in(view) => zeros(view, 0),
            None => old(view),
        };
        for &launch in &self.launches {
            let buffers = launch.buffers.iter().map(&mut real).collect::<Result<_, _>>()?;
            work.push(Work::Launch(Launch { buffers, ..launch.clone() }));
        }
        work.extend(clears);
        Ok(work)
    }
}
