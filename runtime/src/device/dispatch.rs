//! One checked dispatch, as a back end receives it.

use super::{Compiled, Memory};
use dreamc_ir::Scalar;
use dreamc_plan::{Contract, Input, Pass, Plan, Scratch};
use std::sync::Arc;

/// A shader that is ready to run on one device.
pub struct CompiledPlan {
    pub contract: Contract,
    pub plan: Plan,
    pub compiled: Compiled,
}

#[derive(Clone)]
pub struct BoundBuffer {
    pub memory: Memory,
    /// In bytes, and as aligned as the back end asks.
    pub offset: u64,
    /// In bytes: those of `len` elements, or of one if `len` is 0. They are inside the memory, unless the shader
    /// uses only the length.
    pub size: u64,
    /// In elements.
    pub len: u32,
}

/// A grid that the device reads from a buffer.
#[derive(Clone)]
pub struct IndirectGrid {
    /// One to three I32s.
    pub threads: BoundBuffer,
    pub workgroup_size: [u32; 3],
}

#[derive(Clone)]
pub struct Dispatch {
    pub kernel: Arc<CompiledPlan>,
    /// As the program asked: each pass's `GridRule` says what to launch.
    pub groups: [u32; 3],
    /// If there is one, `groups` only bounds what is launched.
    pub grid: Option<Box<IndirectGrid>>,
    /// One for each of the contract's `buffers`.
    pub buffers: Vec<BoundBuffer>,
    /// The arguments, as the contract's `layout` places them. The fields of buffers mean nothing.
    pub values: Vec<u8>,
}

impl Dispatch {
    /// The buffer passed for a parameter of the shader's function, if that is a buffer.
    pub fn buffer(&self, parameter: usize) -> Option<&BoundBuffer> {
        self.kernel.contract.buffer_at(parameter).map(|position| &self.buffers[position])
    }

    /// The program's buffer for one of a pass's inputs, unless that is something else.
    pub fn passed(&self, input: Input) -> Option<&BoundBuffer> {
        match input {
            Input::Parameter(parameter) => self.buffer(parameter),
            Input::Grid => self.grid.as_ref().map(|grid| &grid.threads),
            _ => None,
        }
    }

    pub fn length(&self, parameter: usize) -> u32 {
        self.buffer(parameter).map_or(0, |buffer| buffer.len)
    }

    /// The workgroups to launch for one of the plan's passes.
    pub fn launched(&self, pass: &Pass) -> [u32; 3] {
        pass.grid.launched(
            pass.per_element_of.map_or(self.groups, |parameter| [self.length(parameter).max(1), 1, 1]),
        )
    }

    /// Appends a pass's argument block.
    pub fn append_arguments(&self, pass: &Pass, bytes: &mut Vec<u8>) {
        let contract = &self.kernel.contract;
        let start = bytes.len();
        bytes.resize(start + pass.arguments.size as usize, 0);
        let block = &mut bytes[start..];
        for field in &pass.arguments.fields {
            let room = &mut block[field.offset as usize..];
            let count = match pass.inputs[field.input] {
                Input::Groups(axis) => self.groups[axis as usize],
                Input::Length(parameter) => self.length(parameter),
                Input::Grid | Input::Scratch(_) | Input::Arranged | Input::Tables(_) => continue,
                Input::Parameter(parameter) => {
                    let source = contract.layout.fields[parameter];
                    let cells = self.values[source.offset as usize..]
                        .chunks_exact(source.place.item.bytes() as usize);
                    for (from, to) in cells
                        .take(source.place.len as usize)
                        .zip(room.chunks_exact_mut(field.stored.bytes() as usize))
                    {
                        match source.place.item == Scalar::F16.into() {
                            true => to.copy_from_slice(
                                &half::f16::from_le_bytes([from[0], from[1]]).to_f32().to_le_bytes(),
                            ),
                            false => to[..from.len()].copy_from_slice(from),
                        }
                    }
                    continue;
                }
            };
            room[..4].copy_from_slice(&count.to_le_bytes());
        }
    }

    pub fn scratch_bytes(&self, scratch: &Scratch) -> u64 {
        let room = |&(parameter, bytes): &(usize, u64)| {
            (bytes * u64::from(self.length(parameter).max(1))).next_multiple_of(scratch.alignment)
        };
        let main = self
            .kernel
            .plan
            .passes
            .iter()
            .find(|pass| pass.follows_groups())
            .expect("a plan has a main pass");
        let groups: u64 = self.launched(main).map(u64::from).iter().product();
        scratch.bytes + scratch.bytes_per_group * groups + scratch.per_element.iter().map(room).sum::<u64>()
    }
}
