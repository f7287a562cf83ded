//! Branches, loops and jumps.

use crate::function::Lowering;
use dreamc_ir::{self as ir, Binary, Compare, Label, Op, Region, Scalar, Unary, Value};
use dreamc_sema::tree::{Expr, ExprKind, LocalId, LoopId, Pattern};
use dreamc_sema::types::Type;
use std::ops::Range;

/// Longer chains of branches stand side by side, since devices limit how deep code may nest.
pub(crate) const NESTED_BRANCHES: usize = 4;

impl Lowering<'_, '_> {
    /// The forms that give no value.
    pub fn statement(&mut self, statement: &Expr) {
        match &statement.kind {
            ExprKind::Let(Pattern::Bind(id), value) if let Some(function) = self.known_function(value) => {
                self.bind_function(*id, function)
            }
            ExprKind::Let(pattern, value) => {
                let values = self.expr(value);
                self.bind_pattern(pattern, values, value.ty);
            }
            ExprKind::Debugging(call) => {
                let is_debugging = self.b.value(Op::Debugging, &[], Scalar::Bool);
                self.when(is_debugging, |this| drop(this.expr(call)));
            }
            ExprKind::Loop { id, condition, tests_first, body, step } => {
                self.breakable(*id, |this| this.repeat_while(*id, condition, *tests_first, body, step));
            }
            ExprKind::Range { id, variable, bounds, body } => {
                let (start, end) = (self.expr(&bounds[0])[0], self.expr(&bounds[1])[0]);
                self.breakable(*id, |this| match this.component_steps(*variable, [start, end], body) {
                    Some(steps) => this.write_out(*id, *variable, steps, body),
                    None => this.count(*id, *variable, [start, end], body),
                });
            }
            ExprKind::Breakable(id, body) => self.breakable(*id, |this| drop(this.expr(body))),
            ExprKind::Break(id) => self.exit(self.loops[&id.0][0]),
            ExprKind::Continue(id) => self.exit(self.loops[&id.0][1]),
            ExprKind::Return(value) => self.return_value(value),
            _ => unreachable!("`expr` lowers the forms that have values"),
        }
    }

    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let body = self.steps(body);
        self.b.emit_if(condition, body, Region::default());
    }

    /// Lowers `body`, which may `Exit` the label that it is given.
    pub fn block(&mut self, label: Label, body: impl FnOnce(&mut Self)) {
        let region = self.steps(body);
        self.emit_block(label, region);
    }

    fn breakable(&mut self, id: LoopId, body: impl FnOnce(&mut Self)) {
        let labels = [self.new_label(), self.new_label()];
        self.loops.insert(id.0, labels);
        self.block(labels[0], body);
    }

    fn repeat_while(&mut self, id: LoopId, condition: &Expr, tests_first: bool, body: &Expr, step: &Expr) {
        let [leave, next] = self.loops[&id.0];
        let region = self.region(|this| {
            if tests_first && condition.as_constant().is_none_or(|holds| holds.bits == 0) {
                let holds = this.expr(condition)[0];
                let outer = std::mem::replace(&mut this.b.span, condition.span);
                let is_over = this.b.unary(Unary::Not, holds);
                this.when(is_over, |this| this.exit(leave));
                this.b.span = outer;
            }
            this.block(next, |this| drop(this.expr(body)));
            this.expr(step);
            if tests_first { vec![this.b.bool(true)] } else { this.expr(condition) }
        });
        self.b.emit_loop(&[], region);
    }

    /// Arithmetic that is folded at once if it can be, so that constant ranges stay plain.
    pub fn folded(&mut self, op: Op, args: &[Value], ty: ir::Type) -> Value {
        let constants: Option<Vec<_>> = args.iter().map(|&arg| self.b.constant(arg)).collect();
        match constants.and_then(|constants| op.evaluate(&constants)) {
            Some(constant) => self.b.intern(constant),
            None => self.b.value(op, args, ty),
        }
    }

    fn count(&mut self, id: LoopId, variable: LocalId, [start, end]: [Value; 2], body: &Expr) {
        let int = |this: &mut Self, op, x, y| this.folded(Op::Binary(op), &[x, y], ir::Type::I32);
        let is_from_zero = self.b.integer(start) == Some(0);
        let mut count = end;
        if !is_from_zero {
            let top = int(self, Binary::Max, start, end);
            count = int(self, Binary::Subtract, top, start);
        }
        // From a negative start, it may be beyond the largest `int`, and so have wrapped.
        let distance = self.b.integer(start).is_none_or(|start| start < 0).then_some(count);
        let count = distance.map_or(count, |distance| self.at_most_largest(distance));
        let (step, span) = (self.b.new_value(ir::Type::I32), self.b.span);
        self.b.open();
        let position = if is_from_zero { step } else { self.b.binary(Binary::Add, start, step) };
        self.bind(variable, vec![position]);
        self.block(self.loops[&id.0][1], |this| drop(this.expr(body)));
        let region = self.close(vec![step], Vec::new());
        self.b.emit_repeat(count, &[], region);
        // A range that is left early may be of any length.
        self.b.span = span;
        distance.into_iter().for_each(|distance| self.b.check_steps(distance));
    }

    fn write_out(&mut self, id: LoopId, variable: LocalId, steps: Range<i32>, body: &Expr) {
        let (copies, leave) = (self.copies, self.loops[&id.0][0]);
        self.copies *= steps.len();
        for step in steps {
            let (position, next) = (self.b.i32(step), self.new_label());
            self.loops.insert(id.0, [leave, next]);
            self.bind(variable, vec![position]);
            self.block(next, |this| drop(this.expr(body)));
        }
        self.copies = copies;
    }

    fn at_most_largest(&mut self, distance: Value) -> Value {
        let (zero, most) = (self.b.i32(0), self.b.i32(i32::MAX));
        let has_wrapped = self.folded(Op::Compare(Compare::Less), &[distance, zero], ir::Type::BOOL);
        self.folded(Op::Select, &[has_wrapped, most, distance], ir::Type::I32)
    }

    /// A region that yields the scalars of a value, and copies its arrays to `outputs`.
    pub fn yielding(&mut self, outputs: &[Value], body: impl FnOnce(&mut Self) -> Vec<Value>) -> Region {
        self.region(|this| {
            let (places, scalars): (Vec<_>, Vec<_>) =
                body(this).into_iter().partition(|&value| this.is_place(value));
            this.store_all(outputs, &places);
            scalars
        })
    }

    pub fn choose(
        &mut self,
        condition: Value,
        ty: Type,
        then: impl FnOnce(&mut Self) -> Vec<Value>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let outputs = self.output_places(ty);
        let (then, otherwise) = (self.yielding(&outputs, then), self.yielding(&outputs, otherwise));
        let scalars = self.b.emit_if(condition, then, otherwise);
        self.interleave(ty, outputs, &scalars)
    }

    /// Runs `branches`, each of which may call its `Finish` with a value, and then `otherwise`.
    pub fn first_of(
        &mut self,
        ty: Type,
        branches: impl FnOnce(&mut Self, &Finish),
        otherwise: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let finish = Finish {
            places: self.leaves(ty).iter().map(|&leaf| self.temporary(leaf)).collect(),
            label: self.new_label(),
        };
        self.block(finish.label, |this| {
            branches(this, &finish);
            let values = otherwise(this);
            this.store_all(&finish.places, &values);
        });
        self.read_places(&finish.places, ty)
    }

    pub fn finish(&mut self, finish: &Finish, value: &Expr) {
        let values = self.expr(value);
        self.store_all(&finish.places, &values);
        self.exit(finish.label);
    }

    pub fn conditional(&mut self, branches: &[(Expr, Expr)], otherwise: &Expr, ty: Type) -> Vec<Value> {
        if branches.len() > NESTED_BRANCHES {
            let test_each = |this: &mut Self, finish: &Finish| {
                for (condition, then) in branches {
                    let holds = this.expr(condition)[0];
                    this.b.span = condition.span;
                    this.when(holds, |this| this.finish(finish, then));
                }
            };
            return self.first_of(ty, test_each, |this| this.expr(otherwise));
        }
        let Some(((condition, then), rest)) = branches.split_first() else { return self.expr(otherwise) };
        let holds = self.expr(condition)[0];
        self.b.span = condition.span;
        self.choose(holds, ty, |this| this.expr(then), |this| this.conditional(rest, otherwise, ty))
    }
}

/// Where the branches of a flat choice leave their value, and how they skip the others.
pub(crate) struct Finish {
    places: Vec<Value>,
    label: Label,
}
