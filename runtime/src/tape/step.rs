//! What a tape keeps of one command. Its buffers are stand-ins, so that the program is free to drop its own.

use super::ranges::Bytes;
use super::shaders::Reversed;
use super::store::Id;
use crate::device::{Buffer, GpuError, Work};
use smallvec::SmallVec;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Step {
    /// None where nothing is to be run again: for a clear, a write of the host's, `watch` and `detach`.
    pub work: Option<Arc<Work>>,
    pub areas: Vec<Area>,
    pub undo: Arc<Undo>,
    pub log: Option<Log>,
    /// Under `--checked`, the call that ran it.
    pub site: Option<dreamc_diagnostics::Span>,
}

/// Bytes that a step touches. Views that overlap are one area.
pub(super) struct Area {
    pub allocation: u64,
    pub bytes: Bytes,
    /// What it held before, unless the step overwrites all of it unread.
    pub before: Pieces,
    /// What it holds afterwards, if the step writes to it.
    pub after: Option<Id>,
    /// Whether the step's reverse reads `before`.
    pub is_saved: bool,
}

pub(super) type Pieces = SmallVec<[Piece; 1]>;

/// Some of the bytes of a value.
#[derive(Clone, PartialEq)]
pub(super) struct Piece {
    pub value: Id,
    pub bytes: Bytes,
}

/// What becomes of the gradients when the sweep passes back over a step.
#[derive(Clone, Default)]
pub(super) struct Undo {
    pub rule: Rule,
    /// The views whose gradients the rule takes, and all that it may add to. The route takes any other gradient
    /// for zero, and does not clear it.
    pub results: Vec<Buffer>,
    pub sources: Vec<Buffer>,
    pub cuts: Vec<Cut>,
    pub dead_ends: Vec<DeadEnd>,
}

#[derive(Clone, Default)]
pub(super) enum Rule {
    #[default]
    Nothing,
    Shader(Arc<Reversed>),
    Copy,
    /// For each of its inputs, whether that has gradients.
    Operation(Vec<bool>),
    /// The gradients of its one result go to this buffer of the program's.
    Watch(Buffer),
}

#[derive(Clone, Copy)]
pub(super) enum Log {
    Kept(Id),
    /// It has so many bytes, and is made just before the reverse.
    Later(u64),
}

/// A view whose earlier values have no effect past the step.
#[derive(Clone)]
pub(super) struct Cut {
    pub view: Buffer,
    /// False if the rule clears its gradients anyway.
    pub clears: bool,
}

/// A view that the step wrote from watched values, in a way that no gradient can follow.
#[derive(Clone)]
pub(super) struct DeadEnd {
    pub view: Buffer,
    pub cause: Cause,
    /// Whether the rule clears just the cells that were written, and so tells them from the others.
    pub is_exact: bool,
}

#[derive(Clone)]
pub(super) enum Cause {
    NotDifferentiable,
    /// It made floats of integers, in which this earlier step had put watched values.
    Integers(usize),
    Irreversible(GpuError),
}

/// Where the bytes of an area are for one command.
#[derive(Clone)]
pub(super) struct Placed {
    pub memory: Buffer,
    pub offset: u64,
}

impl Area {
    pub fn holds(&self, view: &Buffer) -> bool {
        let bytes = view.bytes();
        self.allocation == view.identity()
            && !bytes.is_empty()
            && self.bytes.start <= bytes.start
            && bytes.end <= self.bytes.end
    }
}

impl Step {
    pub fn inputs(&self) -> impl Iterator<Item = &Piece> {
        self.areas.iter().flat_map(|area| &area.before)
    }

    /// The areas whose old values its reverse reads.
    pub fn saved(&self) -> impl Iterator<Item = &Area> {
        self.areas.iter().filter(|area| area.is_saved)
    }

    pub fn name(&self) -> &str {
        match self.work.as_deref() {
            Some(Work::Launch(launch)) => &launch.module.shaders[launch.shader].name,
            Some(Work::Operation(operation)) => &operation.name,
            _ => "copy_buffer",
        }
    }

    /// `view` where `places` has its area. If it has none, only the length is wanted, and `nothing` will do.
    pub fn relocate(&self, view: &Buffer, places: &[Option<Placed>], nothing: &Buffer) -> Buffer {
        let found = self.areas.iter().zip(places).find(|(area, _)| area.holds(view));
        match found {
            Some((area, Some(place))) => {
                view.moved(&place.memory, place.offset + view.bytes().start - area.bytes.start)
            }
            // The report of a shader's assertions is not on the tape.
            _ if !view.is_destroyed() => view.clone(),
            _ => view.moved(nothing, 0),
        }
    }
}

/// `work` on other buffers. `change` sees only the elements that are touched.
pub(super) fn moved(work: &Work, change: &mut dyn FnMut(&Buffer) -> Buffer) -> Result<Work, GpuError> {
    Ok(match *work {
        Work::Copy { ref source, source_offset, ref destination, destination_offset, count } => Work::Copy {
            source: change(&source.slice(source_offset, count)?),
            destination: change(&destination.slice(destination_offset, count)?),
            source_offset: 0,
            destination_offset: 0,
            count,
        },
        Work::Clear { ref buffer, offset, count } => {
            Work::Clear { buffer: change(&buffer.slice(offset, count)?), offset: 0, count }
        }
        _ => work.map_buffers(change),
    })
}
