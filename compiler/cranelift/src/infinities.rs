//! Follows infinities through a checked kernel.
//!
//! An infinity that comes from finite numbers may be meant, as in `1 / (1 + exp(x))` or a ray's
//! distance to a slab. It is a fault only if it leaves the thread or becomes an integer. So each float
//! gets an I32 *origin*, which is 0 unless it is such an infinity, and each place of floats a place of origins.
//!
//! The runtime's `trace_infinity` gives the origin of an infinite result, from its site and its
//! operands with theirs. `keep_infinity` stops the program.

use crate::abi::{Fault, Linker, Site};
use dreamc_ir::{
    AtomicOp, Binary, Builder, Compare, Function, Inst, Item, Op, Region, Scalar, Type, Unary, Value,
};
use rustc_hash::FxHashMap;

pub(crate) fn traced(function: &Function, linker: &dyn Linker) -> Function {
    let mut traced = function.clone();
    Builder::rewrite(&mut traced, |b, insts, yields| {
        let mut tracer = Tracer { b, linker, origins: FxHashMap::default() };
        insts.into_iter().for_each(|inst| tracer.inst(inst));
        yields
    });
    traced
}

struct Tracer<'a> {
    b: &'a mut Builder,
    linker: &'a dyn Linker,
    /// What is not here has none, like a constant or what a buffer held.
    origins: FxHashMap<Value, Value>,
}

impl Tracer<'_> {
    /// Whether it is a float scalar, or a place of them.
    fn holds_floats(&self, value: Value) -> bool {
        matches!(self.b.ty(value).item(), Item::Scalar(scalar) if scalar.is_float())
    }

    fn origin(&mut self, value: Value) -> Value {
        self.origins.get(&value).copied().unwrap_or_else(|| self.b.i32(0))
    }

    fn inst(&mut self, inst: Inst) {
        if !inst.regions.is_empty() {
            return self.control(inst);
        }
        self.b.span = inst.span;
        self.b.push(inst.clone());
        let (args, result) =
            (&inst.args[..], inst.results.first().copied().filter(|&it| self.holds_floats(it)));
        let place = args.first().and_then(|place| self.origins.get(place)).copied();
        let origin = match (&inst.op, result, place) {
            (Op::Local, Some(local), _) => {
                let len = self.b.place_type(local).len;
                self.b.local(Scalar::I32, len)
            }
            (Op::Slice, Some(row), Some(place)) => {
                let len = self.b.place_type(row).len;
                self.b.slice(place, args[1], len)
            }
            (Op::Load, Some(_), Some(place)) => self.b.load(place, args[1]),
            (Op::Store, _, Some(place)) => {
                let origin = self.origin(args[2]);
                return self.b.store(place, args[1], origin);
            }
            (Op::Select, Some(_), _) => {
                let [if_true, if_false] = [args[1], args[2]].map(|arg| self.origin(arg));
                self.b.select(args[0], if_true, if_false)
            }
            (Op::Unary(op), Some(result), _) => self.trace(op.name(), args, result),
            (Op::Binary(op), Some(result), _) => self.trace(op.name(), args, result),
            (Op::Fma, Some(result), _) => self.trace("fma", args, result),
            (Op::Convert(Scalar::F16), Some(result), _) => self.trace("(float16)", args, result),
            (Op::Convert(_), Some(result), _) => self.trace("(float)", args, result),
            (Op::Convert(_), None, _) => return self.keep(args[0], "is cast to an integer".into()),
            (Op::Subgroup(_), ..) => return self.keep(args[0], "goes to other threads".into()),
            (Op::BufferStore { .. } | Op::Atomic { op: AtomicOp::Min | AtomicOp::Max, .. }, ..) => {
                return self.write(args[0], args[3]);
            }
            (Op::Atomic { .. }, Some(previous), _) => {
                let sum = self.b.binary(Binary::Add, previous, args[3]);
                let origin = self.trace("add", &[previous, args[3]], sum);
                self.origins.insert(sum, origin);
                return self.write(args[0], sum);
            }
            _ => return,
        };
        self.origins.insert(inst.results[0], origin);
    }

    /// An `If` or a loop, which yields and carries the origins of its floats after its own values.
    fn control(&mut self, mut inst: Inst) {
        let floats: Vec<_> =
            (0..inst.results.len()).filter(|&k| self.holds_floats(inst.results[k])).collect();
        let count = inst.results.len();
        let carried = |values: &[Value]| -> Vec<Value> {
            floats.iter().map(|k| values[values.len() - count + k]).collect()
        };
        if inst.is_loop() {
            let initial = self.origins_of(carried(&inst.args));
            inst.args.extend(initial);
            let params = self.define(carried(&inst.regions[0].params));
            inst.regions[0].params.extend(params);
        }
        for Region { insts, yields, .. } in &mut inst.regions {
            self.b.open();
            std::mem::take(insts).into_iter().for_each(|inst| self.inst(inst));
            *insts = self.b.close(Vec::new(), Vec::new()).insts;
            yields.extend(self.origins_of(carried(yields)));
        }
        let results = self.define(carried(&inst.results));
        inst.results.extend(results);
        self.b.push(inst);
    }

    fn origins_of(&mut self, values: Vec<Value>) -> Vec<Value> {
        values.into_iter().map(|value| self.origin(value)).collect()
    }

    /// A new value for the origin of each of `values`.
    fn define(&mut self, values: Vec<Value>) -> Vec<Value> {
        let origins: Vec<_> = values.iter().map(|_| self.b.new_value(Type::I32)).collect();
        self.origins.extend(values.into_iter().zip(origins.iter().copied()));
        origins
    }

    /// The origin of the `result` of an operation.
    fn trace(&mut self, operation: &'static str, operands: &[Value], result: Value) -> Value {
        let scalar =
            self.b.ty(operands[0]).as_scalar().filter(|scalar| scalar.is_float()).unwrap_or(Scalar::F64);
        let fault = Fault::NotFinite {
            operation,
            scalar,
            operands: operands.len(),
            is_derivative: self.b.span.is_derivative,
        };
        let site = self.linker.site(Site { span: self.b.span, fault });
        let origins = self.origins_of(operands.to_vec());
        let size = self.b.unary(Unary::Abs, result);
        let is_infinite = self.b.compare_with(Compare::Equal, size, f64::INFINITY);
        let ask = |b: &mut Builder| {
            let mut args = vec![b.u32(site), b.convert(result, Scalar::F64)];
            for k in 0..3 {
                args.extend(match operands.get(k).zip(origins.get(k)) {
                    Some((&operand, &origin)) => [b.convert(operand, Scalar::F64), origin],
                    None => [b.zero(Scalar::F64), b.i32(0)],
                });
            }
            vec![b.value(Op::Host("trace_infinity".into()), &args, Type::I32)]
        };
        self.b.if_else(is_infinite, ask, |b| vec![b.i32(0)])[0]
    }

    fn write(&mut self, buffer: Value, value: Value) {
        let name = self.b.value_name(buffer).map_or("a buffer".into(), |name| format!("`{name}`"));
        self.keep(value, format!("is written to {name}"));
    }

    /// Stops the program if `value` has an origin. `fate` says what becomes of it.
    fn keep(&mut self, value: Value, fate: String) {
        let Some(&origin) = self.origins.get(&value) else { return };
        let is_fault = self.b.compare_with(Compare::NotEqual, origin, 0.0);
        self.b.when(is_fault, |b| {
            let fate = b.value(Op::Text(fate.into()), &[], Type::OBJECT);
            b.emit(Op::Host("keep_infinity".into()), &[origin, fate], &[]);
        });
    }
}
