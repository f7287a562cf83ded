//! Inserts `Retain` and `Release`.
//!
//! A function borrows its parameters and owns its results; a `Store`, a yield and a loop's initial
//! value each take a reference over, as does the [`JOINING_FUNCTION`]. Every other value is one of two things:
//!
//! - *owned*: it holds a reference, which is released after its last use, or handed to that use;
//! - *borrowed*: something else keeps it alive. That holds for literals, and for a load when no
//!   cell can be overwritten before its last use, which makes most loads free.
//!
//! A place inside an object, and a value borrowed from such a place, count as uses of the object. So
//! an object outlives a call that is passed its field, even if the callee overwrites its owner.
//!
//! Translating a `Store` releases what the cell held. Locals are emptied when their region ends.

use crate::abi::JOINING_FUNCTION;
use dreamc_ir::{Builder, Constant, Function, Inst, Item, Op, Region, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::rc::Rc;

/// Adds the counting that host code needs.
pub fn insert_counts(function: &mut Function) {
    let empty = function.intern(Constant::zero(Item::Object));
    release_before_joining(&mut function.body, empty);
    rewrite(function, Item::is_counted);
}

fn joins(inst: &Inst) -> bool {
    matches!(&inst.op, Op::Host(name) if **name == *JOINING_FUNCTION)
}

/// Empties a cell just before the string that replaces its own is joined, as in `this.text += more`.
fn release_before_joining(region: &mut Region, empty: Value) {
    for mut inst in std::mem::take(&mut region.insts) {
        inst.regions.iter_mut().for_each(|inner| release_before_joining(inner, empty));
        let is_stored =
            |join: &mut Inst| inst.op == Op::Store && joins(join) && join.results[0] == inst.args[2];
        if let Some(join) = region.insts.pop_if(is_stored) {
            let args = [inst.args[0], inst.args[1], empty][..].into();
            region.insts.extend([Inst { args, ..inst.clone() }, join]);
        }
        region.insts.push(inst);
    }
}

/// A kernel's buffers are not heap objects.
pub(crate) fn in_kernel(function: &mut Function) {
    rewrite(function, |item| item == Item::Object)
}

fn rewrite(function: &mut Function, counts: fn(Item) -> bool) {
    let mut analysis = Analysis { function, counts, facts: Facts::default(), loads: Vec::new(), next: 0 };
    analysis.region(&function.body);
    let facts = analysis.finish();
    if facts.uses.is_empty() {
        return;
    }
    Builder::rewrite(function, |builder, insts, yields| {
        let mut inserter = Inserter { builder, counts, facts, next: 0 };
        inserter.contents(insts, &yields, Vec::new());
        yields
    });
}

/// Instructions are numbered in order, each before its regions. A region's yields take one number,
/// after its instructions.
type Position = u32;

/// The position of each instruction of a region, and whether it is a `Store`; then that of its yields.
type Starts = Rc<[(Position, bool)]>;

#[derive(Default)]
struct Facts {
    /// In rising order, for each counted value or place. After analysis, an owned value's list also
    /// has the uses of all that it keeps alive.
    uses: FxHashMap<Value, Vec<Position>>,
    /// For each position, the one after all that is nested in it.
    ends: Vec<Position>,
    /// Where a cell may lose its object, in rising order.
    overwrites: Vec<Position>,
    /// Places and borrowed loads in order of definition, each with the value that keeps it alive.
    derived: Vec<(Value, Value)>,
    owned_loads: FxHashSet<Value>,
}

struct Analysis<'a> {
    function: &'a Function,
    counts: fn(Item) -> bool,
    facts: Facts,
    /// Each counted load, with its position and the positions of its region's instructions.
    loads: Vec<(Value, Position, Starts)>,
    next: Position,
}

impl Analysis<'_> {
    fn take_position(&mut self, used: &[Value]) -> Position {
        for &value in used {
            let ty = self.function.ty(value);
            let tracked =
                (self.counts)(ty.item()) || ty.as_place().is_some() && self.facts.uses.contains_key(&value);
            if tracked {
                self.facts.uses.entry(value).or_default().push(self.next);
            }
        }
        self.next += 1;
        self.facts.ends.push(self.next);
        self.next - 1
    }

    fn region(&mut self, region: &Region) {
        let (mut starts, mut loads) = (Vec::new(), Vec::new());
        for inst in &region.insts {
            let position = self.take_position(&inst.args);
            starts.push((position, inst.op == Op::Store));
            let counted = |value: Value| (self.counts)(self.function.ty(value).item());
            match inst.op {
                Op::Store if counted(inst.args[0]) => self.facts.overwrites.push(position),
                Op::Call(_) | Op::CallIndirect => self.facts.overwrites.push(position),
                Op::Host(_) if inst.args.iter().any(|&arg| self.function.ty(arg).as_place().is_some()) => {
                    self.facts.overwrites.push(position)
                }
                Op::Load if counted(inst.args[0]) => {
                    loads.push((inst.results[0], position));
                    self.facts.derived.push((inst.results[0], inst.args[0]));
                }
                Op::Field { .. } | Op::Element { .. } | Op::Slice
                    if self.facts.uses.contains_key(&inst.args[0]) =>
                {
                    self.facts.uses.insert(inst.results[0], Vec::new());
                    self.facts.derived.push((inst.results[0], inst.args[0]));
                }
                _ => {}
            }
            for &result in inst.results.iter().filter(|&&result| counted(result)) {
                self.facts.uses.entry(result).or_default();
            }
            inst.regions.iter().for_each(|region| self.region(region));
            self.facts.ends[position as usize] = self.next;
        }
        starts.push((self.take_position(&region.yields), false));
        let starts: Starts = starts.into();
        self.loads.extend(loads.into_iter().map(|(value, position)| (value, position, starts.clone())));
    }

    /// Decides which loads may borrow, last first, since a borrower lengthens its lender's life.
    fn finish(self) -> Facts {
        let mut facts = self.facts;
        let loads: FxHashMap<_, _> =
            self.loads.iter().map(|(value, at, starts)| (*value, (*at, starts))).collect();
        let derived = std::mem::take(&mut facts.derived);
        let mut last: FxHashMap<Value, Position> =
            facts.uses.iter().filter_map(|(&value, uses)| Some((value, *uses.last()?))).collect();
        for &(value, holder) in derived.iter().rev() {
            let Some(&last_use) = last.get(&value) else { continue };
            if let Some(&(position, starts)) = loads.get(&value) {
                let (start, is_store) = starts[starts.partition_point(|&(start, _)| start <= last_use) - 1];
                // A store releases the old object only when it has finished with its operands.
                let end = if is_store { start } else { facts.ends[start as usize] };
                let next_overwrite =
                    facts.overwrites.get(facts.overwrites.partition_point(|&at| at < position));
                if next_overwrite.is_some_and(|&at| at < end) {
                    facts.owned_loads.insert(value);
                    continue;
                }
            }
            let of_holder = last.entry(holder).or_default();
            *of_holder = last_use.max(*of_holder);
        }
        let mut roots: FxHashMap<Value, Value> = FxHashMap::default();
        for (value, holder) in derived {
            if !facts.owned_loads.contains(&value) {
                let root = roots.get(&holder).copied().unwrap_or(holder);
                roots.insert(value, root);
                let uses = std::mem::take(facts.uses.entry(value).or_default());
                facts.uses.entry(root).or_default().extend(uses);
            }
        }
        facts.uses.values_mut().for_each(|uses| uses.sort_unstable());
        facts
    }
}

impl Facts {
    fn last_use(&self, value: Value, within: Range<Position>) -> Option<Position> {
        let uses = self.uses.get(&value)?;
        uses[..uses.partition_point(|&at| at < within.end)].last().copied().filter(|&at| at >= within.start)
    }
}

struct Inserter<'a> {
    builder: &'a mut Builder,
    counts: fn(Item) -> bool,
    facts: Facts,
    next: Position,
}

impl Inserter<'_> {
    fn is_counted(&self, value: Value) -> bool {
        matches!(self.builder.ty(value), Type::Item(item) if (self.counts)(item))
            && self.builder.constant(value).is_none()
    }

    fn counted(&self, values: &[Value]) -> Vec<Value> {
        values.iter().copied().filter(|&value| self.is_counted(value)).collect()
    }

    fn release(&mut self, values: impl IntoIterator<Item = Value>) {
        for value in values {
            self.builder.emit(Op::Release, &[value], &[]);
        }
    }

    /// Gives a reference to each of `taken`: its own if it is in `dying` and may be moved, else a
    /// new one.
    fn hand_over(
        &mut self,
        taken: &[Value],
        dying: &mut Vec<Value>,
        movable: impl Fn(&Facts, Value) -> bool,
    ) {
        let mut unmoved: FxHashSet<Value> = dying.iter().copied().collect();
        for value in self.counted(taken) {
            if !(movable(&self.facts, value) && unmoved.remove(&value)) {
                self.builder.emit(Op::Retain, &[value], &[]);
            }
        }
        dying.retain(|value| unmoved.contains(value));
    }

    /// Writes out one region, which starts out owning `owned`.
    fn contents(&mut self, insts: Vec<Inst>, yields: &[Value], owned: Vec<Value>) {
        let mut starts = vec![self.next];
        for k in 0..insts.len() {
            starts.push(self.facts.ends[starts[k] as usize]);
        }
        let end = starts[insts.len()] + 1;
        // The owned values whose last use is in each instruction, or in the yields.
        let mut deaths = vec![Vec::new(); starts.len()];
        let adopt = |this: &mut Self, deaths: &mut [Vec<Value>], values: Vec<Value>| {
            for value in values {
                match this.facts.last_use(value, this.next..end) {
                    Some(at) => deaths[starts.partition_point(|&start| start <= at) - 1].push(value),
                    None => this.release([value]),
                }
            }
        };
        adopt(self, &mut deaths, owned);
        let mut locals = Vec::new();
        for (k, inst) in insts.into_iter().enumerate() {
            if inst.op == Op::Local && (self.counts)(self.builder.ty(inst.results[0]).item()) {
                locals.push(inst.results[0]);
            }
            let born = self.inst(inst, std::mem::take(&mut deaths[k]));
            adopt(self, &mut deaths, born);
        }
        let mut dying = deaths.pop().expect("the yields have an entry");
        self.hand_over(yields, &mut dying, |_, _| true);
        self.release(dying);
        for local in locals {
            let empty = self.builder.ty(local).item();
            let empty = self.builder.zero(empty);
            self.builder.fill(local, empty);
        }
        self.next = end;
    }

    /// Writes out `inst`, which is the last use of `dying`, and returns the results that are owned.
    fn inst(&mut self, mut inst: Inst, mut dying: Vec<Value>) -> Vec<Value> {
        let nested = self.next + 1..self.facts.ends[self.next as usize];
        self.next += 1;
        self.builder.span = inst.span;
        match inst.op {
            Op::Store => self.hand_over(&inst.args[2..], &mut dying, |_, _| true),
            _ if joins(&inst) => {
                self.hand_over(&inst.args[..1], &mut dying, |_, first| first != inst.args[1])
            }
            Op::Loop | Op::Repeat => self.hand_over(&inst.args, &mut dying, |facts, value| {
                facts.last_use(value, nested.clone()).is_none()
            }),
            _ => {}
        }
        // Each branch takes over what dies in an `If`, and so can yield it without counting.
        let inherited = if inst.op == Op::If { std::mem::take(&mut dying) } else { Vec::new() };
        for region in &mut inst.regions {
            self.builder.open();
            let owned = [&inherited[..], &self.counted(&region.params)].concat();
            self.contents(std::mem::take(&mut region.insts), &region.yields, owned);
            region.insts = self.builder.close(Vec::new(), Vec::new()).insts;
        }
        let mut born = self.counted(&inst.results);
        let (is_load, is_text) = (inst.op == Op::Load, matches!(inst.op, Op::Text(_)));
        born.retain(|value| !is_text && (!is_load || self.facts.owned_loads.contains(value)));
        self.builder.push(inst);
        if is_load && let Some(&loaded) = born.first() {
            self.builder.emit(Op::Retain, &[loaded], &[]);
        }
        self.release(dying);
        born
    }
}
