//! Compares both modes of differentiation with central differences. Internal to dreamc, with no
//! stable API.
//!
//! A function and its derivatives run in an interpreter that holds every float as a `double`, so
//! rounding cannot pass for a fault. What the function detaches is held fixed while an input is
//! moved, which is what its derivative means.

mod callers;
mod compare;
mod evaluate;
mod interpreter;
mod memory;
mod points;
mod report;
mod shader;
mod subject;
mod textures;

pub use evaluate::{evaluate, evaluate_dispatch};
pub use report::{Report, Status};

use dreamc_diagnostics::Origin;
use dreamc_ir::{Differentiability, FunctionId, Module};
use interpreter::Machine;
use points::Sampler;
use subject::Subject;

/// How many seeded points may be tried for each one that is wanted, to find a function's domain.
const TRIES: usize = 12;
/// After this many operations, a function is checked at no more seeded points.
const EFFORT: u64 = 20_000_000;
/// The most operations in one run of the function. Seeded points get the shorter limit, unless none
/// of the first few ends within it.
const SHORT_RUN: u64 = 500_000;
const LONG_RUN: u64 = 100_000_000;
const FIRST_FEW: usize = 6;

#[derive(Clone, Debug)]
pub struct Options {
    /// Only the functions of this name.
    pub function: Option<String>,
    /// Points as the user writes them: `0.5,2` or `x=0.5,n=2`. With none, points are seeded.
    pub at: Vec<String>,
    pub points: usize,
    pub seed: u64,
}

/// Checks the user's `@differentiable` functions and shaders in a module that lowering has just made, and that
/// has no errors. An error here says what is wrong with `options`.
pub fn check(mut module: Module, options: &Options) -> Result<Vec<Report>, String> {
    for function in module.functions.values_mut() {
        dreamc_passes::structurize(function);
        dreamc_passes::promote(function);
        dreamc_autodiff::seal(function);
    }
    module.undifferentiated = Some(std::sync::Arc::new(module.clone()));
    let chosen = choose(&module, options.function.as_deref())?;
    chosen.into_iter().map(|function| check_function(&mut module, function, options)).collect()
}

fn choose(module: &Module, wanted: Option<&str>) -> Result<Vec<FunctionId>, String> {
    let mut marked: Vec<_> = module.functions.iter().collect();
    marked.retain(|(_, function)| {
        function.origin == Origin::User && matches!(function.differentiability, Differentiability::Marked(_))
    });
    marked.sort_by_key(|(_, function)| function.span);
    let is_wanted = |name: &str| {
        let plain = name.split('<').next().unwrap_or(name);
        wanted.is_none_or(|wanted| [name, plain, name.rsplit('.').next().unwrap_or(name)].contains(&wanted))
    };
    let chosen: Vec<_> = marked.iter().filter(|(_, it)| is_wanted(&it.name)).map(|&(id, _)| id).collect();
    let names: Vec<_> = marked.iter().map(|(_, function)| format!("`{}`", function.name)).collect();
    match wanted {
        _ if marked.is_empty() => {
            Err("there is no `@differentiable` function to check; a generic one counts once it is used"
                .to_owned())
        }
        Some(wanted) if chosen.is_empty() => Err(format!(
            "there is no `@differentiable` function `{wanted}` to check alone; there are {}",
            names.join(", ")
        )),
        _ => Ok(chosen),
    }
}

fn check_function(module: &mut Module, function: FunctionId, options: &Options) -> Result<Report, String> {
    let mut report = Report::new(module, function);
    let subject = match Subject::new(module, function) {
        Ok(subject) => subject,
        Err(reason) => {
            report.obstacle = Some(reason);
            return Ok(report);
        }
    };
    let mut machine = Machine::new(module, &subject.expanded);
    let mut sampler = Sampler::new(options.seed);
    for given in &options.at {
        let mut point = sampler.point(&subject);
        machine.limit = LONG_RUN;
        points::overwrite(&subject, &mut point, given)
            .map_err(|problem| format!("`--at {given}` {problem}"))?;
        if let Err(reason) = compare::at_point(&subject, &mut machine, &mut sampler, &point, &mut report) {
            report.refused_points.push(format!("{}: {reason}", subject.show_point(&point)));
            report.obstacle = Some(reason);
        }
    }
    let wanted = if options.at.is_empty() { options.points } else { 0 };
    for attempt in 0..wanted.saturating_mul(TRIES) {
        if report.points == wanted || machine.operations > EFFORT {
            break;
        }
        let point = sampler.point(&subject);
        machine.limit = if attempt >= FIRST_FEW && report.points == 0 { LONG_RUN } else { SHORT_RUN };
        if let Err(reason) = compare::at_point(&subject, &mut machine, &mut sampler, &point, &mut report) {
            if std::mem::take(&mut machine.has_raced) {
                report.race.get_or_insert_with(|| format!("{}: {reason}", subject.show_point(&point)));
            }
            report.obstacle = Some(reason);
        }
    }
    Ok(report)
}
