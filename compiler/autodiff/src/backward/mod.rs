//! Backward mode: the function runs forward, and then its linear part runs transposed.
//!
//! Outside loops, the reverse sweep simply uses the forward sweep's values. A loop is reversed one
//! step at a time, each step running forward again first; `loops` says how a step gets its state.

mod calls;
mod checkpoints;
mod exits;
mod gate;
mod log;
mod loops;
mod reach;
mod replay;
mod reuse;
mod schedule;
mod step;
mod sweep;
mod tape;
mod threads;

use crate::codes;
use crate::derive::Request;
use crate::linear::{clear, convert_like, copy_converting, derivative_type, widen, zero_derivative};
use crate::report::{Kept, Report};
use crate::shaders::Threads;
use crate::subject::Subject;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Builder, Function, Inst, Module, Region, Role, Type, Value, used_values};
use dreamc_passes::{Ranges, repair_scopes};
use sweep::{Adjoints, Sweep};

/// One parameter that may have a gradient.
struct Varied {
    param: Value,
    role: Role,
    /// The type of the shadow that the caller passes for a place or buffer.
    shadow: Option<Type>,
    wanted: bool,
}

pub(crate) fn derive(
    module: &mut Module,
    function: &mut Function,
    request: &Request,
) -> Result<Report, Diagnostic> {
    let (mut shadows, mut wanted) = (request.shadows.iter(), request.wanted.iter());
    let params = function.body.params.iter().zip(&request.differentiation.roles);
    let varied = params.filter(|(_, role)| **role != Role::Constant).map(|(&param, &role)| {
        let shadow = if function.ty(param).is_float() { None } else { shadows.next() };
        let wanted = shadow.map_or_else(|| wanted.next() == Some(&true), |shadow| shadow.1);
        Varied { param, role, shadow: shadow.map(|shadow| shadow.0), wanted }
    });
    let varied: Vec<Varied> = varied.collect();
    let floats = function.body.yields.iter().copied().filter(|&result| function.ty(result).is_float());
    let seeds: Vec<(Value, bool)> = floats.zip(shadows.map(|seed| seed.1)).collect();

    let with_role = |role| varied.iter().filter(move |it| it.role == role && it.wanted).map(|it| it.param);
    let seeded = || seeds.iter().filter(|seed| seed.1).map(|seed| seed.0);
    let outputs = || seeded().chain(with_role(Role::Output));
    let unrepeatable = log::unrepeatable_values(
        &Subject::new(module, function, with_role(Role::Input), outputs())?,
        function,
    );
    let log = (!unrepeatable.is_empty()).then(|| log::insert(module, function, &unrepeatable));
    let subject = Subject { log, ..Subject::new(module, function, with_role(Role::Input), outputs())? };
    sweep_function(subject, function, &varied, &seeds, request.is_nested())
}

/// Reverses a shader. Each of `shadowed` is a buffer parameter, with the type of a new one for its gradients.
pub(crate) fn derive_shader(
    module: &Module,
    function: &mut Function,
    threads: &Threads,
    shadowed: &[(Value, Type)],
) -> Result<Report, Diagnostic> {
    let buffers = || shadowed.iter().map(|&(param, _)| param);
    let written = buffers().filter(|&buffer| threads.is_written(buffer));
    let subject =
        Subject { threads: Some(threads), ..Subject::within(module, function, buffers(), written, true)? };
    let sums = threads.recalled.values().filter(|site| site.is_atomic && subject.is_active(site.value));
    if let Some(span) = sums.map(|site| site.span).min() {
        return Err(Diagnostic::error(
            codes::NO_DERIVATIVE,
            "the result of `GpuAtomic.add_float` is not differentiable",
        )
        .label(span, "this is whatever the threads before it left")
        .help(
            "read the sum after a barrier or in a later dispatch, or use `GpuDiff.detach(..)` of the result",
        ));
    }
    let is_lost = |&&param: &&Value| subject.is_active(param) && buffers().all(|buffer| buffer != param);
    if function.body.params.iter().any(|param| is_lost(&param)) {
        return Err(Diagnostic::internal(
            function.span,
            "a derivative passes through a buffer that has no gradients",
        ));
    }
    let varied = shadowed.iter().map(|&(param, ty)| Varied {
        param,
        role: Role::Input,
        shadow: Some(ty),
        wanted: true,
    });
    sweep_function(subject, function, &varied.collect::<Vec<_>>(), &[], false)
}

fn sweep_function(
    subject: Subject,
    function: &mut Function,
    varied: &[Varied],
    seeds: &[(Value, bool)],
    is_nested: bool,
) -> Result<Report, Diagnostic> {
    let always_used = reach::always_used(function, seeds.iter().filter(|seed| seed.1).map(|seed| seed.0));
    let ranges = Ranges::of(function);
    let budget = loops::Budget::shared(&subject, function, is_nested);

    let mut outcome = Ok((Vec::new(), Vec::new()));
    Builder::rewrite(function, |builder, insts, yields| {
        let mut sweep = Sweep::new(builder, subject, always_used, ranges, budget);
        outcome = both_sweeps(&mut sweep, insts, yields, varied, seeds).map(|(body, kept)| {
            let body = repair_scopes(sweep.builder, body);
            sweep.builder.insts().extend(body.insts);
            sweep.builder.body.yields = body.yields;
            (kept, std::mem::take(&mut sweep.reports))
        });
        std::mem::take(&mut builder.body.yields)
    });
    let (kept, loops) = outcome?;
    Ok(Report {
        function: function.name.clone(),
        site: function.span,
        kept,
        loops,
        array_bytes: 0,
        shader: None,
    })
}

fn both_sweeps(
    sweep: &mut Sweep,
    insts: Vec<Inst>,
    mut yields: Vec<Value>,
    varied: &[Varied],
    seeds: &[(Value, bool)],
) -> Result<(Region, Vec<Kept>), Diagnostic> {
    let originals = outside_loops(&insts);
    sweep.builder.open();
    let mut narrowed = Vec::new();
    for it in varied {
        let Some(ty) = it.shadow else { continue };
        let given = sweep.builder.param(ty);
        let shadow = match (ty.as_place(), it.role) {
            (None, _) => given,
            (Some(place), Role::Input) if place.item == derivative_type(sweep.builder, given) => {
                clear(sweep.builder, given);
                given
            }
            (Some(place), role) => {
                let item = derivative_type(sweep.builder, given);
                let own = sweep.builder.local(item, place.len);
                if role == Role::Output {
                    copy_converting(sweep.builder, own, given);
                } else {
                    clear(sweep.builder, own);
                    narrowed.push((given, own));
                }
                own
            }
        };
        sweep.set_shadow(it.param, shadow);
    }
    sweep.declare_workgroup_shadows();
    let mut adjoints = Adjoints::default();
    for &(result, nonzero) in seeds {
        let seed = sweep.builder.param(sweep.builder.ty(result));
        if nonzero {
            let seed = widen(sweep.builder, seed);
            sweep.accumulate(&mut adjoints, result, seed);
        }
    }

    let forward = sweep.reverse(insts, &mut adjoints)?;
    narrowed.into_iter().for_each(|(given, own)| copy_converting(sweep.builder, given, own));
    for it in varied.iter().filter(|it| it.shadow.is_none()) {
        let gradient =
            adjoints.swap_remove(&it.param).unwrap_or_else(|| zero_derivative(sweep.builder, it.param));
        yields.push(convert_like(sweep.builder, gradient, it.param));
    }
    let mut body = sweep.builder.close(Vec::new(), yields);

    let used = used_values(&body.insts);
    let kept = originals.into_iter().filter(|(value, _)| used.contains(value));
    let kept = kept.filter(|&(value, _)| sweep.builder.ty(value).lane().is_some());
    let kept = kept.map(|(value, span)| Kept::of(sweep.builder, value, span)).collect();
    body.insts.splice(0..0, forward);
    Ok((body, kept))
}

/// The values that `insts` define outside any loop, with their spans.
fn outside_loops(insts: &[Inst]) -> Vec<(Value, dreamc_diagnostics::Span)> {
    let mut found = Vec::new();
    walk_outside_loops(insts, &mut |inst| {
        found.extend(inst.results.iter().map(|&result| (result, inst.span)))
    });
    found
}

fn walk_outside_loops<'a>(insts: &'a [Inst], visit: &mut impl FnMut(&'a Inst)) {
    for inst in insts {
        visit(inst);
        for region in inst.regions.iter().filter(|_| !inst.is_loop()) {
            walk_outside_loops(&region.insts, visit);
        }
    }
}
