//! What can be told of an `int` by following the variables that are never assigned.

use crate::tree::{Expr, ExprKind, Intrinsic, LocalId, Program};
use crate::types::{Head, Type};
use dreamc_ir::{Binary, Constant, Op, Scalar};
use rustc_hash::FxHashMap;

/// How many expressions one question may look at, since variables can double that number with each line.
const MOST_STEPS: u32 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Base {
    Zero,
    Variable(LocalId),
    /// Grows with the length of a sequence.
    Length,
    Unknown,
}

/// `base + offset`, which is never below `least`.
#[derive(Clone, Copy)]
pub(crate) struct Integer {
    pub base: Base,
    pub offset: i64,
    pub least: Option<i64>,
}

impl Integer {
    fn of(base: Base, least: Option<i64>) -> Self {
        Self { base, offset: 0, least }
    }

    fn constant(value: i64) -> Self {
        Self { base: Base::Zero, offset: value, least: Some(value) }
    }

    pub fn known(self) -> Option<i64> {
        (self.base == Base::Zero).then_some(self.offset)
    }

    pub fn plus(self, step: i64) -> Self {
        Self { offset: self.offset + step, least: self.least.map(|least| least + step), ..self }
    }

    fn combine(self, op: Binary, other: Self) -> Self {
        let base =
            if self.base == Base::Length && other.base != Base::Length { self.base } else { Base::Unknown };
        match (op, self.known(), other.known()) {
            (Binary::Add, _, Some(step)) => self.plus(step),
            (Binary::Add, Some(step), _) => other.plus(step),
            (Binary::Subtract, _, Some(step)) => self.plus(-step),
            (Binary::Add | Binary::Subtract, ..) => Self::of(base, None),
            (Binary::Multiply | Binary::Divide | Binary::ShiftRight, _, Some(1..)) => {
                Self::of(base, self.least.filter(|&least| least >= 0).map(|_| 0))
            }
            (Binary::Multiply, Some(1..), None) => other.combine(op, self),
            _ => Self::of(Base::Unknown, None),
        }
    }
}

pub(crate) struct Integers<'p> {
    program: &'p Program,
    values: FxHashMap<LocalId, &'p Expr>,
    /// Where the counter of each range starts.
    starts: FxHashMap<LocalId, &'p Expr>,
    arguments: FxHashMap<LocalId, Vec<&'p Expr>>,
}

impl<'p> Integers<'p> {
    pub fn new(program: &'p Program) -> Self {
        let (values, starts, arguments) = Default::default();
        let mut this = Self { program, values, starts, arguments };
        for (_, function) in program.functions.iter() {
            function.body.inspect(&mut |expr| match &expr.kind {
                ExprKind::Let(pattern, value) => pattern.bindings(Some(value), &mut |local, value| {
                    this.values
                        .extend(value.filter(|_| !program.locals[local].is_written).map(|it| (local, it)))
                }),
                ExprKind::Range { variable, bounds, .. } => this.starts.extend([(*variable, &bounds[0])]),
                ExprKind::Call(function, arguments)
                | ExprKind::Differentiate { function: Some(function), arguments, .. } => {
                    for (&parameter, argument) in
                        program.functions[*function].parameters.iter().zip(arguments)
                    {
                        this.arguments.entry(parameter).or_default().push(argument);
                    }
                }
                _ => {}
            });
        }
        this
    }

    pub fn of(&self, value: &'p Expr) -> Integer {
        self.evaluate(value, true, &mut { MOST_STEPS })
    }

    /// What each call gives to a parameter that is never assigned.
    pub fn passed_to(&self, parameter: LocalId) -> Vec<Integer> {
        let arguments = self.arguments.get(&parameter).filter(|_| !self.program.locals[parameter].is_written);
        arguments.into_iter().flatten().map(|argument| self.of(argument)).collect()
    }

    /// Whether it names a number that was not computed from other variables.
    pub fn is_named_number(&self, value: &'p Expr) -> bool {
        self.source(value, &mut { MOST_STEPS }).as_constant().is_some()
    }

    /// The expression that gave a variable its only value.
    fn source(&self, value: &'p Expr, steps: &mut u32) -> &'p Expr {
        let Some(left) = steps.checked_sub(1) else { return value };
        *steps = left;
        let source = match &value.kind {
            ExprKind::Local(local) => self.values.get(local).copied(),
            ExprKind::Global(id) if !self.program.globals[*id].is_written => {
                Some(&self.program.functions[self.program.globals[*id].initializer].body)
            }
            ExprKind::Return(value) => Some(&**value),
            ExprKind::Field(tuple, index) if self.program.types.head(tuple.ty) == Head::Tuple => {
                match &self.source(tuple, steps).kind {
                    ExprKind::Aggregate(parts) => parts.get(*index),
                    _ => None,
                }
            }
            _ => None,
        };
        source.map_or(value, |source| self.source(source, steps))
    }

    /// It `is_now` unless it was evaluated earlier, when variables may have held other values.
    fn evaluate(&self, written: &'p Expr, is_now: bool, steps: &mut u32) -> Integer {
        let unknown = Integer::of(Base::Unknown, None);
        let value = self.source(written, steps);
        if *steps == 0 || value.ty != Type::INT {
            return unknown;
        }
        let is_now = is_now && std::ptr::eq(value, written);
        let constant = |it: Constant| it.as_integer().map_or(unknown, |it| Integer::constant(it as i64));
        match &value.kind {
            ExprKind::Constant(value, _) => constant(*value),
            ExprKind::Local(id)
                if let local = &self.program.locals[*id]
                    && (is_now || !local.is_written && !local.is_by_ref()) =>
            {
                let least = self.starts.get(id).and_then(|start| self.evaluate(start, false, steps).least);
                Integer::of(Base::Variable(*id), least)
            }
            ExprKind::Intrinsic(Intrinsic::Whole(Op::Length | Op::BufferLength), sequence) => {
                match &self.source(&sequence[0], steps).kind {
                    ExprKind::Aggregate(elements) => Integer::constant(elements.len() as i64),
                    _ => Integer::of(Base::Length, Some(0)),
                }
            }
            ExprKind::Call(getter, _) if self.program.functions[*getter].is_library_member("length") => {
                Integer::of(Base::Length, Some(0))
            }
            ExprKind::Primitive(op, operands) => {
                let operands = Vec::from_iter(operands.iter().map(|it| self.evaluate(it, is_now, steps)));
                let known =
                    operands.iter().map(|it| Some(Constant::integer(Scalar::I32, it.known()?.into())));
                match (known.collect::<Option<Vec<_>>>(), op, &operands[..]) {
                    (Some(known), ..) => op.evaluate(&known).map_or(unknown, constant),
                    (None, Op::Binary(op), &[left, right]) => left.combine(*op, right),
                    _ => unknown,
                }
            }
            _ => unknown,
        }
    }
}
