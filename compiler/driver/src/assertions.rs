//! Makes a shader check its assertions on whatever device runs it.
//!
//! The device tests each condition. The first thread to find one false writes the values that its
//! message needs to a *report*, a buffer of I32 that becomes the shader's last parameter. The code
//! that makes the message becomes a host function, which the runtime calls after the dispatch.

use crate::closeness::is_within;
use dreamc_diagnostics::Origin;
use dreamc_ir::{
    Assertion, AssertionKind, AtomicOp, Axis, Binary, Builder, Builtin, Compare, Constant, Function, Inst,
    Item, Module, Op, Placement, Scalar, ShaderParam, ShaderParamKind, Shape, Substitution, Type, Unary,
    Value, any_inst, rewrite_function, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Visits each branch on `Op::Debugging`, and gives it the condition that `visit` returns, if any.
fn settle_branches(function: &mut Function, mut visit: impl FnMut(&[Inst]) -> Option<bool>) {
    let answers = [false, true].map(|answer| function.intern(Constant::bool(answer)));
    let mut tests = FxHashSet::default();
    function.body.walk_mut(&mut |inst| match inst.op {
        Op::Debugging => tests.extend(inst.results.iter().copied()),
        Op::If if tests.contains(&inst.args[0]) => {
            inst.args[0] =
                visit(&inst.regions[0].insts).map_or(inst.args[0], |answer| answers[usize::from(answer)]);
        }
        _ => {}
    });
}

/// Leaves out printing, but no assertion.
pub(crate) fn drop_printing(module: &Module, function: &mut Function) {
    settle_branches(function, |insts| {
        (!any_inst(insts, |inst| module.assertion(inst).is_some())).then_some(false)
    });
}

/// Makes ordinary code of the assertions and their arguments, which must wait until no derivative is left
/// to take. Once that is inlined, only failures stand under `Op::Debugging`. Returns whether it found any.
pub(crate) fn expose_conditions(module: &Module, function: &mut Function) -> bool {
    let mut found = false;
    settle_branches(function, |insts| {
        let has_condition = |inst: &Inst| module.assertion(inst) == Some(AssertionKind::Condition);
        any_inst(insts, has_condition).then(|| found = true).map(|()| true)
    });
    found
}

/// Turns each failure in `function`, the body of a shader, into the writing of a report.
pub(crate) fn report_failures(module: &mut Module, shader: usize, function: &mut Function) {
    let (mut tests, mut widened) = (FxHashSet::default(), FxHashMap::default());
    walk(&function.body.insts, &mut |inst| match inst.op {
        Op::Debugging => tests.extend(inst.results.iter().copied()),
        Op::Convert(Scalar::F64) => _ = widened.insert(inst.results[0], inst.args[0]),
        _ => {}
    });
    let is_failure = |inst: &Inst| inst.op == Op::If && tests.contains(&inst.args[0]);
    if !any_inst(&function.body.insts, is_failure) {
        return;
    }
    let element = module.intern_shape(Shape::Scalar(Scalar::I32));
    let report = function.new_value(Item::Buffer(element));
    function.body.params.push(report);
    function.suggest_name(report, Assertion::REPORT);
    let kind = ShaderParamKind::Buffer { element, readonly: false };
    let param = ShaderParam { name: Assertion::REPORT.into(), span: function.span, kind, layer: None };
    module.shaders[shader].params.push(param);

    let mut reporter = Reporter { module, shader, report, widened };
    rewrite_function(function, |b, inst| {
        is_failure(inst).then(|| {
            reporter.failure(b, &inst.regions[0].insts);
            inst.regions[1].yields.as_slice().into()
        })
    });
}

struct Reporter<'a> {
    module: &'a mut Module,
    shader: usize,
    report: Value,
    /// What each F64 was converted from. Those are used in its place, since a device may lack the type.
    widened: FxHashMap<Value, Value>,
}

impl Reporter<'_> {
    fn failure(&mut self, b: &mut Builder, insts: &[Inst]) {
        let on_host = read_on_device(b, insts);
        let fails =
            match on_host.iter().find(|inst| self.module.assertion(inst) == Some(AssertionKind::Closeness)) {
                Some(call) => {
                    let holds = is_within(
                        b,
                        [0, 1, 2].map(|k| *self.widened.get(&call.args[k]).unwrap_or(&call.args[k])),
                    );
                    b.unary(Unary::Not, holds)
                }
                None => b.bool(true),
            };
        let inputs = inputs(b, &on_host);
        let source = |input: &Value| match b.ty(*input).as_vector() {
            Some(_) => b.store_lanes(*input),
            None => *self.widened.get(input).unwrap_or(input),
        };
        let sources: Vec<_> = inputs.iter().map(source).collect();
        let words: Option<u32> = sources.iter().map(|&source| words(b.ty(source))).sum();
        let can_report = words.is_some_and(|words| words <= Assertion::WORDS - Assertion::FIRST_VALUE)
            && !any_inst(&on_host, |inst| b.placement(inst) == Placement::ShaderOnly);
        let message = can_report.then(|| message(b, &on_host, &inputs, &sources));
        let message = message.map(|function| self.module.functions.alloc(function));
        let shader = self.module.shaders[self.shader].function;
        let number = b.i32(self.module.assertions.len() as i32);
        self.module.assertions.push(Assertion { shader, span: b.span, message });

        b.when(fails, |b| {
            let (zero, one) = (b.i32(0), b.i32(1));
            let claim = Op::Atomic { op: AtomicOp::Exchange, leaf: 0, in_range: false };
            let previous = b.value(claim, &[self.report, zero, zero, one], Type::I32);
            let is_first = b.compare(Compare::Equal, previous, zero);
            b.when(is_first, |b| {
                let thread = [Axis::X, Axis::Y, Axis::Z].map(|axis| b.builtin(Builtin::GlobalId(axis)));
                let values = sources.iter().copied().filter(|_| can_report);
                self.write(b, [number].into_iter().chain(thread).chain(values));
            });
        });
    }

    /// Writes `values`, each a scalar or a place, after the report's first word.
    fn write(&self, b: &mut Builder, values: impl Iterator<Item = Value>) {
        let (zero, mut start) = (b.i32(0), 1);
        for value in values {
            let ty = b.ty(value);
            b.for_each_cell(cells(ty), |b, cell| {
                let scalar = if ty.as_place().is_some() { b.load(value, cell) } else { value };
                for (position, word) in
                    positions(b, ty, start, cell).into_iter().zip(b.split_into_words(scalar))
                {
                    b.emit(
                        Op::BufferStore { leaf: 0, in_range: false },
                        &[self.report, position, zero, word],
                        &[],
                    );
                }
            });
            start += words(ty).expect("only numbers are reported");
        }
    }
}

/// Appends those of `insts` that fetch or compute a number from the shader's own values. Returns the others.
fn read_on_device(b: &mut Builder, insts: &[Inst]) -> Vec<Inst> {
    let (mut on_host, mut host_values) = (Vec::new(), FxHashSet::default());
    for inst in insts {
        let reads = matches!(
            inst.op,
            Op::BufferLoad { .. } | Op::BufferLength | Op::Builtin(_) | Op::Index { .. } | Op::Load
        );
        let is_plain = inst.op.is_arithmetic()
            && matches!(
                b.ty(inst.results[0]).as_scalar(),
                Some(Scalar::Bool | Scalar::I32 | Scalar::U32 | Scalar::F32)
            );
        if (reads || is_plain) && !inst.args.iter().any(|arg| host_values.contains(arg)) {
            b.push(inst.clone());
        } else {
            host_values.extend(inst.results.iter().copied());
            on_host.push(inst.clone());
        }
    }
    on_host
}

/// The values that `insts` use and do not define, other than constants.
fn inputs(function: &Function, insts: &[Inst]) -> Vec<Value> {
    let (mut known, mut inputs) = (FxHashSet::default(), Vec::new());
    for inst in insts {
        inst.for_each_definition(&mut |value| _ = known.insert(value));
        inst.for_each_use(&mut |value| {
            inputs.extend((function.constant(value).is_none() && known.insert(value)).then_some(value));
        });
    }
    inputs
}

/// A host function that reads `sources` from the report, converts them to `inputs`, and runs `insts`.
fn message(shader: &Builder, insts: &[Inst], inputs: &[Value], sources: &[Value]) -> Function {
    let mut b = Builder::new(Function::new("an assertion", shader.span, Origin::User));
    let (mut map, mut start) = (Substitution::default(), Assertion::FIRST_VALUE);
    for (&input, &source) in inputs.iter().zip(sources) {
        let ty = shader.ty(source);
        let Item::Scalar(scalar) = ty.item() else { unreachable!("only numbers are reported") };
        let place = b.local(scalar, cells(ty));
        b.for_each_cell(cells(ty), |b, cell| {
            let positions = positions(b, ty, start, cell).into_iter();
            let words: Vec<_> =
                positions.map(|at| b.value(Op::Host("reported_word".into()), &[at], Type::I32)).collect();
            let value = b.join_words(scalar, &words);
            b.store(place, cell, value);
        });
        let value = match shader.ty(input) {
            Type::Item(Item::Scalar(wanted)) => {
                let value = b.get(place);
                b.convert(value, wanted)
            }
            Type::Item(_) => b.load_lanes(place),
            Type::Place(_) => place,
        };
        map.insert(input, value);
        start += words(ty).expect("only numbers are reported");
    }
    for inst in insts {
        let copy = b.copy_inst(Some(shader), &mut map, inst);
        b.push(copy);
    }
    b.finish(Vec::new())
}

fn cells(ty: Type) -> u32 {
    ty.as_place().map_or(1, |place| place.len)
}

/// The room that a value takes in a report, if it can be in one.
fn words(ty: Type) -> Option<u32> {
    matches!(ty.item(), Item::Scalar(_)).then(|| cells(ty) * ty.item().bytes().div_ceil(4))
}

/// Where the words of one cell are, for a value that begins at `start`.
fn positions(b: &mut Builder, ty: Type, start: u32, cell: Value) -> Vec<Value> {
    let width = ty.item().bytes().div_ceil(4);
    let offset = b.binary_with(Binary::Multiply, cell, width.into());
    (start..start + width).map(|first| b.binary_with(Binary::Add, offset, first.into())).collect()
}
