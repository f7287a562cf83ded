//! Lets the reverse sweep find each workgroup array as the forward sweep left it.
//!
//! The threads copy an array together, each keeping a share of it. That happens at the barrier after a loop that reads
//! it, if later code writes it, and the reverse sweep puts the copy back there. A loop with barriers in it also passes
//! the arrays that it writes from step to step as such shares, which makes them part of its checkpoints.

use super::accesses::{Access, Addresses, all_accesses, has_barriers, include, workgroup_arrays};
use super::stale::reads_in_reverse;
use dreamc_ir::{Barrier, Binary, Builder, Builtin, Compare, Function, Inst, Leaf, Module, Op, Unary, Value};
use rustc_hash::FxHashMap;

/// The loops that copy arrays, by their steps. The reverse sweep runs those that map to `true`, and skips the others.
pub(super) type Copies = FxHashMap<Value, bool>;

pub(super) fn insert(module: &Module, function: &mut Function, workgroup_size: [u32; 3]) -> Copies {
    let mut pass = Snapshots {
        module,
        addresses: Addresses::of(function),
        lengths: workgroup_arrays(function).into_iter().collect(),
        threads: workgroup_size.iter().product(),
        copies: Copies::default(),
    };
    if !pass.lengths.is_empty() {
        Builder::rewrite(function, |b, insts, yields| {
            pass.insts(b, insts, &mut Vec::new(), &[]);
            yields
        });
    }
    pass.copies
}

struct Snapshots<'a> {
    module: &'a Module,
    addresses: Addresses,
    lengths: FxHashMap<Value, u32>,
    threads: u32,
    copies: Copies,
}

/// A thread's part of an array: a local for each leaf.
struct Share {
    array: Value,
    leaves: Vec<(Leaf, Value)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Copy {
    Out,
    In,
    /// In, and again in the reverse sweep.
    Back,
}

fn barrier(b: &mut Builder) {
    b.emit(Op::Barrier(Barrier::Workgroup), &[], &[]);
}

impl Snapshots<'_> {
    /// The arrays that `inst` reads, and those that it writes.
    fn touched(&self, function: &Function, inst: &Inst) -> [Vec<Value>; 2] {
        let mut touched = [Vec::new(), Vec::new()];
        let all = all_accesses(function, &self.addresses, std::slice::from_ref(inst)).into_iter();
        for access in all.filter(|access: &Access| self.lengths.contains_key(&access.buffer)) {
            include(&mut touched[usize::from(access.writes())], access.buffer);
        }
        touched
    }

    /// `needed` are the arrays that the reverse sweep reads since the last barrier. Those in `later` are written after
    /// `insts`, and before the reverse sweep gets back to them.
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>, needed: &mut Vec<Value>, later: &[Value]) {
        let touched: Vec<_> = insts.iter().map(|inst| self.touched(b, inst)).collect();
        let mut suffixes = vec![later.to_vec()];
        for [_, written] in touched.iter().rev() {
            let mut suffix = suffixes[suffixes.len() - 1].clone();
            written.iter().for_each(|&array| include(&mut suffix, array));
            suffixes.push(suffix);
        }
        for (mut inst, [read, written]) in insts.into_iter().zip(touched) {
            let (from_here, after) = (suffixes.pop().unwrap_or_default(), &suffixes[suffixes.len() - 1]);
            b.span = inst.span;
            if inst.is_loop() && has_barriers(&inst.regions[0].insts) {
                barrier(b);
                self.keep(b, needed, &from_here);
                let (carried, only_read): (Vec<_>, Vec<_>) =
                    read.into_iter().partition(|it| written.contains(it));
                self.carry(b, inst, &carried);
                self.keep(b, &mut { only_read }, after);
                continue;
            }
            if inst.op == Op::If {
                let before = std::mem::take(needed);
                for region in &mut inst.regions {
                    let mut inner = before.clone();
                    b.open();
                    self.insts(b, std::mem::take(&mut region.insts), &mut inner, after);
                    region.insts = b.close(Vec::new(), Vec::new()).insts;
                    inner.into_iter().for_each(|array| include(needed, array));
                }
            } else if inst.is_loop() || reads_in_reverse(&inst) {
                read.into_iter().for_each(|array| include(needed, array));
            }
            let waits = matches!(inst.op, Op::Barrier(_));
            b.push(inst);
            if waits {
                self.keep(b, needed, after);
            }
        }
    }

    /// Just after a barrier.
    fn keep(&mut self, b: &mut Builder, needed: &mut Vec<Value>, later: &[Value]) {
        let overwritten: Vec<Value> = needed.drain(..).filter(|array| later.contains(array)).collect();
        for &array in &overwritten {
            let share = self.share(b, array);
            self.copy(b, &share, Copy::Back);
        }
        if !overwritten.is_empty() {
            barrier(b);
        }
    }

    /// Stands just after a barrier, and ends with one.
    fn carry(&mut self, b: &mut Builder, mut looping: Inst, arrays: &[Value]) {
        let shares: Vec<Share> = arrays.iter().map(|&array| self.share(b, array)).collect();
        b.open();
        shares.iter().for_each(|share| self.copy(b, share, Copy::In));
        barrier(b);
        self.insts(b, std::mem::take(&mut looping.regions[0].insts), &mut Vec::new(), &[]);
        b.span = looping.span;
        barrier(b);
        shares.iter().for_each(|share| self.copy(b, share, Copy::Out));
        looping.regions[0].insts = b.close(Vec::new(), Vec::new()).insts;
        b.push(looping);
        barrier(b);
    }

    fn rounds(&self, array: Value) -> u32 {
        self.lengths[&array].div_ceil(self.threads)
    }

    fn share(&mut self, b: &mut Builder, array: Value) -> Share {
        let leaves = self.module.shape(b.ty(array).as_buffer().expect("an array")).leaves();
        let leaves = leaves.into_iter().map(|leaf| {
            let local = b.local(leaf.scalar, self.rounds(array) * leaf.cells());
            b.value_name(array).cloned().into_iter().for_each(|name| b.suggest_name(local, name));
            (leaf, local)
        });
        let share = Share { array, leaves: leaves.collect() };
        self.copy(b, &share, Copy::Out);
        share
    }

    fn copy(&mut self, b: &mut Builder, share: &Share, way: Copy) {
        let (len, rounds) = (self.lengths[&share.array], self.rounds(share.array));
        let count = b.i32(rounds as i32);
        b.repeat(count, &[], |b, round, _| {
            self.copies.insert(round, way == Copy::Back);
            let (first, lane) =
                (b.binary_with(Binary::Multiply, round, self.threads.into()), b.builtin(Builtin::LocalIndex));
            let element = b.binary(Binary::Add, first, lane);
            let exists = b.compare_with(Compare::Less, element, len.into());
            b.when(exists, |b| {
                for (leaf, (layout, local)) in (0..).zip(&share.leaves) {
                    b.for_each_cell(layout.cells(), |b, cell| {
                        let own = if rounds == 1 { cell } else { b.index(round, cell, layout.cells()) };
                        let at = [share.array, element, cell];
                        if way == Copy::Out {
                            let value = b.value(Op::BufferLoad { leaf, in_range: false }, &at, layout.scalar);
                            // The gradients stay where they are, in the array's shadow.
                            let value =
                                if layout.scalar.is_float() { b.unary(Unary::Detach, value) } else { value };
                            b.store(*local, own, value);
                        } else {
                            let value = b.load(*local, own);
                            b.emit(
                                Op::BufferStore { leaf, in_range: false },
                                &[&at[..], &[value]].concat(),
                                &[],
                            );
                        }
                    });
                }
            });
            Vec::new()
        });
    }
}
