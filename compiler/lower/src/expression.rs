//! Expressions, and the building of values from their parts.

use crate::function::Lowering;
use crate::intrinsic::map_lanes;
use crate::location::{Base, Location};
use dreamc_ir::{self as ir, HeapLayout, Op, Scalar, Value};
use dreamc_sema::tree::{Expr, ExprKind, LocalId};
use dreamc_sema::types::{Head, Kind, Payload, Type};

impl Lowering<'_, '_> {
    /// The leaves of its value.
    pub fn expr(&mut self, expr: &Expr) -> Vec<Value> {
        let outer = std::mem::replace(&mut self.b.span, expr.span);
        let ty = expr.ty;
        let values = match &expr.kind {
            ExprKind::Zero => self.leaves(ty).iter().map(|&leaf| self.zero(leaf)).collect(),
            ExprKind::Constant(constant, _) => vec![self.b.intern(*constant)],
            ExprKind::Text(text) => vec![self.text(text)],
            ExprKind::Index(text, index) if text.ty == Type::STRING => {
                let (text, index) = (self.expr(text)[0], self.expr(index)[0]);
                let unit = self.code_unit(text, index);
                let unit = self.b.get(unit);
                vec![self.b.convert(unit, Scalar::U32)]
            }
            ExprKind::Local(_)
            | ExprKind::Global(_)
            | ExprKind::Field(..)
            | ExprKind::Index(..)
            | ExprKind::Swizzle(..)
            | ExprKind::Accessor { .. }
            | ExprKind::Reference(_) => {
                let location = self.locate(expr);
                self.load(&location)
            }
            ExprKind::Aggregate(parts) => self.aggregate(parts, ty),
            ExprKind::Repeat(value, count) => self.repeat(value, count, ty),
            ExprKind::Variant(index, payload) => self.variant(*index, payload, ty),
            ExprKind::Primitive(op, operands) => self.primitive(op, operands, ty),
            ExprKind::Intrinsic(intrinsic, operands) => self.intrinsic(intrinsic, operands, ty),
            ExprKind::Call(function, arguments) => self.call(*function, arguments),
            ExprKind::CallValue(operands) => self.call_value(operands, ty),
            ExprKind::Lambda(function) => {
                let closure = self.close_over(*function, ty);
                self.load(&closure)
            }
            ExprKind::Differentiate { function, mode, is_pair, arguments } => {
                self.differentiate(*function, *mode, is_pair, arguments, ty)
            }
            ExprKind::Detach(value) => self.detached(ty, |this| this.expr(value)),
            ExprKind::Assign(target, value) => {
                let location = self.locate(target);
                self.assign(&location, value)
            }
            ExprKind::Update { target, old, value, gives_old } => {
                self.update(target, *old, value, *gives_old)
            }
            ExprKind::Block(steps) => {
                let last = steps.iter().map(|step| self.expr(step)).fold(Vec::new(), |_, last| last);
                if self.leaves(ty).is_empty() { Vec::new() } else { last }
            }
            ExprKind::If(branches, otherwise) => self.conditional(branches, otherwise, ty),
            ExprKind::Match(subject, arms) => self.switch(subject, arms, ty),
            _ => {
                self.statement(expr);
                Vec::new()
            }
        };
        self.b.span = outer;
        values
    }

    pub fn text(&mut self, text: &str) -> Value {
        self.b.value(Op::Text(text.into()), &[], ir::Type::OBJECT)
    }

    pub fn code_unit(&mut self, text: Value, index: Value) -> Value {
        let layout = self.whole.module.intern_heap_layout(HeapLayout::text());
        self.heap_place(text, Some(index), layout, 0)
    }

    pub fn zero(&mut self, leaf: ir::Type) -> Value {
        let zero = self.b.zero(leaf.item());
        if leaf.as_place().is_none() {
            return zero;
        }
        let place = self.temporary(leaf);
        self.b.fill(place, zero);
        place
    }

    fn assign(&mut self, location: &Location, value: &Expr) -> Vec<Value> {
        let values = self.expr(value);
        let held = self.hold(values);
        self.note_write(location);
        let values = self.release(held);
        self.store(location, &values);
        values
    }

    fn update(&mut self, target: &Expr, old: LocalId, value: &Expr, gives_old: bool) -> Vec<Value> {
        let location = self.locate(target);
        let previous = self.load(&location);
        self.bind(old, previous.clone());
        let values = self.assign(&location, value);
        if gives_old { previous } else { values }
    }

    /// An operand of one leaf serves each leaf of the result.
    fn primitive(&mut self, op: &Op, operands: &[Expr], ty: Type) -> Vec<Value> {
        let operands: Vec<_> = operands.iter().map(|operand| self.expr(operand)).collect();
        let leaves = self.leaves(ty);
        let each = |(number, &leaf): (usize, &ir::Type)| {
            let args: Vec<_> = operands.iter().map(|leaves| leaves[number.min(leaves.len() - 1)]).collect();
            match *op {
                Op::Convert(to) => {
                    let converted = self.b.convert(args[0], to);
                    self.b.splat_like(converted, leaf)
                }
                Op::Subgroup(_) => {
                    map_lanes(&mut self.b, args[0], |b, it| b.value(op.clone(), &[it], b.ty(it)))
                }
                Op::Bitcast(to) => self.b.bitcast(args[0], to),
                _ if leaf == ir::Type::I32 && self.copies > 1 => self.folded(op.clone(), &args, leaf),
                _ => self.b.value(op.clone(), &args, leaf),
            }
        };
        leaves.iter().enumerate().map(each).collect()
    }

    fn aggregate(&mut self, parts: &[Expr], ty: Type) -> Vec<Value> {
        match self.types.head(ty) {
            Head::Array | Head::FixedArray => {
                let count = self.b.i32(parts.len() as i32);
                if let Some(tables) = self.literal_tables(parts) {
                    return self.sequence_from(ty, count, tables);
                }
                let sequence = self.new_sequence(ty, count);
                for (index, part) in parts.iter().enumerate() {
                    let (values, index) = (self.expr(part), self.b.i32(index as i32));
                    self.set_element(ty, &sequence, index, &values);
                }
                sequence
            }
            Head::Declared(Kind::Class, _) => {
                let (values, layout) = (self.operands(parts).concat(), self.whole.class_layout(ty));
                vec![self.new_object(layout, &values)]
            }
            _ if self.is_cooperative_vector(ty) => {
                let lanes = self.expr(&parts[0])[0];
                vec![self.b.load_lanes(lanes)]
            }
            _ => self.operands(parts).concat(),
        }
    }

    /// An array or a fixed array whose elements are the rows of `tables`.
    fn sequence_from(&mut self, ty: Type, count: Value, tables: Vec<Value>) -> Vec<Value> {
        if self.types.head(ty) == Head::FixedArray {
            return tables;
        }
        self.generate(ty, count, |this, index| {
            let rows = this.location(Base::Temporary(tables.into()), this.types.element(ty));
            this.load(&Location { row: Some(index), ..rows })
        })
    }

    /// An array or a fixed array with the `element` for each index.
    fn generate(
        &mut self,
        ty: Type,
        count: Value,
        element: impl FnOnce(&mut Self, Value) -> Vec<Value>,
    ) -> Vec<Value> {
        let sequence = self.new_sequence(ty, count);
        let index = self.b.new_value(ir::Type::I32);
        self.b.open();
        let values = element(self, index);
        self.set_element(ty, &sequence, index, &values);
        let body = self.close(vec![index], Vec::new());
        if !body.insts.is_empty() {
            self.b.emit_repeat(count, &[], body);
        }
        sequence
    }

    /// An array of zeros, or a fixed array whose cells are yet to be set.
    pub fn new_sequence(&mut self, ty: Type, count: Value) -> Vec<Value> {
        let layout = match self.types.head(ty) {
            Head::FixedArray => return self.output_places(ty),
            Head::String => self.whole.module.intern_heap_layout(HeapLayout::text()),
            _ => self.whole.heap_layout(self.leaves(self.types.element(ty))),
        };
        vec![self.b.value(Op::New(layout), &[count], ir::Type::OBJECT)]
    }

    /// `index` is in range.
    fn set_element(&mut self, ty: Type, sequence: &[Value], index: Value, values: &[Value]) {
        if self.types.head(ty) == Head::Array {
            let layout = self.whole.heap_layout(self.leaves(self.types.element(ty)));
            return self.fill_element(sequence[0], Some(index), layout, values);
        }
        self.set_row(sequence, index, values);
    }

    /// Sets an element of the fixed array whose leaves are `places`.
    pub fn set_row(&mut self, places: &[Value], index: Value, values: &[Value]) {
        for (&place, &value) in places.iter().zip(values) {
            match self.b.ty(value).as_place() {
                Some(row) => {
                    let row = self.b.slice(place, index, row.len);
                    self.b.copy(row, value);
                }
                None => self.b.store(place, index, value),
            }
        }
    }

    /// The value is evaluated once, but an array literal for each element, so that rows are distinct.
    fn repeat(&mut self, value: &Expr, count: &Expr, ty: Type) -> Vec<Value> {
        let is_row = self.types.head(value.ty) == Head::Array
            && matches!(value.kind, ExprKind::Aggregate(_) | ExprKind::Repeat(..));
        let shared = (!is_row).then(|| {
            let values = self.expr(value);
            self.keep(values)
        });
        let count = self.expr(count)[0];
        self.generate(ty, count, |this, _| shared.unwrap_or_else(|| this.expr(value)))
    }

    fn variant(&mut self, index: usize, payload: &[Expr], ty: Type) -> Vec<Value> {
        let layout = self.types.layout(ty);
        let mut leaves = vec![None; layout.leaves.len()];
        leaves[0] = Some(self.b.i32(index as i32));
        for ((values, part), lies) in
            self.operands(payload).into_iter().zip(payload).zip(&layout.payloads[index])
        {
            match lies {
                Payload::Inline(slots) => {
                    slots.iter().zip(values).for_each(|(&slot, value)| leaves[slot] = Some(value))
                }
                Payload::Boxed(slot) => {
                    let layout = self.whole.heap_layout(self.leaves(part.ty));
                    leaves[*slot] = Some(self.new_object(layout, &values));
                }
            }
        }
        leaves
            .into_iter()
            .zip(&layout.leaves)
            .map(|(value, &leaf)| value.unwrap_or_else(|| self.zero(leaf)))
            .collect()
    }
}
