//! Finds what a reverse would get wrong by running the shader again.
//!
//! It has the buffers as they were before the dispatch, so a load that may follow a write is stale. It has each workgroup
//! array as it was at the next barrier, so a load that it repeats is stale if a write may follow before then.

use super::accesses::{Access, Addresses, accesses, all_accesses, has_barriers, include};
use super::log::Site;
use super::ownership::Owners;
use crate::codes;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Function, Inst, Op, Value, used_values};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;

/// The stale loads, and the atomics whose results are used.
pub(super) fn sites(function: &Function, owners: &Owners) -> Result<Vec<Site>, Diagnostic> {
    let insts = &function.body.insts;
    let (addresses, used) = (Addresses::of(function), used_values(insts));
    let mut search = Search { function, owners, addresses, used, found: IndexMap::new() };
    search.insts(insts, &mut Past::default(), false);
    let site = |inst: &Inst| match inst.op {
        Op::BufferLoad { .. } | Op::Atomic { .. } => Ok(Site {
            value: inst.results[0],
            span: inst.span,
            is_atomic: matches!(inst.op, Op::Atomic { .. }),
            is_logged: false,
        }),
        _ => Err(Diagnostic::error(
            codes::IRREVERSIBLE,
            "the reverse of this shader cannot read this memory again",
        )
        .label(inst.span, "the shader also writes to what this reads")
        .help("write to another buffer or array, or do so in another dispatch")),
    };
    search.found.into_values().map(site).collect()
}

/// Whether the reverse sweep reads the memory of `inst` again, even outside a loop.
pub(super) fn reads_in_reverse(inst: &Inst) -> bool {
    matches!(inst.op, Op::Layer(..)) || inst.op.is_call()
}

#[derive(Clone, Default)]
struct Past<'a> {
    /// The writes to buffers.
    written: Vec<Access>,
    /// The loads from workgroup arrays since the last barrier that the reverse sweep repeats.
    repeated: Vec<(Access, &'a Inst)>,
}

struct Search<'a> {
    function: &'a Function,
    owners: &'a Owners,
    addresses: Addresses,
    used: FxHashSet<Value>,
    /// By their addresses.
    found: IndexMap<*const Inst, &'a Inst>,
}

impl<'a> Search<'a> {
    fn is_buffer(&self, access: &Access) -> bool {
        self.function.body.params.contains(&access.buffer)
    }

    fn note(&mut self, inst: &'a Inst) {
        self.found.insert(inst, inst);
    }

    /// `is_repeated` within a loop that has no barrier. One that has any keeps the arrays in its checkpoints.
    fn insts(&mut self, insts: &'a [Inst], past: &mut Past<'a>, is_repeated: bool) {
        for inst in insts {
            match inst.op {
                Op::Barrier(_) => past.repeated.clear(),
                Op::If => {
                    let mut other = past.clone();
                    self.insts(&inst.regions[0].insts, past, is_repeated);
                    self.insts(&inst.regions[1].insts, &mut other, is_repeated);
                    other.written.into_iter().for_each(|write| include(&mut past.written, write));
                    other
                        .repeated
                        .retain(|it| !past.repeated.iter().any(|known| std::ptr::eq(known.1, it.1)));
                    past.repeated.extend(other.repeated);
                }
                Op::Loop | Op::Repeat => self.looping(inst, past),
                Op::Atomic { .. } if self.used.contains(&inst.results[0]) => self.note(inst),
                _ => {}
            }
            for access in accesses(self.function, &self.addresses, inst) {
                match (self.is_buffer(&access), access.writes()) {
                    (true, true) => include(&mut past.written, access),
                    (true, false) if past.written.iter().any(|write| write.overlaps(&access)) => {
                        self.note(inst)
                    }
                    (false, true) => self.overwrite(past, access),
                    (false, false) if is_repeated || reads_in_reverse(inst) => {
                        past.repeated.push((access, inst))
                    }
                    _ => {}
                }
            }
        }
    }

    fn overwrite(&mut self, past: &Past<'a>, write: Access) {
        past.repeated.iter().filter(|(load, _)| load.overlaps(&write)).for_each(|&(_, load)| self.note(load));
    }

    fn looping(&mut self, inst: &'a Inst, past: &mut Past<'a>) {
        let body = &inst.regions[0].insts;
        let writes = all_accesses(self.function, &self.addresses, body).into_iter().filter(Access::writes);
        let (to_buffers, to_arrays): (Vec<_>, Vec<_>) = writes.partition(|write| self.is_buffer(write));
        for write in to_buffers.into_iter().filter(|&write| !self.owners.is_per_step(write, inst)) {
            include(&mut past.written, write);
        }
        if has_barriers(body) {
            past.repeated.clear();
            self.insts(body, past, false);
            return past.repeated.clear();
        }
        self.insts(body, past, true);
        to_arrays.into_iter().for_each(|write| self.overwrite(past, write));
    }
}
