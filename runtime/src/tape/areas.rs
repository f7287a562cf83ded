//! The bytes that a command reads and writes.

use super::ranges::{Bytes, hull};
use crate::device::{Access, Buffer, Device, GpuError, Work};

/// Views of one command that overlap.
pub(super) struct Touched {
    pub allocation: u64,
    pub bytes: Bytes,
    pub is_written: bool,
    /// Whether all of it is overwritten before any of it is read.
    pub is_whole: bool,
    pub is_saved: bool,
}

/// One use of a view. `time` orders the parts of an operation.
struct Use {
    allocation: u64,
    bytes: Bytes,
    access: Access,
    time: usize,
    is_saved: bool,
}

/// What `work` touches, and whether running it again would give the same values. Its reverse reads `saved`.
pub(super) fn touched(
    device: &Device,
    work: &Work,
    saved: &[Buffer],
) -> Result<(Vec<Touched>, bool), GpuError> {
    let (mut uses, mut is_repeatable) = (Vec::new(), true);
    let mut add = |view: &Buffer, access, time, is_saved| {
        if !view.is_empty() && access != Access::Length {
            uses.push(Use { allocation: view.identity(), bytes: view.bytes(), access, time, is_saved });
        }
    };
    saved.iter().for_each(|view| add(view, Access::Read, 0, true));
    if let Work::Operation(operation) = work {
        operation.inputs.iter().for_each(|view| add(view, Access::Read, 0, false));
        operation.outputs.iter().for_each(|view| add(view, Access::Overwrite, 0, false));
    }
    for (time, part) in (1..).zip(work.parts()) {
        let Work::Launch(launch) = part else {
            device.accesses(part)?.iter().for_each(|(view, access)| add(view, *access, time, false));
            continue;
        };
        let facts = device.facts(launch)?;
        is_repeatable &= facts.flows.is_repeatable;
        let all = launch.buffers.iter().zip(&facts.contract.buffers);
        for ((view, usage), &is_whole) in all.zip(facts.overwritten(launch).iter()) {
            add(view, if is_whole { Access::Overwrite } else { usage.access }, time, false);
        }
        launch.grid.buffer().into_iter().for_each(|counts| add(counts, Access::Read, time, false));
    }

    uses.sort_unstable_by_key(|it| (it.allocation, it.bytes.start));
    let (mut areas, mut rest) = (Vec::new(), &uses[..]);
    while let [first, ..] = rest {
        let mut bytes = first.bytes.clone();
        let mut joins = |it: &&Use| {
            let overlaps = it.allocation == first.allocation && it.bytes.start < bytes.end;
            bytes = if overlaps { hull(&bytes, &it.bytes) } else { bytes.clone() };
            overlaps
        };
        let group;
        (group, rest) = rest.split_at(rest.iter().take_while(&mut joins).count());
        let start = group.iter().map(|it| it.time).min();
        let earliest = || group.iter().filter(|it| Some(it.time) == start);
        areas.push(Touched {
            allocation: first.allocation,
            is_written: group.iter().any(|it| it.access.writes()),
            is_whole: earliest().all(|it| it.access == Access::Overwrite)
                && earliest().any(|it| it.bytes == bytes),
            is_saved: group.iter().any(|it| it.is_saved),
            bytes,
        });
    }
    Ok((areas, is_repeatable))
}
