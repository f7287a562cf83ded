//! Single steps of a plan by name, for file tests.

use crate::coarsen::{self, Coarsening};
use crate::cooperative::{self, as_function};
use crate::emit::Emit;
use crate::pass_builder::{Context, PassBuilder};
use crate::sums::{self, Sites, Sums};
use crate::{
    Contract, Profile, Variant, clears, exact, legalize, overlay, predicate, reshape, sparse, speculate,
    spill, staging, unroll, votes,
};
use dreamc_ir::{Function, Module, Shader, SubgroupOp};

/// Gives the shader's function after `steps`, and a module with its shapes; or else a name that no step has.
/// A launched workgroup is one of the program's, unless the step is the one that chooses.
pub fn run_steps<'a>(
    module: &Module,
    shader: &Shader,
    contract: &Contract,
    profile: &Profile,
    variant: &Variant,
    steps: &[&'a str],
) -> Result<(Module, Function), &'a str> {
    let mut context = Context::new(profile, contract, module.shapes_only(), variant.exact);
    let mut kernel = PassBuilder::new(&module.functions[shader.function], contract, variant);
    for &step in steps {
        run_step(step, &mut kernel, &mut context, shader.workgroup_size, variant).ok_or(step)?;
    }
    Ok((context.shapes, kernel.b.finish(Vec::new())))
}

fn run_step(
    step: &str,
    kernel: &mut PassBuilder,
    context: &mut Context,
    size: [u32; 3],
    variant: &Variant,
) -> Option<()> {
    let threads = size.iter().product();
    match step {
        "skip_zeros" => sparse::skip_zeros(&mut kernel.b),
        "drop_guards" => speculate::drop_guards(&mut kernel.b),
        "stage_common_loads" => staging::common_loads(kernel, context, size),
        "unroll_short_loops" => unroll::short_loops(&mut kernel.b),
        "pass_group_counts" => coarsen::pass_group_counts(kernel),
        "clears_follow_loads" => clears::follow_loads(&mut kernel.b, &context.shapes),
        "address_by_words" => {
            let body = std::mem::take(kernel.b.insts());
            *kernel.b.insts() = sums::address_by_words(kernel, context, body);
        }
        "gather_sums" => {
            let body = std::mem::take(kernel.b.insts());
            let sites = Sites::find(kernel, context, &body);
            let (sites, body) = sums::align(kernel, context, sites, body);
            let (sums, body) = Sums::begin(kernel, context, sites, threads, body);
            kernel.b.insts().extend(body);
            sums.end(&mut kernel.b);
        }
        "coarsen_on_gpu" => {
            let body = std::mem::take(kernel.b.insts());
            let mut coarsening =
                Coarsening::choose(&body, size, false, context.profile.limits.workgroup_threads);
            coarsening.has_grid_stride = coarsening.needs_grid_stride(&kernel.b, &body, variant.grid);
            coarsen::on_gpu(kernel, context, coarsening, body);
        }
        "coarsen_on_cpu" => {
            let body = std::mem::take(kernel.b.insts());
            coarsen::on_cpu(kernel, size, &body);
        }
        "simdgroup_tiles" => legalize::simdgroup_tiles(kernel, context, threads),
        "redirect_additions" => _ = exact::redirect_additions(kernel, context, false),
        "converge" => {
            cooperative::converge(&mut kernel.b, [threads, 1, 1], cooperative::is_layer, &|b, x| {
                b.subgroup(SubgroupOp::Any, x)
            })
        }
        "share_arrays" => overlay::share_arrays(&mut kernel.b),
        "hide_counts" => {
            let [groups, ..] = kernel.groups();
            as_function(&mut kernel.b, |function| legalize::hide_counts(function, groups));
        }
        "count_votes" => votes::count_in_memory(kernel, context),
        "guard_accesses" => legalize::guard_accesses(kernel, context),
        "reshape_buffers" => reshape::buffers_of_arrays(kernel, context),
        "spill" => spill::apply(kernel, context, threads),
        "legalize_arithmetic" => legalize::arithmetic(&mut kernel.b, context.profile),
        "flatten_tall_branches" => predicate::flatten_tall_branches(&mut kernel.b),
        "against_drivers" => {
            as_function(&mut kernel.b, |function| legalize::against_drivers(function, context.profile))
        }
        _ => return None,
    }
    Some(())
}
