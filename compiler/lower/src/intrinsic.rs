//! The operations that the library declares as intrinsics.

use crate::function::Lowering;
use dreamc_ir::{self as ir, Builder, Compare, LayerOp, Op, Scalar, SubgroupOp, Value};
use dreamc_sema::tree::{Expr, Intrinsic};
use dreamc_sema::types::Type;

impl Lowering<'_, '_> {
    pub fn intrinsic(&mut self, intrinsic: &Intrinsic, operands: &[Expr], ty: Type) -> Vec<Value> {
        if let Intrinsic::Host(name) = intrinsic {
            return self.call_unknown(Op::Host(name.as_str().into()), operands, ty);
        }
        if let Intrinsic::Pack(shader) = *intrinsic {
            return self.pack(shader, operands);
        }
        let (written, operands) = (operands, self.operands(operands));
        let (args, leaves) = (operands.concat(), self.leaves(ty));
        match intrinsic {
            Intrinsic::Host(_) | Intrinsic::Pack(_) | Intrinsic::Same => args,
            Intrinsic::Whole(op) => self.b.emit(op.clone(), &args, leaves).to_vec(),
            Intrinsic::Builtins(builtins) => {
                builtins.iter().map(|&builtin| self.b.builtin(builtin)).collect()
            }
            Intrinsic::Select(compare) => {
                let each = |k: usize| {
                    let holds = self.b.compare(*compare, operands[0][k], operands[1][k]);
                    self.b.select(holds, operands[2][k], operands[3][k])
                };
                (0..leaves.len()).map(each).collect()
            }
            Intrinsic::BitCast(from) => self.bit_cast(&args, *from, ty),
            Intrinsic::NewArray => self.new_sequence(ty, args[0]),
            Intrinsic::SetCodeUnit => {
                let (place, unit) = (self.code_unit(args[0], args[1]), self.b.convert(args[2], Scalar::U16));
                self.b.set(place, unit);
                Vec::new()
            }
            Intrinsic::ShapeId(of) => {
                let shape = self.whole.module.intern_shape(self.types.shape(*of));
                vec![self.b.i32(shape.0 as i32)]
            }
            Intrinsic::Atomic(op) => {
                let (before, values) = args.split_at(args.len() - leaves.len());
                let each = |(leaf, &value)| {
                    self.map_numbered_cells(value, |b, cell, value| {
                        let args = [&before[..2], &[cell], &before[2..], &[value]].concat();
                        b.value(Op::Atomic { op: *op, leaf, in_range: false }, &args, b.ty(value))
                    })
                };
                (0..).zip(values).map(each).collect()
            }
            Intrinsic::Shuffle => operands[0]
                .iter()
                .map(|&leaf| {
                    self.map_cells(leaf, |b, value| {
                        map_lanes(b, value, |b, it| shuffle(b, it, operands[1][0]))
                    })
                })
                .collect(),
            Intrinsic::AsTangent => {
                self.pair_buffers(written[0].ty, &operands[0], &operands[1]);
                let each = |&derivative: &Value| match self.b.ty(derivative) {
                    leaf if self.types.holds_floats(leaf) => derivative,
                    leaf => self.zero(leaf),
                };
                operands[1].iter().map(each).collect()
            }
            Intrinsic::Layer(shape) => self.b.emit(Op::Layer(LayerOp::Apply, *shape), &args, leaves).to_vec(),
        }
    }

    /// Applies `change` to a scalar, or to each cell of a place to fill a new one.
    pub fn map_cells(&mut self, leaf: Value, change: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
        self.map_numbered_cells(leaf, |b, _, value| change(b, value))
    }

    /// The same, where `change` first takes the cell's index.
    fn map_numbered_cells(
        &mut self,
        leaf: Value,
        change: impl FnOnce(&mut Builder, Value, Value) -> Value,
    ) -> Value {
        let Some(cells) = self.b.ty(leaf).as_place() else {
            let only = self.b.i32(0);
            return change(&mut self.b, only, leaf);
        };
        let changed = self.temporary(cells.into());
        self.b.for_each_cell(cells.len, |b, cell| {
            let value = b.load(leaf, cell);
            let value = change(b, cell, value);
            b.store(changed, cell, value);
        });
        changed
    }
}

/// Applies `change` to a scalar, or to each lane of a vector.
pub(crate) fn map_lanes(
    b: &mut Builder,
    value: Value,
    change: impl FnOnce(&mut Builder, Value) -> Value,
) -> Value {
    let Some(vector) = b.ty(value).as_vector() else { return change(b, value) };
    b.generate(vector, |b, lane| {
        let scalar = b.extract(value, lane);
        change(b, scalar)
    })
}

fn shuffle(b: &mut Builder, value: Value, lane: Value) -> Value {
    if b.ty(value) != ir::Type::BOOL {
        return b.value(Op::Subgroup(SubgroupOp::Shuffle), &[value, lane], b.ty(value));
    }
    let number = b.convert(value, Scalar::U32);
    let number = shuffle(b, number, lane);
    b.compare_with(Compare::NotEqual, number, 0.0)
}
