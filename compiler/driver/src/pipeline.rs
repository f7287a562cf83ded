//! From lowered IR to what the back ends take.

use crate::assertions;
use dreamc_autodiff::{Differentiator, Report, Reverse, Wanted, has_custom_derivative, reverse_shader};
use dreamc_diagnostics::{Diagnostic, Origin, has_errors};
use dreamc_ir::{
    Builder, Function, FunctionId, Inst, Module, Op, Stage, any_inst, count_insts, settle, verify_at,
};
use dreamc_passes::{Settings, inline_calls, optimize_with};
use dreamc_rules::Debugging;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// A host function with at most this many operations is inlined into its callers.
const SMALL_FUNCTION: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Shaders keep their printing, their assertions and every operation that may fault.
    pub checked: bool,
    /// No Dream program will dispatch the shaders, so nothing would hear of a false assertion in one.
    pub exported: bool,
    /// Shaders that cannot give the same bits on every run are errors.
    pub exact: bool,
    /// The compilation also keeps the module as lowering made it.
    pub keep_lowered: bool,
    /// Another language may call the public functions that take a device.
    pub routines: bool,
    /// Host code is checked, but will not be run, so it may be left half-way.
    pub shaders_only: bool,
    /// dreamc wrote the first file itself, so it counts as part of the library and may use its internals.
    pub is_generated: bool,
}

impl Options {
    pub fn for_shaders() -> Self {
        Self { shaders_only: true, ..Self::default() }
    }

    fn debugging(&self) -> Debugging {
        match self {
            Self { checked: true, .. } => Debugging::All,
            Self { exported: true, .. } => Debugging::Nothing,
            _ => Debugging::Assertions,
        }
    }
}

#[derive(Default)]
pub struct Outcome {
    pub diagnostics: Vec<Diagnostic>,
    /// One for each backward pass.
    pub reports: Vec<Report>,
}

/// Unless it reports an error, leaves each shader and each exported function as one function without calls, and the host code
/// that can be reached differentiated and optimised. Other functions are left half-way.
pub fn finish(module: &mut Module, options: &Options) -> Outcome {
    module.is_checked = options.checked;
    let mut diagnostics = check(module, options);
    let mut differentiator = Differentiator::default();
    if !has_errors(&diagnostics) {
        diagnostics.extend(transform(module, options, &mut differentiator).err());
    }
    if !has_errors(&diagnostics) {
        diagnostics
            .extend(module.shaders.iter().flat_map(|shader| dreamc_rules::check_shader(module, shader)));
        diagnostics.extend(module.exports.iter().flat_map(|it| dreamc_rules::check_export(module, it)));
    }
    let mut reports = differentiator.reports;
    if !has_errors(&diagnostics) {
        for (number, shader) in module.shaders.iter().enumerate() {
            if shader.is_differentiable && module.is_users(shader) {
                diagnostics.extend(try_reversing(module, number, &mut reports));
            }
        }
    }
    Outcome { diagnostics, reports }
}

/// A tape asks for a reverse only when it runs. This makes the largest now, to report what would fail then.
fn try_reversing(module: &Module, shader: usize, reports: &mut Vec<Report>) -> Vec<Diagnostic> {
    match reverse_shader(module, shader, &Wanted::everything(module, &module.shaders[shader])) {
        Ok(Reverse { module, report, .. }) => {
            reports.push(report);
            dreamc_rules::check_shader(&module, &module.shaders[0])
        }
        Err(error) => vec![error],
    }
}

/// In a debug build, verifies that each of `functions` has reached `stage`.
fn verify(module: &Module, functions: &[FunctionId], stage: Stage) -> Result<(), Diagnostic> {
    if cfg!(debug_assertions) {
        functions.iter().try_for_each(|&id| verify_at(module, &module.functions[id], stage))?;
    }
    Ok(())
}

fn structure(module: &mut Module) -> Result<(), Diagnostic> {
    let all: Vec<FunctionId> = module.functions.iter().map(|(id, _)| id).collect();
    verify(module, &all, Stage::Lowered)?;
    for function in module.functions.values_mut() {
        dreamc_passes::structurize(function);
        dreamc_passes::promote(function);
    }
    verify(module, &all, Stage::Structured)
}

fn check(module: &mut Module, options: &Options) -> Vec<Diagnostic> {
    if let Err(error) = structure(module) {
        return vec![error];
    }
    let mut diagnostics = dreamc_rules::check_module(module, options.debugging());
    diagnostics.extend(dreamc_autodiff::check(module));
    diagnostics
}

fn transform(
    module: &mut Module,
    options: &Options,
    differentiator: &mut Differentiator,
) -> Result<(), Diagnostic> {
    dreamc_autodiff::filter_by_arithmetic(module);
    module.functions.values_mut().for_each(dreamc_autodiff::seal);
    let exported = module.exports.iter().map(|export| &export.shader);
    let shaders: Vec<FunctionId> = module.shaders.iter().chain(exported).map(|it| it.function).collect();
    let host: Vec<FunctionId> = module.host_roots().collect();
    // Host code that takes no derivative needs no preparing, and no later step can find an error in it.
    let differentiates = |&id: &FunctionId| {
        any_inst(&module.functions[id].body.insts, |inst| matches!(inst.op, Op::Differentiate(_)))
    };
    let host_differentiates = module.reachable(host.iter().copied()).iter().any(differentiates);
    let prepared = host.iter().filter(|_| host_differentiates).chain(&shaders).copied();
    inline_small_functions(module, module.reachable(prepared), |_| {})?;

    if module.shaders.iter().any(|shader| shader.is_differentiable) {
        module.undifferentiated = Some(Arc::new(module.clone()));
    }

    let mut debugged = Vec::new();
    for (number, shader) in shaders.into_iter().enumerate() {
        // The library's shaders run as they always do, and so do exported functions.
        let is_users = module.shaders.get(number).is_some_and(|shader| module.is_users(shader));
        let debugging = if is_users { options.debugging() } else { Debugging::Nothing };
        let function = flattened_shader(module, shader, debugging, differentiator)?;
        module.functions[shader] = function;
        verify(module, &[shader], Stage::Differentiated)?;
        debugged.extend(module.references(shader));
    }
    debugged.extend(module.assertions.iter().filter_map(|assertion| assertion.message));

    if options.shaders_only && !host_differentiates && debugged.is_empty() {
        return Ok(());
    }

    // Everything else reads the functions as they were, so the host's are replaced last.
    let mut expanded = Vec::new();
    let mut pending: Vec<FunctionId> = host.iter().chain(&debugged).copied().collect();
    let mut seen: FxHashSet<FunctionId> = pending.iter().copied().collect();
    while let Some(id) = pending.pop() {
        let mut function = module.functions[id].clone();
        differentiator.expand(module, &mut function)?;
        pending.extend(function.callees().into_iter().filter(|&callee| seen.insert(callee)));
        expanded.push((id, function));
    }
    if options.shaders_only {
        return Ok(());
    }
    for (id, mut function) in expanded {
        dreamc_autodiff::lower_remnants(&mut function);
        dreamc_passes::scalarize(&mut function, 0);
        module.functions[id] = function;
    }
    let order = module.reachable(host.into_iter().chain(debugged));
    inline_small_functions(module, order.clone(), |function| {
        settle(function, Op::OnHost, true);
        settle(function, Op::Debugging, true);
    })?;
    for &id in &order {
        Builder::rewrite(&mut module.functions[id], |b, insts, mut yields| {
            *b.insts() = insts;
            dreamc_passes::propagate_copies(b, &mut yields);
            yields
        });
    }
    verify(module, &order, Stage::Differentiated)
}

/// Optimises each of `order`, after its callees, for the host.
fn inline_small_functions(
    module: &mut Module,
    order: Vec<FunctionId>,
    first: impl Fn(&mut Function),
) -> Result<(), Diagnostic> {
    let mut small = FxHashSet::default();
    for id in order {
        let mut function = module.functions[id].clone();
        first(&mut function);
        // Library code takes its caller's span when it is inlined, which the user's code must not.
        let origin = function.origin;
        let fits = |callee: FunctionId| origin == Origin::User || module.functions[callee].origin == origin;
        inline_calls(module, &mut function, |callee| small.contains(&callee) && fits(callee))?;
        optimize_with(module, &mut function, Settings::HOST);
        if count_insts(&function.body.insts) <= SMALL_FUNCTION
            && !has_custom_derivative(&function)
            && !loops_over_heap(&function)
        {
            small.insert(id);
        }
        module.functions[id] = function;
    }
    Ok(())
}

/// Such a function, like the one that joins strings, outweighs its call, and is slow to compile.
fn loops_over_heap(function: &Function) -> bool {
    let insts = &function.body.insts;
    any_inst(insts, Inst::is_loop) && any_inst(insts, |inst| matches!(inst.op, Op::Element { .. }))
}

fn flattened_shader(
    module: &mut Module,
    id: FunctionId,
    debugging: Debugging,
    differentiator: &mut Differentiator,
) -> Result<Function, Diagnostic> {
    let settings = Settings { keep_faults: debugging == Debugging::All, ..Settings::SHADER };
    let shader = module.shaders.iter().position(|shader| shader.function == id);
    let threads = shader.map_or(1, |shader| module.shaders[shader].workgroup_size.iter().product());
    let mut function = module.functions[id].clone();
    dreamc_passes::scalarize_parameters(&mut function);
    let asserts = debugging == Debugging::Assertions;
    // A derivative may hold calls and requests of its own.
    loop {
        inline_calls(module, &mut function, |_| true)?;
        dreamc_passes::clear_workgroup_arrays(module, &mut function, threads)?;
        dreamc_passes::hoist_workgroup_arrays(&mut function);
        settle(&mut function, Op::OnHost, false);
        match debugging {
            Debugging::Nothing => settle(&mut function, Op::Debugging, false),
            Debugging::Assertions => assertions::drop_printing(module, &mut function),
            Debugging::All => {}
        }
        optimize_with(module, &mut function, settings);
        dreamc_passes::resolve_buffer_arrays(module, &mut function, settings);
        let has_grown = differentiator.expand(module, &mut function)?
            || asserts && assertions::expose_conditions(module, &mut function);
        if !has_grown {
            break;
        }
    }
    if let Some(shader) = shader.filter(|_| asserts) {
        assertions::report_failures(module, shader, &mut function);
    }
    settle(&mut function, Op::Debugging, true);
    dreamc_autodiff::lower_remnants(&mut function);
    optimize_with(module, &mut function, settings);
    dreamc_passes::resolve_buffer_choices(module, &mut function, settings);
    if asserts {
        dreamc_rules::check_assertions(module, &function)?;
    }
    Ok(function)
}
