//! Transposes what only a whole shader may do: stores, sums, barriers and subgroup operations.

use super::replay::instantiate;
use super::sweep::{Adjoints, Sweep};
use crate::linear::derivative_type;
use crate::shaders::Threads;
use crate::subgroups::{self, kept_if, signed};
use crate::subject::leaf_type;
use dreamc_ir::{
    AtomicOp, Barrier, Binary, Builder, Builtin, Compare, Inst, Op, Order, Region, Scalar, TileOp, Type,
    Value,
};

impl Sweep<'_> {
    pub(super) fn declare_workgroup_shadows(&mut self) {
        for &(array, len, ty) in self.subject.threads.into_iter().flat_map(|threads| &threads.arrays) {
            let shadow = self.builder.value(Op::WorkgroupArray { len }, &[], ty);
            if let Some(name) = self.builder.value_name(array).cloned() {
                self.builder.suggest_name(shadow, format!("{name}.gradients"));
            }
            self.set_shadow(array, shadow);
        }
    }

    /// Gives whether `inst` only copies a workgroup array for the reverse sweep.
    pub(super) fn reverse_copy(&mut self, inst: &Inst) -> bool {
        let step = inst.regions.first().and_then(|body| body.params.first());
        let Some(&puts_back) =
            self.subject.threads.zip(step).and_then(|(threads, step)| threads.copies.get(step))
        else {
            return false;
        };
        if puts_back {
            instantiate(self.builder, &Region { insts: vec![inst.clone()], ..Region::default() }, []);
        }
        true
    }

    /// Gives whether `inst` is one of this file's.
    pub(super) fn reverse_between_threads(
        &mut self,
        threads: &Threads,
        inst: &Inst,
        adjoints: &mut Adjoints,
    ) -> bool {
        match inst.op {
            Op::Barrier(_) => _ = self.builder.emit(Op::Barrier(threads.barrier), &[], &[]),
            Op::BufferStore { .. } | Op::Atomic { .. } | Op::Tile(TileOp::Store(_) | TileOp::AddTo(_)) => {
                let value = inst.args[inst.args.len() - 1];
                if self.builder.ty(value).is_float()
                    && let Some(shadow) = self.shadow(inst.args[0])
                {
                    let adjoint = self.take_gradient(threads, inst, shadow, value);
                    self.accumulate(adjoints, value, adjoint);
                }
            }
            Op::Subgroup(op) => {
                if let Some(adjoint) = adjoints.swap_remove(&inst.results[0]) {
                    let change = subgroups::backward(self.builder, op, inst, adjoint, &threads.in_subgroup);
                    self.accumulate(adjoints, inst.args[0], change);
                }
            }
            Op::Select if threads.recalled.contains_key(&inst.results[0]) => {
                if let Some(adjoint) = adjoints.swap_remove(&inst.results[0]) {
                    self.accumulate(adjoints, inst.args[2], adjoint);
                }
            }
            _ => return false,
        }
        true
    }

    /// The gradient of the cells that `inst` writes `value` to. A store hides their past, so it clears that too.
    fn take_gradient(&mut self, threads: &Threads, inst: &Inst, shadow: Value, value: Value) -> Value {
        let (b, at) = (&mut *self.builder, [shadow, inst.args[1], inst.args[2]]);
        let leaf = match inst.op {
            Op::BufferStore { leaf, .. } | Op::Atomic { leaf, .. } => leaf,
            Op::Tile(TileOp::Store(order)) => return take_tile(b, threads, order, inst, shadow),
            Op::Tile(TileOp::AddTo(order)) => {
                return b.value(Op::Tile(TileOp::Load(order)), &at, derivative_type(b, value));
            }
            _ => unreachable!("only writes have gradients in memory"),
        };
        let ty = b.ty(value).with_lane(leaf_type(self.subject.module, b, shadow, leaf));
        let is_store = matches!(inst.op, Op::BufferStore { .. });
        // Several threads may store one value to a cell, and only one of them must get its gradient.
        if is_store && self.subject.is_active(value) && !threads.has_one_writer(b, inst) {
            let exchange = |b: &mut Builder, cell: Value, scalar: Scalar| {
                let zero = b.zero(scalar);
                b.value(
                    Op::Atomic { op: AtomicOp::Exchange, leaf, in_range: false },
                    &[shadow, at[1], cell, zero],
                    scalar,
                )
            };
            return match Type::from(ty).as_vector() {
                None => exchange(b, at[2], Type::from(ty).as_scalar().expect("a number")),
                Some(vector) => b.generate(vector, |b, lane| {
                    let cell = b.index(at[2], lane, vector.len);
                    exchange(b, cell, vector.scalar)
                }),
            };
        }
        let (gradient, zero) = (b.value(Op::BufferLoad { leaf, in_range: false }, &at, ty), b.zero(ty));
        if is_store {
            b.emit(Op::BufferStore { leaf, in_range: false }, &[shadow, at[1], at[2], zero], &[]);
        }
        gradient
    }

    /// Every thread that holds a tile gets the gradient along its factor, but in a shader only one may pass it on.
    pub(super) fn once_for_each_tile(&mut self, inst: &Inst, change: Value) -> Value {
        let b = &mut *self.builder;
        let is_factor = inst.op == Op::Tile(TileOp::Scale) && b.ty(change).as_scalar().is_some();
        let Some(threads) = self.subject.threads.filter(|_| is_factor) else { return change };
        let lane = b.builtin(if threads.has_tiles_per_subgroup {
            Builtin::SubgroupInvocationId
        } else {
            Builtin::LocalIndex
        });
        let is_first = b.compare_with(Compare::Equal, lane, 0.0);
        kept_if(b, is_first, change)
    }
}

/// Subgroups may store the same tile, so they take turns.
fn take_tile(b: &mut Builder, threads: &Threads, order: Order, store: &Inst, shadow: Value) -> Value {
    let (memory, tile) = ([shadow, store.args[1], store.args[2]], store.args[store.args.len() - 1]);
    let (ty, limits) = (derivative_type(b, tile), &store.args[3..store.args.len() - 1]);
    let zeros = b.zero(ty);
    // What a store that stops at an edge has cleared is the difference that it made.
    let take = |b: &mut Builder, limits: &[Value]| {
        let load = |b: &mut Builder| {
            b.emit(Op::Barrier(Barrier::Storage), &[], &[]);
            b.value(Op::Tile(TileOp::Load(order)), &memory, ty)
        };
        let before = load(b);
        b.emit(Op::Barrier(Barrier::Storage), &[], &[]);
        b.emit(Op::Tile(TileOp::Store(order)), &[&memory[..], limits, &[zeros]].concat(), &[]);
        if limits.is_empty() {
            b.emit(Op::Barrier(Barrier::Storage), &[], &[]);
            return before;
        }
        let (after, sign) = (load(b), b.intern(dreamc_ir::Constant::float(Scalar::F32, -1.0)));
        let after = b.value(Op::Tile(TileOp::Scale), &[after, sign], ty);
        b.add_floats(before, after)
    };
    if !threads.has_tiles_per_subgroup {
        return take(b, limits);
    }
    let sides = Type::from(ty).as_tile().map(|tile| [tile.rows, tile.columns].map(|side| b.i32(side.into())));
    let [rows, columns] = limits.try_into().ok().or(sides).expect("a tile");
    let [size, own] = [Builtin::SubgroupSize, Builtin::SubgroupId].map(|it| signed(b, it));
    let (rounded_up, one) = (
        b.binary_with(Binary::Add, size, f64::from(threads.count - 1)),
        b.intern(dreamc_ir::Constant::float(Scalar::F32, 1.0)),
    );
    let subgroups = b.binary(Binary::Divide, rounded_up, size);
    b.repeat(subgroups, &[zeros], |b, turn, taken| {
        let is_own = b.compare(Compare::Equal, turn, own);
        let (rows, counts) = (kept_if(b, is_own, rows), kept_if(b, is_own, one));
        let cleared = take(b, &[rows, columns]);
        let cleared = b.value(Op::Tile(TileOp::Scale), &[cleared, counts], ty);
        vec![b.add_floats(taken[0], cleared)]
    })[0]
}
