//! Finds two threads that use one cell in no fixed order. Taking turns would hide that, and a race has no gradient.

use crate::memory::{Datum, Table};
use dreamc_ir::{Barrier, Inst, Op};
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone)]
enum Kind {
    Load,
    Store(Datum),
    Atomic,
}

struct Access {
    kind: Kind,
    group: usize,
    thread: usize,
    barriers: usize,
}

/// A table, a leaf, an element and a cell.
type Address = (*const Table, u32, i64, i64);

#[derive(Default)]
pub(super) struct Races {
    /// Holding the table keeps another from taking its address.
    cells: FxHashMap<Address, (Rc<Table>, Vec<Access>)>,
    /// The barriers so far that order workgroup arrays, and those that order buffers.
    barriers: [usize; 2],
    pub is_found: bool,
}

impl Races {
    pub fn note_barrier(&mut self, barrier: Barrier) {
        self.barriers[0] += 1;
        self.barriers[1] += usize::from(barrier == Barrier::Storage);
    }

    /// Gives the element, and the other workgroup and thread, if `inst` races with an earlier access.
    pub fn note(
        &mut self,
        inst: &Inst,
        args: &[Datum],
        is_buffer: bool,
        [group, thread]: [usize; 2],
    ) -> Option<(i64, [usize; 2])> {
        let (leaf, kind) = match inst.op {
            Op::BufferLoad { leaf, .. } => (leaf, Kind::Load),
            Op::BufferStore { leaf, .. } => (leaf, Kind::Store(args[3].clone())),
            Op::Atomic { leaf, .. } => (leaf, Kind::Atomic),
            _ => return None,
        };
        let (Datum::Table(table), element) = (&args[0], args[1].as_index()) else { return None };
        table.leaf(leaf, element)?;
        let barriers = self.barriers[usize::from(is_buffer)];
        let key = (Rc::as_ptr(table), leaf, element, args[2].as_index());
        let (_, earlier) = self.cells.entry(key).or_insert_with(|| (table.clone(), Vec::new()));
        // What a barrier has ordered can still race with another workgroup.
        earlier.retain(|it| is_buffer || it.barriers == barriers);
        let is_unordered = |it: &&Access| it.group != group || it.thread != thread && it.barriers == barriers;
        if let Some(other) = earlier.iter().filter(is_unordered).find(|it| !it.is_like(&kind)) {
            self.is_found = true;
            return Some((element, [other.group, other.thread]));
        }
        // Two threads of each kind are enough for any later one to meet another.
        let alike: Vec<&Access> = earlier
            .iter()
            .filter(|it| it.is_like(&kind) && it.barriers == barriers && it.group == group)
            .collect();
        if alike.len() < 2 && alike.iter().all(|it| it.thread != thread) {
            earlier.push(Access { kind, group, thread, barriers });
        }
        None
    }
}

impl Access {
    /// Whether their order does not matter.
    fn is_like(&self, kind: &Kind) -> bool {
        match (&self.kind, kind) {
            (Kind::Store(first), Kind::Store(second)) => first.is_same(second),
            (Kind::Load, Kind::Load) | (Kind::Atomic, Kind::Atomic) => true,
            _ => false,
        }
    }
}
