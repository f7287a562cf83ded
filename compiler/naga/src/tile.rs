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

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::Op;
use rustc_hash::{FxHashMap, FxHashSet};

/// The variables that stand for a cast. No identifier of the user's starts with an underscore.
const CAST_NAME: &str = "_tile_cast";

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
                let data = self.tile_memory(inst, order);
                let loaded = self.emit(Expression::CooperativeLoad { columns: side, rows: side, role, data });
                if !self.holds_words(inst.args[0]) {
                    return Some(loaded);
                }
                // It writes an expression that nothing uses only if that has a name.
                self.function.named_expressions.insert(loaded, "words".into());
                Expression::Load { pointer: self.cast_variable(inst.results[0]) }
            }
            TileOp::Convert => {
                self.offer_for_cast(inst.args[0]);
                Expression::Load { pointer: self.cast_variable(inst.results[0]) }
            }
            TileOp::Store(order) => {
                let (data, mut target) = (self.tile_memory(inst, order), self.value(inst.args[3]));
                if self.holds_words(inst.args[0]) {
                    let (side, role, _) = form(self.source.ty(inst.args[3]).as_tile()?);
                    // Only a load can have the type that naga wants here.
                    target = self.emit(Expression::CooperativeLoad { columns: side, rows: side, role, data });
                    self.offer_for_cast(inst.args[3]);
                }
                self.push(Statement::CooperativeStore { target, data });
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

    /// naga gives a tile in memory the scalar type of that memory, but words hold pairs of F16s.
    fn holds_words(&self, buffer: Value) -> bool {
        let element = self.source.ty(buffer).as_buffer().map(|shape| self.plan.shapes.shape(shape));
        element.is_some_and(|element| element.leaves()[0].scalar == dreamc_ir::Scalar::U32)
    }

    fn offer_for_cast(&mut self, tile: Value) {
        let (pointer, tile) = (self.cast_variable(tile), self.value(tile));
        self.store(pointer, tile);
    }

    /// naga cannot change a tile's type. A load from such a variable stands for the tile that was last
    /// stored to one or loaded from memory, with the type of `like`. If a store to memory comes before any
    /// such load, it stores that tile. See [`join_casts`].
    fn cast_variable(&mut self, like: Value) -> Expr {
        let variable =
            naga::LocalVariable { name: Some(CAST_NAME.into()), ty: self.type_of(like), init: None };
        let variable = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.append(Expression::LocalVariable(variable))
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

/// Writes the conversions of tiles, and the accesses of F16 tiles in words.
pub(crate) fn amend(module: &mut Module) {
    read_words_as_halves(module);
    join_casts(module);
}

fn join_casts(module: &mut Module) {
    let name = Operand::LiteralString(CAST_NAME.into());
    let names = module.debug_names.extract_if(.., |inst| inst.operands.last() == Some(&name));
    let variables: FxHashSet<u32> = names.map(|inst| inst.operands[0].unwrap_id_ref()).collect();
    let mut types: FxHashMap<u32, u32> = FxHashMap::default();
    types.extend(module.all_inst_iter().filter_map(|inst| inst.result_id.zip(inst.result_type)));
    let (mut stored, mut is_offered, mut stand_ins) = (0, false, FxHashSet::default());
    for block in module.functions.iter_mut().flat_map(|function| &mut function.blocks) {
        block.instructions.retain_mut(|inst| {
            if inst.class.opcode == Op::CooperativeMatrixLoadKHR {
                stored = inst.result_id.unwrap_or(stored);
            }
            if inst.class.opcode == Op::CooperativeMatrixStoreKHR && std::mem::take(&mut is_offered) {
                stand_ins
                    .insert(std::mem::replace(&mut inst.operands[1], Operand::IdRef(stored)).unwrap_id_ref());
            }
            let pointer = inst.operands.first().and_then(Operand::id_ref_any).or(inst.result_id);
            if !pointer.is_some_and(|pointer| variables.contains(&pointer)) {
                return true;
            }
            is_offered = inst.class.opcode == Op::Store;
            if inst.class.opcode == Op::Load {
                let op = if inst.result_type == Some(types[&stored]) { Op::CopyObject } else { Op::FConvert };
                *inst = Instruction::new(op, inst.result_type, inst.result_id, vec![Operand::IdRef(stored)]);
                return true;
            }
            stored = inst.operands.get(1).and_then(Operand::id_ref_any).unwrap_or(stored);
            false
        });
        block.instructions.retain(|inst| !inst.result_id.is_some_and(|id| stand_ins.contains(&id)));
    }
}

fn read_words_as_halves(module: &mut Module) {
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
    let is_tile = |inst: &Instruction| inst.class.opcode == Op::TypeCooperativeMatrixKHR;
    // A type may be declared only once, and only after its parts.
    let half_at = globals.iter().position(|inst| inst.result_id.map(Operand::IdRef).as_ref() == Some(&half));
    globals[..=half_at.unwrap_or(0)].rotate_right(1);
    let (mut first_of, mut same) = (FxHashMap::default(), FxHashMap::default());
    globals.retain_mut(|inst| {
        let Some(id) = inst.result_id.filter(|_| is_tile(inst)) else { return true };
        if inst.operands[0] == word {
            inst.operands[0] = half.clone();
        }
        let parts: Vec<_> = inst.operands.iter().map(Operand::id_ref_any).collect();
        let first = *first_of.entry(parts).or_insert(id);
        same.insert(id, first);
        first == id
    });
    for inst in module.all_inst_iter_mut() {
        let ids = inst.operands.iter_mut().filter_map(Operand::id_ref_any_mut).chain(&mut inst.result_type);
        ids.for_each(|id| *id = same.get(id).copied().unwrap_or(*id));
    }
}
