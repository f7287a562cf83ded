//! Makes a read outside a buffer or array give zero, and drops a write there.
//!
//! A load mostly needs no branch: it reads position 0, which always exists, and discards it. The optimiser then removes
//! the guards that it can decide.

use crate::Input;
use crate::emit::{Address, Emit, Replacement, one, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Builder, Effects, Inst, Op, Region, Shape, Type, Value, Values, walk};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) fn guard_accesses(kernel: &mut PassBuilder, context: &Context) {
    let mut lengths = FxHashMap::default();
    for buffer in &context.contract.buffers {
        let value = kernel.b.body.params[buffer.parameter];
        let mut length = kernel.input(Input::Length(buffer.parameter), Type::I32);
        if let Some(&words) = kernel.words_per_element.get(&value) {
            length = kernel.prepend(|b| b.mul(length, words));
        }
        lengths.insert(value, length);
    }
    let PassBuilder { b, trusted, .. } = kernel;
    let running_ahead = loads_running_ahead(b, context);
    let mut body = Region { insts: std::mem::take(b.insts()), ..Region::default() };
    walk(&body.insts, &mut |inst| {
        if let Op::WorkgroupArray { len } = inst.op {
            lengths.insert(inst.results[0], b.i32(len as i32));
        }
    });
    gather_stores(b, &mut body);
    *b.insts() = body.insts;
    let mut guards =
        Guards { lengths, trusted, running_ahead, checked: FxHashMap::default(), last_store: None };
    rewrite_all(b, |b, inst| guards.guard(b, inst));
}

/// The loads of plain numbers in a loop with barriers, which are often for its next step. A GPU would wait for one where
/// its guard discards it, long before it is used, so it goes under a branch.
fn loads_running_ahead(b: &mut Builder, context: &Context) -> FxHashSet<Value> {
    let (insts, mut found) = (b.insts().clone(), FxHashSet::default());
    let is_plain =
        |buffer| b.body.params.contains(&buffer) && matches!(context.element(b, buffer), Shape::Scalar(_));
    walk(&insts, &mut |looping| {
        let body =
            looping.regions.first().filter(|_| looping.is_loop() && !context.profile.lockstep_subgroups);
        if let Some(body) =
            body.filter(|body| body.insts.iter().any(|inst| matches!(inst.op, Op::Barrier(_))))
        {
            let loads = body
                .insts
                .iter()
                .filter(|inst| matches!(inst.op, Op::BufferLoad { .. }) && is_plain(inst.args[0]));
            found.extend(loads.map(|load| load.results[0]));
        }
    });
    found
}

/// Moves each store to a buffer down past arithmetic, so that the leaves of one element are written
/// side by side: under one guard, and as whole vectors.
fn gather_stores(b: &Builder, region: &mut Region) {
    let mut waiting: Vec<Inst> = Vec::new();
    for mut inst in std::mem::take(&mut region.insts) {
        inst.regions.iter_mut().for_each(|inner| gather_stores(b, inner));
        let is_store = matches!(inst.op, Op::BufferStore { .. });
        let passes = match waiting.last() {
            Some(last) if is_store => last.args[..2] == inst.args[..2],
            _ => inst.regions.is_empty() && !b.effects(&inst).intersects(Effects::READS_BUFFER),
        };
        if !passes {
            region.insts.append(&mut waiting);
        }
        if is_store { waiting.push(inst) } else { region.insts.push(inst) }
    }
    region.insts.append(&mut waiting);
}

struct Guards<'a> {
    lengths: FxHashMap<Value, Value>,
    trusted: &'a FxHashSet<Value>,
    running_ahead: FxHashSet<Value>,
    /// For each former result of `Index`: whether it is in range, and its value if so.
    checked: FxHashMap<Value, (Value, Value)>,
    /// The [`guard_key`] of the latest guarded store, and its guard.
    last_store: Option<(Values, Value)>,
}

impl Guards<'_> {
    fn guard(&mut self, b: &mut Builder, inst: &Inst) -> Replacement {
        match inst.op {
            Op::Index { len } => one(self.index(b, inst.args[0], inst.args[1], len)),
            Op::BufferLength => one(self.lengths.get(&inst.args[0]).copied().unwrap_or_else(|| b.i32(0))),
            Op::Load | Op::Store => {
                let mut access = inst.clone();
                let inside = self.cell(b, &mut access.args[1])?;
                Some(guarded(b, access, inside, 1..2))
            }
            Op::BufferLoad { .. } | Op::BufferStore { .. } | Op::Atomic { .. } => self.buffer_access(b, inst),
            _ => None,
        }
    }

    fn index(&mut self, b: &mut Builder, base: Value, index: Value, len: u32) -> Value {
        let mut base = base;
        let (has_base, fits) = (self.cell(b, &mut base), b.below(index, len));
        let inside = b.also(has_base, fits);
        let start = b.mul(base, len);
        let position = b.add(start, index);
        let cell = b.keep_if(inside, position, -1);
        self.checked.insert(cell, (inside, position));
        cell
    }

    /// Whether a cell index is in range, unless it surely is.
    fn cell(&self, b: &mut Builder, cell: &mut Value) -> Option<Value> {
        if let Some(&(inside, position)) = self.checked.get(cell) {
            *cell = position;
            return Some(inside);
        }
        b.integer(*cell).is_none_or(|cell| cell < 0).then(|| b.at_least(*cell, 0))
    }

    fn buffer_access(&mut self, b: &mut Builder, inst: &Inst) -> Replacement {
        let Address { buffer, element, in_range, .. } = Address::of(inst)?;
        if self.trusted.contains(&buffer) {
            return None;
        }
        let Some(&length) = self.lengths.get(&buffer).filter(|&&length| b.integer(length) != Some(0)) else {
            return Some(zeros(b, inst));
        };
        let mut access = inst.clone();
        access.op.set_in_range(true);
        let is_store = matches!(inst.op, Op::BufferStore { .. });
        if let Some((address, inside)) = &self.last_store
            && is_store
            && *address == guard_key(b, inst)
            && b.insts().last().is_some_and(|last| last.op == Op::If && last.args[0] == *inside)
        {
            access.args[2] = self.checked.get(&inst.args[2]).map_or(inst.args[2], |&(_, position)| position);
            b.insts().last_mut()?.regions[0].insts.push(access);
            return Some(Values::new());
        }
        let has_cell = self.cell(b, &mut access.args[2]);
        let fits = if in_range { b.bool(true) } else { b.below(element, length) };
        let inside = b.also(has_cell, fits);
        self.last_store = is_store.then(|| (guard_key(b, inst), inside));
        let runs_ahead = inst.results.first().is_some_and(|result| self.running_ahead.contains(result));
        let positions = if runs_ahead { 0..0 } else { 1..guard_key(b, inst).len() };
        Some(guarded(b, access, inside, positions))
    }
}

/// What the guard of an access depends on: the buffer, the element, and the cell unless it surely exists.
fn guard_key(b: &Builder, access: &Inst) -> Values {
    access.args[..if b.integer(access.args[2]).is_some_and(|cell| cell >= 0) { 2 } else { 3 }].into()
}

fn zeros(b: &mut Builder, inst: &Inst) -> Values {
    b.types(&inst.results).into_iter().map(|ty| b.zero_of(ty)).collect()
}

/// Appends `access` so that it touches memory only if `inside`. A load needs no branch if it has `positions`, which are
/// its indices among its operands.
fn guarded(b: &mut Builder, mut access: Inst, inside: Value, positions: std::ops::Range<usize>) -> Values {
    let zeros = zeros(b, &access);
    let types = b.types(&access.results);
    if matches!(access.op, Op::Load | Op::BufferLoad { .. }) && !positions.is_empty() {
        for position in &mut access.args[positions] {
            *position = b.keep_if(inside, *position, 0);
        }
        let loaded = b.value(access.op, &access.args, types[0]);
        return [b.select(inside, loaded, zeros[0])].into_iter().collect();
    }
    b.if_else(inside, |b| b.emit(access.op, &access.args, &types).into_vec(), |_| zeros.into_vec())
}
