//! Copies and clears by a shader.
//!
//! wgpu's own move whole words between two buffers, and each of them ends a compute pass. The shader moves halves
//! of words too, within one buffer too, and costs no more than any dispatch.

use super::pipeline::{Bound, Pipeline};
use super::transfer::{Allocation, WORD};
use super::{WgpuDevice, allocation};
use crate::device::Command;
use dreamc_plan::ArgumentSpace;
use wgpu::BufferUsages;

const THREADS: u64 = 256;
/// Within what any device can bind, and launch along one axis.
const PIECE_BYTES: u64 = 32 << 20;
/// Up to this size, a move between dispatches costs less than a new pass.
const SMALL_BYTES: u64 = 4 << 20;
/// What `fill` is in the shader for a copy.
const COPY: u32 = u32::MAX;
pub(super) const ARGUMENT_BYTES: u64 = size_of::<[u32; 4]>() as u64;

/// An allocation and an offset in bytes.
type Place<'a> = (&'a Allocation, u64);

#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    At(Place<'a>),
    Repeated(u16),
}

#[derive(Clone, Copy)]
pub(super) struct Move<'a> {
    pub source: Source<'a>,
    pub destination: Place<'a>,
    pub size: u64,
}

impl<'a> Move<'a> {
    pub fn of(command: &'a Command) -> Option<Self> {
        match *command {
            Command::Copy { ref source, source_offset, ref destination, destination_offset, size } => {
                Some(Self {
                    source: Source::At((allocation(source), source_offset)),
                    destination: (allocation(destination), destination_offset),
                    size,
                })
            }
            Command::Clear { ref memory, offset, size, .. } => {
                Some(Self { source: Source::Repeated(0), destination: (allocation(memory), offset), size })
            }
            _ => None,
        }
    }

    pub fn is_small(self) -> bool {
        self.size <= SMALL_BYTES
    }

    pub fn needs_shader(self) -> bool {
        let suits = |(memory, offset): Place, usage| {
            offset.is_multiple_of(WORD) && memory.buffer.usage().contains(usage)
        };
        let source_suits = match self.source {
            Source::At(source) => {
                suits(source, BufferUsages::COPY_SRC) && source.0.id != self.destination.0.id
            }
            Source::Repeated(half) => half == 0,
        };
        !(source_suits && suits(self.destination, BufferUsages::COPY_DST) && self.size.is_multiple_of(WORD))
    }

    /// For one that needs no shader.
    pub fn record(self, encoder: &mut wgpu::CommandEncoder) {
        let (destination, offset) = self.destination;
        destination.touch();
        match self.source {
            Source::At((source, from)) => {
                encoder.copy_buffer_to_buffer(&source.buffer, from, &destination.buffer, offset, self.size)
            }
            Source::Repeated(_) => encoder.clear_buffer(&destination.buffer, offset, Some(self.size)),
        }
    }

    /// One for each dispatch of the shader.
    pub fn pieces(self) -> impl Iterator<Item = Self> {
        (0..self.size).step_by(PIECE_BYTES as usize).map(move |start| Self {
            source: match self.source {
                Source::At((memory, offset)) => Source::At((memory, offset + start)),
                repeated => repeated,
            },
            destination: (self.destination.0, self.destination.1 + start),
            size: PIECE_BYTES.min(self.size - start),
        })
    }
}

impl WgpuDevice {
    pub(super) fn mover(&self) -> Pipeline {
        let module = self.device.create_shader_module(wgpu::include_wgsl!("moves.wgsl"));
        self.pipeline_of("move", &module, [false; 2], (ArgumentSpace::Uniform, ARGUMENT_BYTES), [])
    }

    /// What the shader binds for one of a move's pieces, its arguments, and its workgroups.
    pub(super) fn dispatch_for<'a>(&self, piece: Move<'a>) -> ([Bound<'a>; 2], [u32; 4], u32) {
        let bind = |(allocation, offset): Place<'a>| {
            let mut bound = Bound::whole(allocation);
            // Otherwise all moves between two buffers share a bind group.
            if bound.size > self.info.profile.limits.binding_bytes {
                bound.offset = offset - offset % u64::from(self.limits.min_storage_buffer_offset_alignment);
                bound.size = (offset + piece.size).next_multiple_of(WORD) - bound.offset;
            }
            (bound, ((offset - bound.offset) / 2) as u32)
        };
        let (destination, to) = bind(piece.destination);
        let ((source, from), fill) = match piece.source {
            Source::At(source) => (bind(source), COPY),
            Source::Repeated(half) => ((destination, 0), half.into()),
        };
        let words = (piece.destination.1 % WORD + piece.size).div_ceil(WORD);
        ([source, destination], [from, to, (piece.size / 2) as u32, fill], words.div_ceil(THREADS) as u32)
    }
}
