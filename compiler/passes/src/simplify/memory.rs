//! Loads and stores: sees through slices, drops needless bounds checks, and reuses what was read.

use super::Simplifier;
use crate::Places;
use dreamc_ir::{Binary, Effects, Function, Inst, Op, Substitution, Type, Unary, Value, Values};
use rustc_hash::FxHashMap;

/// Memory that one write may change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Area {
    /// A local, or a table.
    Local(Value),
    /// Parameters, globals and the heap, which may alias each other.
    Shared,
    /// One buffer may be bound twice.
    Buffers,
}

/// Counts the writes to each area, so that two reads of one version are equal.
#[derive(Default)]
pub(super) struct Memory {
    places: Places,
    versions: FxHashMap<Area, u32>,
}

impl Memory {
    fn area(&self, place: Value) -> Area {
        let is_own = self.places.is_local(place) || self.places.is_table(place);
        if is_own { Area::Local(self.places.root(place)) } else { Area::Shared }
    }

    pub(super) fn note(&mut self, function: &Function, inst: &Inst) {
        self.places.note(function, inst);
        let mut written: Vec<Area> =
            self.places.written_by(function, inst).map(|place| self.area(place)).collect();
        written.extend(inst.op.is_call().then_some(Area::Shared));
        written.extend(function.effects(inst).contains(Effects::WRITES_BUFFER).then_some(Area::Buffers));
        written.into_iter().for_each(|area| *self.versions.entry(area).or_default() += 1);
    }

    /// A read in a loop may follow any write in it.
    pub(super) fn enter_loop(&mut self, function: &Function, inst: &Inst, replaced: &Substitution) {
        inst.walk(&mut |inner| {
            if inner.regions.is_empty() {
                let args = inner.args.iter().map(|arg| *replaced.get(arg).unwrap_or(arg)).collect();
                self.note(function, &Inst { args, ..inner.clone() });
            }
        });
    }

    pub(super) fn version_read_by(&self, inst: &Inst) -> u32 {
        match inst.op {
            Op::Load => self.version(self.area(inst.args[0])),
            Op::BufferLoad { .. } | Op::Layer(..) | Op::Vector(_) => self.version(Area::Buffers),
            _ => 0,
        }
    }

    fn version(&self, area: Area) -> u32 {
        self.versions.get(&area).copied().unwrap_or(0)
    }
}

impl Simplifier<'_> {
    pub(super) fn has_empty_buffer(&self, inst: &Inst) -> bool {
        let empty =
            |&arg: &Value| self.builder.ty(arg).as_buffer().is_some() && self.builder.constant(arg).is_some();
        (!self.settings.keep_faults || inst.op == Op::PairBuffers) && inst.args.iter().any(empty)
    }

    pub(super) fn access(&mut self, inst: &Inst) -> Option<Value> {
        let ty = self.builder.ty(inst.results[0]);
        match (&inst.op, &inst.args[..]) {
            (&Op::Index { len }, &[base, index]) => self.index(base, index, len),
            (Op::Slice, &[place, row]) => self.slice(place, row, ty),
            (Op::Load, &[_, cell]) if self.builder.integer(cell) == Some(-1) => {
                Some(self.builder.zero(ty.item()))
            }
            (Op::Load, &[place, cell]) => {
                if let Some((Op::Table(table), _)) = self.definitions.get(&place) {
                    let known = *table.cells().get(usize::try_from(self.builder.integer(cell)?).ok()?)?;
                    return Some(self.builder.intern(known));
                }
                if let Some(whole) = self.defined_by(place, &Op::Unary(Unary::Detach)) {
                    let loaded = self.make(Op::Load, &[whole[0], cell], ty);
                    return Some(self.make_unary(Unary::Detach, loaded));
                }
                let (whole, cell) = self.within_whole(place, cell)?;
                Some(self.make(Op::Load, &[whole, cell], ty))
            }
            (Op::BufferLoad { .. }, _) if self.has_empty_buffer(inst) => Some(self.builder.zero(ty.item())),
            (Op::BufferLoad { .. } | Op::BufferLength, &[buffer, ..]) => {
                let Some(whole) = self.defined_by(buffer, &Op::Unary(Unary::Detach)) else {
                    let empty = inst.op == Op::BufferLength && self.builder.constant(buffer).is_some();
                    return empty.then(|| self.builder.i32(0));
                };
                let loaded = self.make(inst.op.clone(), &[&whole[..], &inst.args[1..]].concat(), ty);
                Some(if ty.is_float() { self.make_unary(Unary::Detach, loaded) } else { loaded })
            }
            _ => None,
        }
    }

    pub(super) fn store(&mut self, place: Value, cell: Value, value: Value) {
        if let Some(whole) = self.defined_by(place, &Op::Unary(Unary::Detach)) {
            let value = self.make_unary(Unary::Detach, value);
            return self.store(whole[0], cell, value);
        }
        if let Some((whole, cell)) = self.within_whole(place, cell) {
            return self.store(whole, cell, value);
        }
        if self.builder.integer(cell) == Some(-1) {
            return;
        }
        let args = Values::from_slice(&[place, cell, value]);
        self.push(Inst {
            op: Op::Store,
            args,
            results: Values::new(),
            regions: Vec::new(),
            span: self.builder.span,
        });
        // A store that may be dropped says nothing of what a load gives.
        if self.memory.places.is_local(place) && self.range(cell).is_some_and(|cell| cell.low >= 0) {
            let version = self.memory.version(self.memory.area(place));
            self.offer((Op::Load, Values::from_slice(&[place, cell]), version), value);
        }
    }

    /// A cell of a slice, as a cell of the place that was sliced.
    fn within_whole(&mut self, place: Value, cell: Value) -> Option<(Value, Value)> {
        let slice = self.defined_by(place, &Op::Slice)?;
        let len = self.builder.place_type(place).len;
        Some((slice[0], self.make(Op::Index { len }, &[slice[1], cell], Type::I32)))
    }

    fn slice(&mut self, place: Value, row: Value, ty: Type) -> Option<Value> {
        if ty == self.builder.ty(place) && self.builder.integer(row) == Some(0) {
            return Some(place);
        }
        let outer = self.defined_by(place, &Op::Slice)?;
        let len = self.builder.place_type(place).len.checked_div(ty.as_place()?.len)?;
        let row = self.make(Op::Index { len }, &[outer[1], row], Type::I32);
        Some(self.make(Op::Slice, &[outer[0], row], ty))
    }

    fn index(&mut self, base: Value, index: Value, len: u32) -> Option<Value> {
        let (rows, cells) = (self.range(base)?, self.range(index)?);
        if rows.low >= 0 && cells.indexes(len) {
            let len = self.builder.i32(len as i32);
            let first = self.make_binary(Binary::Multiply, base, len);
            return Some(self.make_binary(Binary::Add, first, index));
        }
        let outside = rows.high < 0 || cells.high < 0 || cells.low >= len.into();
        (outside && !self.settings.keep_faults).then(|| self.builder.i32(-1))
    }
}
