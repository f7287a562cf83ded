//! Induction analysis: the values of a loop that stay the same, or change by the same amount in each step.

use super::aliases::{AliasClasses, Cells, may_overlap};
use super::{Context, LoopBody, stops};
use dreamc_ir::{
    Axis, Binary, Builtin, Function, Inst, Op, Scalar, Substitution, Type, Unary, Value, Values, substitute,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// `core + offset`, where `core` rises by `stride` in each step. The arithmetic wraps at 32 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Affine {
    /// `None` stands for 0.
    pub core: Option<Value>,
    pub offset: i32,
    /// `None` if it is only known once the loop starts.
    pub stride: Option<i32>,
}

impl Affine {
    fn of(core: Value, stride: Option<i32>) -> Self {
        Self { core: Some(core), offset: 0, stride }
    }

    pub fn is_invariant(self) -> bool {
        self.stride == Some(0)
    }
}

pub(super) struct Induction<'a> {
    function: &'a Function,
    aliases: &'a AliasClasses,
    written: &'a FxHashSet<Cells>,
    over_threads: bool,
    /// All that the loop defines.
    pub inside: FxHashSet<Value>,
    known: FxHashMap<Value, Affine>,
    /// From a value to an earlier one that is equal.
    same: Substitution,
    computed: FxHashMap<(Op, Values), Value>,
    /// How to compute each known value, in order. None of these has an effect once its checks pass.
    pub definitions: Vec<Inst>,
}

impl<'a> Induction<'a> {
    /// `counters` are the carried values that are taken to have these strides.
    pub fn of(
        Context { function, aliases, written, .. }: Context<'a>,
        body: &LoopBody,
        counters: &[(Value, i32)],
    ) -> Self {
        let mut inside: FxHashSet<Value> = body.params.iter().chain(body.others).copied().collect();
        inside.extend(body.step);
        body.insts.iter().for_each(|inst| inst.for_each_definition(&mut |value| _ = inside.insert(value)));
        let rising = counters.iter().copied().chain(body.step.map(|step| (step, 1)));
        let mut induction = Self {
            function,
            aliases,
            written,
            over_threads: body.over_threads,
            inside,
            known: rising.map(|(value, stride)| (value, Affine::of(value, Some(stride)))).collect(),
            same: Substitution::default(),
            computed: FxHashMap::default(),
            definitions: Vec::new(),
        };
        induction.note_all(body.insts);
        induction
    }

    /// The first of the values that are known to equal `value`.
    pub fn original(&self, value: Value) -> Value {
        self.same.get(&value).copied().unwrap_or(value)
    }

    pub fn get(&self, value: Value) -> Option<Affine> {
        match self.function.integer(value).filter(|_| self.is_word(value)) {
            Some(number) => Some(Affine { core: None, offset: number as i32, stride: Some(0) }),
            None if self.inside.contains(&value) => self.known.get(&self.original(value)).copied(),
            None => Some(Affine::of(value, Some(0))),
        }
    }

    pub fn is_invariant(&self, value: Value) -> bool {
        self.get(value).is_some_and(Affine::is_invariant)
    }

    pub fn is_word(&self, value: Value) -> bool {
        [Type::I32, Type::U32].contains(&self.function.ty(value))
    }

    fn note_all(&mut self, insts: &[Inst]) {
        for inst in insts {
            match inst.results[..] {
                [result] if inst.regions.is_empty() => self.note(inst, result),
                _ => {
                    let usual = inst.regions.iter().filter(|region| !stops(region));
                    usual.for_each(|region| self.note_all(&region.insts));
                }
            }
        }
    }

    fn note(&mut self, inst: &Inst, result: Value) {
        let Some(form) = self.form(inst, result) else { return };
        let mut args = inst.args.clone();
        substitute(&mut args, &self.same);
        let first = *self.computed.entry((inst.op.clone(), args.clone())).or_insert(result);
        if first == result {
            self.known.insert(result, form);
            self.definitions.push(Inst { args, ..inst.clone() });
        } else {
            self.same.insert(result, first);
        }
    }

    fn form(&self, inst: &Inst, result: Value) -> Option<Affine> {
        let args: Vec<Affine> = inst.args.iter().map(|&arg| self.get(arg)).collect::<Option<_>>()?;
        let with_stride = |stride| Some(Affine::of(result, stride));
        // Strides that cancel leave a value that is the same in each step, but not made of invariants.
        let moving = |stride: Option<i32>| with_stride(stride.filter(|&stride| stride != 0));
        let number = |form: Affine| form.core.is_none().then_some(form.offset);
        let is_word = self.is_word(result) && inst.args.iter().all(|&arg| self.is_word(arg));
        match (&inst.op, &args[..]) {
            (Op::Builtin(builtin), _) if self.over_threads => match builtin {
                Builtin::GlobalId(Axis::X) | Builtin::LocalId(Axis::X) | Builtin::LocalIndex => {
                    with_stride(Some(1))
                }
                Builtin::SubgroupInvocationId | Builtin::SubgroupId => None,
                _ => with_stride(Some(0)),
            },
            (Op::Convert(_) | Op::Bitcast(_), &[x]) if is_word => Some(x),
            (Op::Binary(Binary::Add), &[x, y]) if is_word && y.core.is_none() => {
                Some(Affine { offset: x.offset.wrapping_add(y.offset), ..x })
            }
            _ if args.iter().all(|arg| arg.is_invariant()) => {
                self.is_repeatable(inst, result).then(|| with_stride(Some(0)))?
            }
            _ if !is_word => None,
            (Op::Unary(Unary::Negate), &[x]) => moving(x.stride.map(i32::wrapping_neg)),
            (Op::Binary(Binary::Add), &[x, y]) => {
                moving(x.stride.zip(y.stride).map(|(x, y)| x.wrapping_add(y)))
            }
            (Op::Binary(Binary::Subtract), &[x, y]) => {
                moving(x.stride.zip(y.stride).map(|(x, y)| x.wrapping_sub(y)))
            }
            (Op::Binary(Binary::Multiply), &[x, factor] | &[factor, x]) if factor.is_invariant() => {
                moving(x.stride.zip(number(factor)).map(|(x, factor)| x.wrapping_mul(factor)))
            }
            (Op::Binary(Binary::ShiftLeft), &[x, count]) if count.is_invariant() => {
                moving(x.stride.zip(number(count)).map(|(x, count)| x.wrapping_shl(count as u32)))
            }
            _ => None,
        }
    }

    /// Whether the same operands always give the same result, which can be computed before the loop.
    fn is_repeatable(&self, inst: &Inst, result: Value) -> bool {
        let is_float = |value: &Value| self.function.ty(*value).as_scalar().is_some_and(Scalar::is_float);
        match inst.op {
            Op::Table(_)
            | Op::Global(_)
            | Op::Field { .. }
            | Op::Element { .. }
            | Op::Length
            | Op::BufferLength => true,
            Op::Load => {
                let cells = self.aliases.cells(self.function, inst.args[0]);
                self.function.integer(inst.args[1]) == Some(0)
                    && !is_float(&result)
                    && !self.written.iter().any(|&written| may_overlap(written, cells))
            }
            ref op => {
                op.is_arithmetic()
                    && self.function.effects(inst).is_empty()
                    && !inst.args.iter().chain([&result]).any(is_float)
            }
        }
    }
}
