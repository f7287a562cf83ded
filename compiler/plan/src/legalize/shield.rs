//! Hides from a driver what it might cancel, behind a 1 or a 0 that it cannot know.
//!
//! Any driver may take `x / x` for 1 or `0 * x` for 0, and drop a narrowing of a float that is widened
//! again. One that cannot be told to keep the order of arithmetic may also take `(a + b) - b` for `a`.

use crate::emit::{Emit, one};
use dreamc_ir::{
    Axis, Binary, Builder, Builtin, Function, Inst, Op, Scalar, Substitution, Unary, Value, rewrite,
    substitute, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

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
    definitions: FxHashMap<Value, &'a Inst>,
    /// What a driver may take each sum or product apart into.
    terms: FxHashMap<(Group, Value), Vec<Term>>,
    /// Those whose every step is hidden.
    ordered: FxHashSet<(Group, Value)>,
    narrowed: FxHashSet<Value>,
    /// Results to hide from all of their uses.
    results: FxHashSet<Value>,
    /// Single operands to hide, by their instruction's result and their position.
    operands: FxHashSet<(Value, usize)>,
}

/// An I32 that is 1, since some workgroup has been launched.
pub(super) fn unknown_one(b: &mut Builder) -> Value {
    let count = b.builtin(Builtin::WorkgroupCount(Axis::X));
    b.least(count, 1)
}

/// `unknown_one` gives an I32 that is 1.
pub(crate) fn hide_cancellations(
    function: &mut Function,
    may_regroup: bool,
    unknown_one: impl FnOnce(&mut Builder) -> Value,
) {
    let mut risks = Risks::new(function);
    walk(&function.body.insts, &mut |inst| {
        if inst.op.is_arithmetic() {
            risks.find_roundings(inst);
            if function.ty(inst.args[inst.args.len() - 1]).is_float() {
                risks.find_foldings(inst);
                if may_regroup {
                    risks.find_regroupings(inst);
                }
            }
            risks.definitions.insert(inst.results[0], inst);
        }
    });
    let Risks { results, operands, .. } = risks;
    if results.is_empty() && operands.is_empty() {
        return;
    }
    Builder::rewrite(function, |b, insts, mut yields| {
        let (number, mut map) = (unknown_one(b), Substitution::default());
        let unknown = Unknown::declare(b, number);
        rewrite(b, insts, &mut map, &mut |b, inst| {
            let &result = inst.results.first()?;
            let is_hidden = |k: usize| operands.contains(&(result, k));
            (results.contains(&result) || (0..inst.args.len()).any(is_hidden)).then_some(())?;
            let args = inst.args.iter().enumerate();
            let args: Vec<Value> = args
                .map(|(k, &arg)| if is_hidden(k) { unknown.operand(b, &inst.op, arg) } else { arg })
                .collect();
            let value = b.value(inst.op.clone(), &args, b.ty(result));
            one(if results.contains(&result) { unknown.through_bits(b, value) } else { value })
        });
        substitute(&mut yields, &map);
        yields
    });
}

struct Unknown {
    /// An F32.
    unit: Value,
    /// An I32.
    zero: Value,
}

impl Unknown {
    fn declare(b: &mut Builder, number: Value) -> Self {
        let (unit, zero) = (b.convert(number, Scalar::F32), b.sub(number, 1));
        b.suggest_name(unit, "unknown_one");
        b.suggest_name(zero, "unknown_zero");
        Self { unit, zero }
    }

    fn operand(&self, b: &mut Builder, op: &Op, x: Value) -> Value {
        // The way through an F32's bits would itself widen what was narrowed.
        let is_plain = b.constant(x).is_some() || matches!(op, Op::Convert(_));
        if is_plain { self.scaled(b, x) } else { self.through_bits(b, x) }
    }

    /// `x` as another value. If it is a constant, it is a zero.
    fn scaled(&self, b: &mut Builder, x: Value) -> Value {
        let scalar = b.scalar_of(x);
        let Some(known) = b.constant(x).and_then(|known| known.as_float()) else {
            let unit = b.convert(self.unit, scalar);
            return b.mul(x, unit);
        };
        let zero = b.convert(self.zero, Scalar::F32);
        let zero = b.convert(zero, scalar);
        if known.is_sign_negative() { b.unary(Unary::Negate, zero) } else { zero }
    }

    /// The same, out of the reach of algebra, which could take a common factor out of a sum again.
    fn through_bits(&self, b: &mut Builder, x: Value) -> Value {
        let scalar = b.scalar_of(x);
        // A device with doubles may lack integers as wide.
        if scalar == Scalar::F64 {
            return self.scaled(b, x);
        }
        let float = b.convert(x, Scalar::F32);
        let bits = b.bitcast(float, Scalar::I32);
        let bits = b.binary(Binary::Xor, bits, self.zero);
        let float = b.bitcast(bits, Scalar::F32);
        b.convert(float, scalar)
    }
}

impl<'a> Risks<'a> {
    fn new(function: &'a Function) -> Self {
        let (definitions, terms, ordered, narrowed, results, operands) = Default::default();
        Self { function, definitions, terms, ordered, narrowed, results, operands }
    }

    fn hide_operand(&mut self, inst: &Inst, position: usize) {
        self.operands.insert((inst.results[0], position));
    }

    fn defined_by(&self, value: Value) -> Option<&'a Op> {
        self.definitions.get(&value).map(|inst| &inst.op)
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

    /// What one operation shows, or two that undo each other. lavapipe folds these whatever it is told.
    fn find_foldings(&mut self, inst: &Inst) {
        use Binary::{Divide, Multiply, Subtract};
        use Unary::{Exp, Exp2, Log, Log2, Sqrt};
        let (function, args) = (self.function, &inst.args);
        if matches!(inst.op, Op::Binary(Multiply | Divide | Subtract) | Op::Fma) {
            let zeros = (0..2).filter(|&k| function.constant(args[k]).is_some_and(|known| known.equals(0)));
            zeros.for_each(|position| self.hide_operand(inst, position));
        }
        let is_twice = args.get(1) == Some(&args[0]) && function.constant(args[0]).is_none();
        let folds = match (&inst.op, self.defined_by(args[0])) {
            (Op::Unary(Exp | Exp2), Some(Op::Unary(Log | Log2)))
            | (Op::Unary(Log | Log2), Some(Op::Unary(Exp | Exp2))) => true,
            (Op::Binary(Multiply), Some(Op::Unary(Sqrt))) | (Op::Binary(Subtract | Divide), _) => is_twice,
            _ => false,
        };
        if folds {
            self.hide_operand(inst, 0);
        }
    }

    fn find_regroupings(&mut self, inst: &Inst) {
        let (result, args) = (inst.results[0], &inst.args);
        match inst.op {
            Op::Binary(Binary::Add) => self.combine(inst, Group::Sum, false),
            Op::Binary(Binary::Subtract) | Op::Compare(_) => self.combine(inst, Group::Sum, true),
            Op::Binary(Binary::Multiply) => self.combine(inst, Group::Product, false),
            Op::Binary(Binary::Divide) => self.combine(inst, Group::Product, true),
            Op::Fma => self.record(Group::Sum, result, self.terms_of(Group::Sum, (args[2], false))),
            Op::Unary(Unary::Negate) => {
                self.record(Group::Sum, result, self.terms_of(Group::Sum, (args[0], true)));
                self.record(Group::Product, result, self.terms_of(Group::Product, (args[0], false)));
            }
            // A driver may move arithmetic to both sides of a choice.
            Op::Select => {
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
            true => _ = self.results.insert(value),
            false => _ = self.terms.insert((group, value), terms),
        }
    }

    /// For an instruction that joins two operands, of which the second may count inversely.
    fn combine(&mut self, inst: &Inst, group: Group, is_inverse: bool) {
        let function = self.function;
        let [left, right] =
            [(inst.args[0], false), (inst.args[1], is_inverse)].map(|it| self.terms_of(group, it));
        let cancelled = left.iter().filter(|&&(term, inverse)| right.contains(&(term, !inverse)));
        let cancelled: Vec<Value> = cancelled.map(|term| term.0).collect();
        let has_constant = |terms: &[Term]| terms.iter().any(|term| function.constant(term.0).is_some());
        let clashes = !cancelled.is_empty() || has_constant(&left) && has_constant(&right);
        // F16s round and overflow so soon that any other order would show.
        if clashes || function.ty(inst.args[0]) == Scalar::F16.into() {
            self.keep_order(group, inst.args.to_vec());
        }
        if group == Group::Sum {
            // A product cancels only if it is rounded on both sides, and a driver would fuse it on one.
            let is_product = |value: &Value| self.defined_by(*value) == Some(&Op::Binary(Binary::Multiply));
            let sides = inst.args.iter().filter(|_| is_inverse && inst.args.iter().all(is_product));
            let products: Vec<Value> = cancelled.iter().chain(sides).copied().filter(is_product).collect();
            self.results.extend(products);
        }
        match inst.results[0] {
            result if !function.ty(result).is_float() => {}
            result if clashes => _ = self.results.insert(result),
            result => self.record(group, result, [left, right].concat()),
        }
    }

    /// Hides every step of the sums or products that gave `values`.
    fn keep_order(&mut self, group: Group, mut values: Vec<Value>) {
        while let Some(value) = values.pop() {
            if self.terms.contains_key(&(group, value)) && self.ordered.insert((group, value)) {
                self.results.insert(value);
                values.extend_from_slice(&self.definitions[&value].args);
            }
        }
    }
}
