//! Replaces calls by the bodies of their callees.

use crate::codes;
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use dreamc_ir::{Builder, Function, FunctionId, Inst, Module, Op, Placement, Substitution, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most operations that one function may hold once its calls are inlined.
const MAX_INLINED_SIZE: usize = 1_000_000;

/// Inlines each call to a `wanted` function, and each such call that this exposes. Recursive calls
/// stay, as do those that only print or assert and use nothing of a shader's. Library code takes the span of the user's call.
pub fn inline_calls(
    module: &Module,
    function: &mut Function,
    wanted: impl Fn(FunctionId) -> bool,
) -> Result<(), Diagnostic> {
    let mut survey = Survey {
        module,
        wanted: &wanted,
        sizes: FxHashMap::default(),
        recursive: FxHashSet::default(),
        on_device: FxHashSet::default(),
    };
    let size = survey.size(&function.body.insts);
    if survey.sizes.is_empty() {
        return Ok(());
    }
    if size > MAX_INLINED_SIZE {
        let message = format!("`{}` is too large once its helpers are inlined", function.name);
        return Err(Diagnostic::error(codes::TOO_LARGE_AFTER_INLINING, message)
            .label(function.span, format!("this grows past the limit of {MAX_INLINED_SIZE} operations"))
            .note("shaders and derivatives hold one copy of a helper for each call that reaches it")
            .help("call a helper once, in a loop, in place of calling it several times"));
    }
    let inlined = survey.sizes.into_keys().filter(|callee| !survey.recursive.contains(callee)).collect();
    let source = std::mem::replace(function, function.emptied());
    let mut inliner =
        Inliner { module, inlined, on_device: survey.on_device, builder: Builder::new(source.emptied()) };
    let mut map = Substitution::default();
    let params =
        source.body.params.iter().map(|&param| inliner.builder.redefine(Some(&source), &mut map, param));
    let params: Vec<Value> = params.collect();
    let results = inliner.body(&source, &params, None, true);
    *function = inliner.builder.finish(results);
    function.body.params = params;
    Ok(())
}

/// Finds the size after inlining without inlining.
struct Survey<'a, F> {
    module: &'a Module,
    wanted: &'a F,
    /// `None` while the function is being measured.
    sizes: FxHashMap<FunctionId, Option<usize>>,
    /// A function in each cycle of calls.
    recursive: FxHashSet<FunctionId>,
    /// The functions that take a buffer or do what only shaders may, or call one that does.
    on_device: FxHashSet<FunctionId>,
}

impl<F: Fn(FunctionId) -> bool> Survey<'_, F> {
    fn size(&mut self, insts: &[Inst]) -> usize {
        let mut total = 0usize;
        walk(insts, &mut |inst| {
            let inlined = match inst.op {
                Op::Call(callee) if (self.wanted)(callee) => self.callee_size(callee),
                _ => 0,
            };
            total = total.saturating_add(inlined).saturating_add(1);
        });
        total
    }

    fn callee_size(&mut self, callee: FunctionId) -> usize {
        match self.sizes.get(&callee) {
            Some(&Some(size)) => size,
            Some(None) => {
                self.recursive.insert(callee);
                0
            }
            None => {
                self.sizes.insert(callee, None);
                let function = &self.module.functions[callee];
                let size = self.size(&function.body.insts);
                let mut on_device = function.param_types().any(|ty| ty.as_buffer().is_some());
                walk(&function.body.insts, &mut |inst| {
                    on_device |= function.placement(inst) == Placement::ShaderOnly
                        || matches!(inst.op, Op::Call(inner) if self.on_device.contains(&inner));
                });
                self.on_device.extend(on_device.then_some(callee));
                let size = if self.recursive.contains(&callee) { 0 } else { size };
                self.sizes.insert(callee, Some(size));
                size
            }
        }
    }
}

struct Inliner<'a> {
    module: &'a Module,
    inlined: FxHashSet<FunctionId>,
    on_device: FxHashSet<FunctionId>,
    builder: Builder,
}

/// One function whose body is being copied.
struct Frame<'a> {
    source: &'a Function,
    map: Substitution,
    /// Stands for every span of the source.
    call_span: Option<Span>,
    debugging: FxHashSet<Value>,
}

impl Inliner<'_> {
    fn body(
        &mut self,
        source: &Function,
        args: &[Value],
        call_span: Option<Span>,
        inlining: bool,
    ) -> Vec<Value> {
        let map = source.body.params.iter().copied().zip(args.iter().copied()).collect();
        let mut frame = Frame { source, map, call_span, debugging: FxHashSet::default() };
        self.insts(&mut frame, &source.body.insts, inlining);
        self.mapped(&frame, &source.body.yields)
    }

    fn mapped(&mut self, frame: &Frame, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.builder.mapped(Some(frame.source), &frame.map, value)).collect()
    }

    fn redefined(&mut self, frame: &mut Frame, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.builder.redefine(Some(frame.source), &mut frame.map, value)).collect()
    }

    fn insts(&mut self, frame: &mut Frame, insts: &[Inst], inlining: bool) {
        for inst in insts {
            let span = frame.call_span.unwrap_or(inst.span);
            let span = if inst.span.is_derivative { span.derivative() } else { span };
            let args = self.mapped(frame, &inst.args);
            if let Op::Call(callee) = inst.op
                && (inlining || self.on_device.contains(&callee))
                && self.inlined.contains(&callee)
            {
                let callee = &self.module.functions[callee];
                let results =
                    self.body(callee, &args, (callee.origin == Origin::Library).then_some(span), inlining);
                for (&old, new) in inst.results.iter().zip(results) {
                    if let Some(name) = frame.source.value_name(old) {
                        self.builder.suggest_name(new, name.clone());
                    }
                    frame.map.insert(old, new);
                }
                continue;
            }
            if inst.op == Op::Debugging {
                frame.debugging.insert(inst.results[0]);
            }
            let debugs = inst.op == Op::If && frame.debugging.contains(&inst.args[0]);
            let regions = inst.regions.iter().enumerate().map(|(position, region)| {
                let params = self.redefined(frame, &region.params);
                self.builder.open();
                self.insts(frame, &region.insts, inlining && !(debugs && position == 0));
                let yields = self.mapped(frame, &region.yields);
                self.builder.close(params, yields)
            });
            let regions = regions.collect();
            let results = self.redefined(frame, &inst.results).into();
            self.builder.push(Inst { op: inst.op.clone(), args: args.into(), results, regions, span });
        }
    }
}
