//! Legalises exported code so that people can still read it: an operation that would become many is a call.

use super::halves;
use crate::emit::{Emit, aside, one};
use crate::{Profile, legalize};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    Binary, Builder, Constant, Function, FunctionId, Inst, Module, Op, Scalar, Type, Unary, Value,
    count_insts, rewrite_function, used_values,
};
use dreamc_passes::Settings;
use rustc_hash::FxHashMap;

/// An operation stays where it is if it becomes no more than this many.
const MOST_INLINE: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Helper {
    /// With the type of each operand, and its value if the helper is for that alone.
    Operation(Op, Vec<(Type, Option<Constant>)>),
    RoundToHalf,
    UnknownOne,
}

pub(super) struct Helpers<'a> {
    pub module: Module,
    pub profile: &'a Profile,
    known: FxHashMap<Helper, FunctionId>,
}

impl<'a> Helpers<'a> {
    pub fn new(shapes: Module, profile: &'a Profile) -> Self {
        Self { module: shapes, profile, known: FxHashMap::default() }
    }

    /// `given` are the parameters that hold the caller's values.
    pub fn legalize(&mut self, function: &mut Function, given: &[Value]) {
        rewrite_function(function, |b, inst| one(self.call_for(b, inst)?));
        self.expand(function, given, given);
    }

    /// `unknown` are values that no compiler can know, and `unrounded` those whose F16s are any F32s.
    fn expand(&mut self, function: &mut Function, unknown: &[Value], unrounded: &[Value]) {
        Builder::rewrite(function, |b, insts, yields| {
            // A result passes through a variable, which follows whatever takes its place.
            *b.insts() = insts;
            let results: Vec<Value> = yields.into_iter().map(|value| b.variable(value)).collect();
            legalize::arithmetic(b, self.profile);
            results.into_iter().map(|result| b.get(result)).collect()
        });
        dreamc_passes::optimize(&self.module, function);
        halves::widen(function, unrounded, || {
            self.leaf(Helper::RoundToHalf, "round_to_half", Scalar::F32, halves::rounded)
        });
        let used = used_values(&function.body.insts);
        legalize::hide_cancellations(function, true, |b| {
            let bits = mixed_bits(b, unknown.iter().copied().filter(|value| used.contains(value)));
            let helper = self.leaf(Helper::UnknownOne, "unknown_one", Scalar::I32, unknown_one);
            b.value(Op::Call(helper), &[bits], Scalar::I32)
        });
        dreamc_passes::remove_dead_code(function, Settings::SHADER);
    }

    fn call_for(&mut self, b: &mut Builder, inst: &Inst) -> Option<Value> {
        let name = name_of(&inst.op)?;
        let (expanded, ()) = aside(b, |b| {
            b.push(inst.clone());
            legalize::arithmetic(b, self.profile);
        });
        (count_insts(&expanded) > MOST_INLINE).then_some(())?;
        // How a comparison is made safe depends on the constant in it.
        let is_fixed = |constant: &Constant| {
            matches!(inst.op, Op::Compare(_)) && constant.as_float().is_some_and(f64::is_infinite)
        };
        let operands: Vec<_> =
            inst.args.iter().map(|&arg| (b.ty(arg), b.constant(arg).filter(is_fixed))).collect();
        let passed = inst.args.iter().zip(&operands).filter(|(_, (_, fixed))| fixed.is_none());
        let (args, result): (Vec<Value>, _) = (passed.map(|(&arg, _)| arg).collect(), b.ty(inst.results[0]));

        let key = Helper::Operation(inst.op.clone(), operands.clone());
        if !self.known.contains_key(&key) {
            let mut own = Builder::new(Function::new(name, inst.span, Origin::Library));
            let args = operands.into_iter().zip(["x", "y"]).map(|((ty, fixed), name)| match fixed {
                Some(constant) => own.intern(constant),
                None => named_param(&mut own, ty, name),
            });
            let args: Vec<Value> = args.collect();
            let value = own.value(inst.op.clone(), &args, result);
            let mut function = own.finish(vec![value]);
            self.expand(&mut function, &args, &[]);
            self.known.insert(key.clone(), self.module.functions.alloc(function));
        }
        Some(b.value(Op::Call(self.known[&key]), &args, result))
    }

    /// A helper of one parameter that needs no legalising.
    fn leaf(
        &mut self,
        key: Helper,
        name: &str,
        ty: Scalar,
        write: fn(&mut Builder, Value) -> Value,
    ) -> FunctionId {
        *self.known.entry(key).or_insert_with(|| {
            let mut b = Builder::new(Function::new(name, Span::default(), Origin::Library));
            let x = named_param(&mut b, ty.into(), "x");
            let result = write(&mut b, x);
            self.module.functions.alloc(b.finish(vec![result]))
        })
    }
}

fn name_of(op: &Op) -> Option<String> {
    Some(match op {
        Op::Unary(op) => op.name().into(),
        Op::Binary(op) => op.name().into(),
        Op::Compare(op) => op.name().into(),
        Op::Convert(to) => format!("to_{to}"),
        _ => return None,
    })
}

fn named_param(b: &mut Builder, ty: Type, name: &str) -> Value {
    let param = b.param(ty);
    b.suggest_name(param, name);
    param
}

/// An I32 that depends on each scalar among `values`, and on the start of each place and buffer.
fn mixed_bits(b: &mut Builder, values: impl Iterator<Item = Value>) -> Value {
    let mut mixed = None;
    for value in values {
        let scalar = match b.ty(value) {
            Type::Place(place) if place.len > 0 => b.get(value),
            ty if ty.as_buffer().is_some() => {
                let first = b.i32(0);
                let at = b.word(value, first);
                b.read(at, Scalar::U32)
            }
            ty if ty.as_scalar().is_some() && b.constant(value).is_none() => value,
            _ => continue,
        };
        let word = b.split_into_words(scalar)[0];
        mixed = Some(mixed.map_or(word, |mixed| b.binary(Binary::Xor, mixed, word)));
    }
    mixed.unwrap_or_else(|| b.i32(0))
}

/// 1, for a reason that no compiler sees: a number and its Gray code's count of ones are both odd, or both even.
fn unknown_one(b: &mut Builder, x: Value) -> Value {
    let bits = b.bitcast(x, Scalar::U32);
    let half = b.shr(bits, 1);
    let gray = b.binary(Binary::Xor, bits, half);
    let ones = b.unary(Unary::CountOnes, gray);
    let differences = b.binary(Binary::Xor, ones, bits);
    let agreements = b.invert(differences);
    let one = b.and(agreements, 1);
    b.bitcast(one, Scalar::I32)
}
