//! Hides from a driver what it might cancel, by multiplying with a 1 that it cannot know.
//!
//! A driver may take `(a + b) - b` for `a`, `x / x` for 1 or `0 * x` for 0, and drop a narrowing of a float
//! that is widened again. Only SPIR-V has a way to forbid that, and lavapipe does some of it even so.

use crate::emit::{Emit, one};
use dreamc_ir::{
    Axis, Binary, Builder, Builtin, Function, Inst, Op, Scalar, Substitution, Unary, Value, rewrite, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A longer sum or product is hidden, and so starts afresh. That keeps the search linear.
const MOST_TERMS: usize = 64;

/// A term of a sum or a factor of a product, and whether it is subtracted or divided by.
type Term = (Value, bool);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Sum,
    Product,
}

struct Risks<'a> {
    function: &'a Function,
    definitions: FxHashMap<Value, &'a Op>,
    /// What a driver may take each sum or product apart into.
    terms: FxHashMap<(Group, Value), Vec<Term>>,
    narrowed: FxHashSet<Value>,
    /// Results to hide from all of their uses.
    results: FxHashSet<Value>,
    /// Single operands to hide, by their instruction's result and their position.
    operands: FxHashSet<(Value, usize)>,
    scalars: FxHashSet<Scalar>,
}

/// An I32 that is 1, since some workgroup has been launched.
pub(super) fn unknown_one(b: &mut Builder) -> Value {
    let count = b.builtin(Builtin::WorkgroupCount(Axis::X));
    b.least(count, 1)
}

pub(super) fn hide_cancellations(function: &mut Function) {
    let mut risks = Risks::new(function);
    walk(&function.body.insts, &mut |inst| {
        if inst.op.is_arithmetic() {
            risks.find_roundings(inst);
            if function.ty(inst.args[inst.args.len() - 1]).is_float() {
                risks.find_cancellations(inst);
            }
            risks.definitions.insert(inst.results[0], &inst.op);
        }
    });
    let Risks { results, operands, scalars, .. } = risks;
    if scalars.is_empty() {
        return;
    }
    Builder::rewrite(function, |b, insts, yields| {
        let unit = unknown_one(b);
        let unit = b.convert(unit, Scalar::F32);
        let widths = [Scalar::F16, Scalar::F32, Scalar::F64].into_iter().filter(|it| scalars.contains(it));
        let units: BTreeMap<Scalar, Value> = widths.map(|scalar| (scalar, b.convert(unit, scalar))).collect();
        units.values().for_each(|&unit| b.suggest_name(unit, "unknown_one"));
        let hidden = |b: &mut Builder, x: Value| {
            let unit = units[&b.scalar_of(x)];
            // Only zeros are hidden among constants, and a product with one would be folded too.
            let known = b.constant(x).and_then(|known| known.as_float());
            let Some(zero) = known else { return b.mul(x, unit) };
            let unknown = b.sub(unit, 1);
            if zero.is_sign_negative() { b.unary(Unary::Negate, unknown) } else { unknown }
        };
        rewrite(b, insts, &mut Substitution::default(), &mut |b, inst| {
            let &result = inst.results.first()?;
            let is_hidden = |k: usize| operands.contains(&(result, k));
            (results.contains(&result) || (0..inst.args.len()).any(is_hidden)).then_some(())?;
            let args = inst.args.iter().enumerate();
            let args: Vec<Value> =
                args.map(|(k, &arg)| if is_hidden(k) { hidden(b, arg) } else { arg }).collect();
            let value = b.value(inst.op.clone(), &args, b.ty(result));
            one(if results.contains(&result) { hidden(b, value) } else { value })
        });
        yields
    });
}

impl<'a> Risks<'a> {
    fn new(function: &'a Function) -> Self {
        let (definitions, terms, narrowed, results, operands, scalars) = Default::default();
        Self { function, definitions, terms, narrowed, results, operands, scalars }
    }

    fn hide_result(&mut self, value: Value) {
        self.results.insert(value);
        self.scalars.extend(self.function.ty(value).as_scalar());
        for group in [Group::Sum, Group::Product] {
            self.terms.remove(&(group, value));
        }
    }

    fn hide_operand(&mut self, inst: &Inst, position: usize) {
        self.operands.insert((inst.results[0], position));
        self.scalars.extend(self.function.ty(inst.args[position]).as_scalar());
    }

    fn find_roundings(&mut self, inst: &Inst) {
        let is_narrowed = inst.args.iter().any(|arg| self.narrowed.contains(arg));
        let narrows = match inst.op {
            Op::Convert(to) => {
                if is_narrowed {
                    self.hide_operand(inst, 0);
                }
                to == Scalar::F16 || to == Scalar::F32 && self.function.ty(inst.args[0]) == Scalar::F64.into()
            }
            Op::Select | Op::Unary(_) => is_narrowed,
            _ => false,
        };
        self.narrowed.extend(narrows.then_some(inst.results[0]));
    }

    fn find_cancellations(&mut self, inst: &Inst) {
        use Unary::{Exp, Exp2, Log, Log2, Negate, Sqrt};
        let (result, args) = (inst.results[0], &inst.args);
        if matches!(inst.op, Op::Binary(Binary::Multiply | Binary::Divide) | Op::Fma) {
            let is_zero = |k: &usize| self.function.constant(args[*k]).is_some_and(|known| known.equals(0));
            let zeros: Vec<usize> = (0..2).filter(is_zero).collect();
            zeros.into_iter().for_each(|position| self.hide_operand(inst, position));
        }
        match (&inst.op, self.definitions.get(&args[0])) {
            (Op::Unary(Exp | Exp2), Some(Op::Unary(Log | Log2)))
            | (Op::Unary(Log | Log2), Some(Op::Unary(Exp | Exp2))) => self.hide_operand(inst, 0),
            (Op::Binary(Binary::Multiply), Some(Op::Unary(Sqrt))) if args[0] == args[1] => {
                self.hide_operand(inst, 0)
            }
            (Op::Binary(Binary::Add), _) => self.combine(inst, Group::Sum, false),
            (Op::Binary(Binary::Subtract) | Op::Compare(_), _) => self.combine(inst, Group::Sum, true),
            (Op::Binary(Binary::Multiply), _) => self.combine(inst, Group::Product, false),
            (Op::Binary(Binary::Divide), _) => self.combine(inst, Group::Product, true),
            (Op::Fma, _) => self.record(Group::Sum, result, self.terms_of(Group::Sum, (args[2], false))),
            (Op::Unary(Negate), _) => {
                self.record(Group::Sum, result, self.terms_of(Group::Sum, (args[0], true)));
                self.record(Group::Product, result, self.terms_of(Group::Product, (args[0], false)));
            }
            // A driver may move arithmetic to both sides of a choice.
            (Op::Select, _) => {
                let sides = args[1..].iter().filter_map(|&side| self.terms.get(&(Group::Sum, side)));
                let terms: FxHashSet<Term> = sides.flatten().copied().collect();
                if !terms.is_empty() {
                    self.record(Group::Sum, result, terms.into_iter().chain([(result, false)]).collect());
                }
            }
            _ => {}
        }
    }

    fn terms_of(&self, group: Group, (value, is_inverse): Term) -> Vec<Term> {
        match self.terms.get(&(group, value)) {
            Some(terms) => terms.iter().map(|&(term, inverse)| (term, inverse != is_inverse)).collect(),
            None => vec![(value, is_inverse)],
        }
    }

    fn record(&mut self, group: Group, value: Value, terms: Vec<Term>) {
        match terms.len() > MOST_TERMS {
            true => self.hide_result(value),
            false => _ = self.terms.insert((group, value), terms),
        }
    }

    /// For an instruction that joins two operands, of which the second may count inversely.
    fn combine(&mut self, inst: &Inst, group: Group, is_inverse: bool) {
        let [left, right] =
            [(inst.args[0], false), (inst.args[1], is_inverse)].map(|it| self.terms_of(group, it));
        let is_constant = |term: &Term| self.function.constant(term.0).is_some();
        let cancelled = left.iter().filter(|&&(term, inverse)| right.contains(&(term, !inverse)));
        let cancelled: Vec<Value> = cancelled.map(|term| term.0).collect();
        let joins_constants =
            group == Group::Sum && left.iter().any(is_constant) && right.iter().any(is_constant);
        let has_number = !matches!(inst.op, Op::Compare(_));
        if cancelled.is_empty() && !joins_constants {
            if has_number {
                self.record(group, inst.results[0], [left, right].concat());
            }
            return;
        }
        if inst.args[0] == inst.args[1] && self.function.constant(inst.args[0]).is_none() {
            self.hide_operand(inst, 0);
        }
        // A product that is fused into only some of its sums would no longer cancel.
        let is_product = |term: &Value| self.definitions.get(term) == Some(&&Op::Binary(Binary::Multiply));
        let products = cancelled.into_iter().filter(|term| group == Group::Sum && is_product(term));
        let compounds = inst.args.iter().copied().filter(|&arg| self.terms.contains_key(&(group, arg)));
        let hidden: Vec<Value> =
            products.chain(compounds).chain(has_number.then_some(inst.results[0])).collect();
        hidden.into_iter().for_each(|value| self.hide_result(value));
    }
}
