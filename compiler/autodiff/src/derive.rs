//! Replaces each request for a derivative by a call to a derived function.

use crate::opaque::has_custom_derivative;
use crate::report::Report;
use crate::{backward, codes, forward, kinks, prepare};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    Builder, Differentiability, Differentiation, Function, FunctionId, Inst, Mode, Module, Op, Role, Type,
    any_inst, used_values, walk,
};
use dreamc_passes::{
    Settings, hoist_workgroup_arrays, inline_calls, optimize_with, resolve_buffer_arrays,
    resolve_buffer_choices,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Far more than fits any device; it stops a function that differentiates itself.
const MAX_ORDER: usize = 16;

/// A derivative, specialised to what its caller gives and uses.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub differentiation: Differentiation,
    /// The type of each operand after the function's own, and whether it may be other than zero.
    pub shadows: Vec<(Type, bool)>,
    /// Whether the caller uses each result after the function's own.
    pub wanted: Vec<bool>,
    /// How many times the derivative will be differentiated in turn.
    pub outer_orders: usize,
}

impl Request {
    /// A nested derivative's memory is multiplied.
    pub fn is_nested(&self) -> bool {
        self.outer_orders > 0
    }

    /// For each of the function's own parameters, the type of its derivative.
    pub fn shadow_types(&self, function: &Function) -> impl Iterator<Item = Type> {
        let mut shadows = self.shadows.iter().map(|&(ty, _)| ty);
        let is_forward = self.differentiation.mode == Mode::Forward;
        function.param_types().zip(&self.differentiation.roles).map(move |(ty, &role)| {
            let has_shadow = role != Role::Constant && (is_forward || !ty.is_float());
            has_shadow.then(|| shadows.next()).flatten().unwrap_or(ty)
        })
    }
}

#[derive(Default)]
pub struct Differentiator {
    derived: FxHashMap<Request, FunctionId>,
    /// For a function with a custom derivative, the same function without it.
    plain_twins: FxHashMap<FunctionId, FunctionId>,
    /// The functions that `kinks` made, whose lengths are taken care of.
    one_sided: FxHashSet<FunctionId>,
    /// How many derivatives are being made, each for the one before.
    order: usize,
    /// One for each backward pass that was made.
    pub reports: Vec<Report>,
}

impl Differentiator {
    /// Replaces each `Differentiate` in `function` by a call, and gives whether there were any. A
    /// derived function may hold requests of its own.
    pub fn expand(&mut self, module: &mut Module, function: &mut Function) -> Result<bool, Diagnostic> {
        let mut used = used_values(&function.body.insts);
        used.extend(&function.body.yields);
        let mut body = std::mem::take(&mut function.body);
        let mut outcome = Ok(false);
        body.walk_mut(&mut |inst| {
            let (Op::Differentiate(differentiation), Ok(_)) = (&inst.op, &outcome) else { return };
            let target = &module.functions[differentiation.function].body;
            let nonzero = |arg| function.constant(arg).is_none_or(|known| known.bits != 0);
            let request = Request {
                differentiation: (**differentiation).clone(),
                shadows: inst.args[target.params.len()..]
                    .iter()
                    .map(|&arg| (function.ty(arg), nonzero(arg)))
                    .collect(),
                wanted: inst.results[target.yields.len()..]
                    .iter()
                    .map(|result| used.contains(result))
                    .collect(),
                outer_orders: self.order,
            };
            outcome = self.derived(module, request, inst).map(|derived| {
                inst.op = Op::Call(derived);
                true
            });
        });
        function.body = body;
        outcome
    }

    fn derived(
        &mut self,
        module: &mut Module,
        request: Request,
        site: &Inst,
    ) -> Result<FunctionId, Diagnostic> {
        if let Some(&known) = self.derived.get(&request) {
            return Ok(known);
        }
        let mut function = self.prepared(module, &request.differentiation, site, &[])?;
        let one_sided = self.watch_for_kinks(module, &mut function, &request, site)?;
        let settings = if request.is_nested() { Settings::HOST } else { Settings::DIFFERENTIABLE };
        match request.differentiation.mode {
            Mode::Forward => {
                let plain_twins = self.plain_twins(module, &function);
                forward::derive(module, &mut function, &request, plain_twins)?;
                optimize_with(module, &mut function, settings);
                function.name += ".forward";
            }
            Mode::Backward => {
                let mut report = backward::derive(module, &mut function, &request)?;
                // In every build: later passes could turn a slip here into a wrong number.
                dreamc_ir::verify_function(module, &function)?;
                optimize_with(module, &mut function, settings);
                report.measure(&function, site.span);
                self.reports.push(report);
                function.name += ".backward";
            }
        }
        if let Some(one_sided) = one_sided {
            kinks::hand_over(module, &mut function, &request, one_sided);
        }
        function.differentiability = Differentiability::Inferred;
        let derived = module.functions.alloc(function);
        self.derived.insert(request, derived);
        Ok(derived)
    }

    /// If a further derivative will pass through a length in `function`, gives its one-sided version.
    fn watch_for_kinks(
        &mut self,
        module: &mut Module,
        function: &mut Function,
        request: &Request,
        site: &Inst,
    ) -> Result<Option<FunctionId>, Diagnostic> {
        if !request.is_nested() || self.one_sided.contains(&request.differentiation.function) {
            return Ok(None);
        }
        kinks::check_recursion(module, function, &request.differentiation.roles)?;
        let lengths = kinks::lengths(module, function, &request.differentiation.roles);
        if lengths.is_empty() {
            return Ok(None);
        }
        let one_sided = self.one_sided(module, function, request, site)?;
        self.one_sided.insert(one_sided);
        kinks::watch_for_zeros(function, &lengths);
        optimize_with(module, function, Settings::DIFFERENTIABLE);
        Ok(Some(one_sided))
    }

    /// The function, with all inlined that can be but `kept`, and with no request left in it.
    pub(crate) fn prepared(
        &mut self,
        module: &mut Module,
        wanted: &Differentiation,
        site: &Inst,
        kept: &[FunctionId],
    ) -> Result<Function, Diagnostic> {
        let mut function = caller_of(module, wanted.function);
        for _ in self.order + 1..MAX_ORDER {
            let is_inlined =
                |callee| !has_custom_derivative(&module.functions[callee]) && !kept.contains(&callee);
            inline_calls(module, &mut function, is_inlined)?;
            hoist_workgroup_arrays(&mut function);
            optimize_with(module, &mut function, Settings::HOST);
            resolve_buffer_arrays(module, &mut function, Settings::HOST);
            self.order += 1;
            let has_grown = self.expand(module, &mut function);
            self.order -= 1;
            if !has_grown? {
                prepare::copy_written_params(&mut function, &wanted.roles);
                prepare::isolate_opaque_calls(module, &mut function);
                optimize_with(module, &mut function, Settings::DIFFERENTIABLE);
                if reads_buffers(module, &function) {
                    resolve_buffer_choices(module, &mut function, Settings::DIFFERENTIABLE);
                }
                return Ok(function);
            }
        }
        Err(Diagnostic::error(codes::ENDLESS_ORDER, format!("derivatives nest more than {MAX_ORDER} deep"))
            .label(site.span, format!("while differentiating `{}`", function.name))
            .note("a function cannot use its own derivative, and a recursive one has first derivatives only"))
    }

    /// They include one for each function with a custom derivative that `function` calls.
    pub(crate) fn plain_twins(
        &mut self,
        module: &mut Module,
        function: &Function,
    ) -> &FxHashMap<FunctionId, FunctionId> {
        walk(&function.body.insts, &mut |inst| {
            if let Op::Call(callee) = inst.op
                && has_custom_derivative(&module.functions[callee])
            {
                self.plain_twins.entry(callee).or_insert_with(|| {
                    let mut twin = module.functions[callee].clone();
                    twin.differentiability = Differentiability::Inferred;
                    module.functions.alloc(twin)
                });
            }
        });
        &self.plain_twins
    }
}

/// A copy of a function; or, so that its custom derivative applies, a function that only calls it.
fn caller_of(module: &Module, id: FunctionId) -> Function {
    let function = &module.functions[id];
    if !has_custom_derivative(function) {
        return function.clone();
    }
    let mut builder = Builder::new(function.emptied());
    let args: Vec<_> = function.param_types().map(|ty| builder.param(ty)).collect();
    let results = builder.emit(Op::Call(id), &args, &function.result_types().collect::<Vec<_>>());
    builder.finish(results.to_vec())
}

fn reads_buffers(module: &Module, function: &Function) -> bool {
    let callees = module.reachable(function.callees()).into_iter().map(|callee| &module.functions[callee]);
    callees.chain([function]).any(|function| {
        any_inst(&function.body.insts, |inst| {
            matches!(inst.op, Op::BufferLoad { .. } | Op::Layer(..) | Op::Tile(_))
        })
    })
}
