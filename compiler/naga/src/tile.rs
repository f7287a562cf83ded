//! Cooperative matrices, in the shapes and roles that the plan chose.

use crate::types::naga_scalar;
use crate::writer::{Expr, Writer};
use dreamc_ir::{Inst, Item, Order, Tile, TileOp, TileRole, Value};
use naga::diagnostic_filter::{
    DiagnosticFilter, DiagnosticFilterNode, FilterableTriggeringRule, Severity,
    StandardFilterableTriggeringRule,
};
use naga::{
    BinaryOperator, CooperativeData, CooperativeRole, CooperativeSize, Expression, Handle, Scalar, Span,
    Statement, TypeInner,
};

use rspirv::dr::{Module, Operand};
use rspirv::spirv::Op;

fn form(tile: Tile) -> (CooperativeSize, CooperativeRole, Scalar) {
    let side = if tile.rows == 8 { CooperativeSize::Eight } else { CooperativeSize::Sixteen };
    let role = match tile.role {
        Some(TileRole::Left) => CooperativeRole::A,
        Some(TileRole::Right) => CooperativeRole::B,
        _ => CooperativeRole::C,
    };
    (side, role, naga_scalar(tile.scalar))
}

impl Writer<'_> {
    /// The type of a scalar or a tile.
    pub fn type_of(&mut self, value: Value) -> Handle<naga::Type> {
        let Item::Tile(tile) = self.source.ty(value).item() else {
            let scalar = self.scalar(value);
            return self.types().scalar(scalar);
        };
        if tile.role.is_none() {
            return self.vector_type(tile.cells());
        }
        let (side, role, scalar) = form(tile);
        self.types().plain(TypeInner::CooperativeMatrix { columns: side, rows: side, scalar, role })
    }

    /// Gives the result, if there is one. The plan leaves only the operations that hardware has.
    pub fn tile(&mut self, op: TileOp, inst: &Inst) -> Option<Expr> {
        self.trust_uniformity();
        let expression = match op {
            TileOp::Load(order) => {
                let (side, role, _) = form(self.source.ty(inst.results[0]).as_tile()?);
                Expression::CooperativeLoad {
                    columns: side,
                    rows: side,
                    role,
                    data: self.tile_memory(inst, order),
                }
            }
            TileOp::Store(order) => {
                let (data, target) = (self.tile_memory(inst, order), self.value(inst.args[3]));
                self.push(Statement::CooperativeStore { target, data });
                self.loaded_vectors.clear();
                return None;
            }
            TileOp::MultiplyAdd => {
                let [a, b, c] = [0, 1, 2].map(|operand| self.value(inst.args[operand]));
                Expression::CooperativeMultiplyAdd { a, b, c }
            }
            _ => {
                let [left, right] = [0, 1].map(|operand| self.value(inst.args[operand]));
                let op = if op == TileOp::Add { BinaryOperator::Add } else { BinaryOperator::Multiply };
                Expression::Binary { op, left, right }
            }
        };
        Some(self.emit(expression))
    }

    fn tile_memory(&mut self, inst: &Inst, order: Order) -> CooperativeData {
        let pointer = self.element_pointer(inst.args[0], inst.args[1]);
        let stride = self.value(inst.args[2]);
        let stride = self.bitcast(stride, dreamc_ir::Scalar::U32);
        CooperativeData { pointer, stride, row_major: order == Order::RowMajor }
    }

    /// naga takes every variable to differ between threads. Our own analysis has done better.
    fn trust_uniformity(&mut self) {
        if self.function.diagnostic_filter_leaf.is_none() {
            let triggering_rule =
                FilterableTriggeringRule::Standard(StandardFilterableTriggeringRule::DerivativeUniformity);
            let node = DiagnosticFilterNode {
                inner: DiagnosticFilter { new_severity: Severity::Off, triggering_rule },
                parent: None,
            };
            self.function.diagnostic_filter_leaf =
                Some(self.module.diagnostic_filters.append(node, Span::UNDEFINED));
        }
    }
}

/// naga gives a loaded tile the scalar type of its memory, but a plan's words hold pairs of F16s.
pub(crate) fn read_words_as_halves(module: &mut Module) {
    let globals = &mut module.types_global_values;
    let scalar = |op: Op, operands: &[u32]| {
        let operands: Vec<Operand> = operands.iter().copied().map(Operand::LiteralBit32).collect();
        globals
            .iter()
            .find(|inst| inst.class.opcode == op && inst.operands == operands)?
            .result_id
            .map(Operand::IdRef)
    };
    let Some((word, half)) = scalar(Op::TypeInt, &[32, 0]).zip(scalar(Op::TypeFloat, &[16])) else { return };
    let is_tile = |inst: &rspirv::dr::Instruction| inst.class.opcode == Op::TypeCooperativeMatrixKHR;
    let of_words: Vec<_> = globals.extract_if(.., |inst| is_tile(inst) && inst.operands[0] == word).collect();
    for mut ty in of_words {
        ty.operands[0] = half.clone();
        // A type may be declared only once.
        let Some(known) = globals.iter().find(|inst| is_tile(inst) && inst.operands == ty.operands) else {
            globals.push(ty);
            continue;
        };
        let insts = module.functions.iter_mut().flat_map(|function| function.all_inst_iter_mut());
        insts
            .filter(|inst| inst.result_type == ty.result_id)
            .for_each(|inst| inst.result_type = known.result_id);
    }
}
