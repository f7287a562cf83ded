//! Finds two threads of a checked kernel that touch one cell, in an order that nothing fixes and that matters.
//!
//! A cell is known by its address, so slices of one buffer need no care. Workgroups run one after another.

use super::{Session, Stop};
use dreamc_cranelift::abi::{Access, Fault, Meeting};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Clone, Copy)]
pub(super) struct Touch {
    pub access: Access,
    pub thread: [i32; 3],
    pub site: u32,
    pub element: i32,
    /// What a store writes.
    pub bits: u64,
}

/// A touch, and how many meetings came before it.
type Timed = (Touch, u64);

/// The time of the latest meeting that orders as much as each kind does.
#[derive(Clone, Copy, Default)]
struct Clock {
    workgroup_barrier: u64,
    storage_barrier: u64,
    start: u64,
}

pub(crate) struct Races {
    /// The addresses of the buffers that the kernel may write, and of its workgroup arrays.
    writable: Vec<Range<u64>>,
    arrays: Range<u64>,
    clock: Clock,
    /// For each cell and kind of access: an earlier touch that is not ordered before the latest, if there is
    /// one, and the latest. A thread that is not ordered after every touch is not ordered after one of these.
    touches: FxHashMap<(u64, Access), [Timed; 2]>,
}

pub(super) struct Race {
    earlier: Touch,
    later: Touch,
    /// Why nothing orders them.
    cause: &'static str,
}

/// An integer that atomics update may be read meanwhile: no gradient goes through it.
fn rivals(access: Access) -> &'static [Access] {
    use Access::*;
    match access {
        Load => &[Store, FloatAtomic],
        Store => &[Load, Store, IntegerAtomic, FloatAtomic],
        IntegerAtomic => &[Store],
        FloatAtomic => &[Load, Store],
    }
}

impl Clock {
    /// Why `thread` may run ahead of an earlier touch, if it may.
    fn gap(self, (earlier, time): Timed, thread: [i32; 3], is_array: bool) -> Option<&'static str> {
        if earlier.thread == thread {
            None
        } else if time >= self.workgroup_barrier {
            Some("no barrier lies between the two")
        } else if is_array {
            None
        } else if time < self.start {
            Some("no barrier can order the threads of two workgroups")
        } else {
            let is_unordered = earlier.access != Access::Load && time >= self.storage_barrier;
            is_unordered.then_some("only `storage_barrier()` orders writes to a buffer")
        }
    }
}

impl Races {
    pub fn new(writable: Vec<Range<u64>>, arrays: Range<u64>) -> Self {
        Self { writable, arrays, clock: Clock::default(), touches: FxHashMap::default() }
    }

    pub(super) fn meet(&mut self, meeting: Meeting) {
        let (clock, now) = (self.clock, self.clock.workgroup_barrier + 1);
        self.clock = match meeting {
            Meeting::WorkgroupBarrier => Clock { workgroup_barrier: now, ..clock },
            Meeting::StorageBarrier => Clock { workgroup_barrier: now, storage_barrier: now, ..clock },
            Meeting::Start => Clock { workgroup_barrier: now, storage_barrier: now, start: now },
        };
    }

    pub(super) fn touch(&mut self, address: u64, later: Touch) -> Result<(), Race> {
        let (clock, is_array) = (self.clock, self.arrays.contains(&address));
        if !is_array && !self.writable.iter().any(|buffer| buffer.contains(&address)) {
            return Ok(());
        }
        let gap = |earlier: Timed| clock.gap(earlier, later.thread, is_array);
        let known = rivals(later.access).iter().filter_map(|&rival| self.touches.get(&(address, rival)));
        for &(earlier, time) in known.flatten() {
            let agree = earlier.access == later.access && earlier.bits == later.bits;
            if let Some(cause) = gap((earlier, time)).filter(|_| !agree) {
                return Err(Race { earlier, later, cause });
            }
        }
        let latest = (later, clock.workgroup_barrier);
        let kept = self.touches.entry((address, later.access)).or_insert([latest; 2]);
        let unordered = kept.iter().copied().find(|&earlier| gap(earlier).is_some());
        *kept = [unordered.unwrap_or(latest), latest];
        Ok(())
    }
}

impl Touch {
    fn in_words(self, session: &Session) -> String {
        let access = match self.access {
            Access::Load => "read of",
            Access::Store => "write to",
            Access::IntegerAtomic | Access::FloatAtomic => "atomic update of",
        };
        match session.site_at(self.site).fault {
            Fault::BufferAccess { buffer: Some(name), .. } => {
                format!("{access} `{name}` at index {}", self.element)
            }
            _ => format!("{access} a buffer at index {}", self.element),
        }
    }
}

impl Race {
    pub fn describe(self, session: &Session) -> Stop {
        let (sources, span) = (&session.host.sources, session.site_at(self.earlier.site).span);
        let (file, line, [x, y, z]) =
            (&sources.file(span.file).name, sources.location(span).line, self.earlier.thread);
        let [earlier, later] = [self.earlier, self.later].map(|touch| touch.in_words(session));
        Stop::panic(format!("{later} races with another thread"))
            .note(format!("the other is the {earlier} by thread ({x}, {y}, {z}), on line {line} of {file}"))
            .note(self.cause)
            .note("a shader that is `@differentiable` may have no race, since a race has no gradient")
    }
}
