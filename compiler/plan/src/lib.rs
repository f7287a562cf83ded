//! Turns a shader into a dispatch plan for one kind of device. Internal to dreamc, with no stable API.
//!
//! Every step is from IR to IR, so all targets share it. [`plan`] lists them in order.

mod alignment;
mod clears;
mod coarsen;
pub mod codes;
mod contract;
mod cooperative;
mod dialect;
mod emit;
mod exact;
mod export;
mod images;
mod in_range;
mod indirect;
mod induction;
mod interface;
mod legalize;
mod overlay;
mod pass_builder;
mod plan;
mod predicate;
mod profile;
mod reshape;
mod shared_bindings;
mod sparse;
mod speculate;
mod spill;
mod staging;
mod steps;
mod sums;
mod tables;
mod unroll;
mod vector_accesses;
mod votes;
mod word_bindings;

pub use contract::{Access, BufferUse, Contract};
pub use cooperative::{CellOrder, Choice, Path};
pub use exact::unrepeatable;
pub use export::{Callable, ExportPlanner, Supply, is_packed_table};
pub use in_range::{Extents, Indexing};
pub use plan::{
    ArgumentBlock, ArgumentField, ArgumentSpace, Arrangement, Binding, ENTRY_POINT, GridRule, Image, Input,
    Pass, Plan, Sampler, Scratch,
};
pub use profile::{Feature, Features, Limits, Optimizer, Profile, with_emulated};

pub use coarsen::GridKind;
pub use steps::run_steps;
pub use sums::is_uncrowded;
pub use vector_accesses::{Joined, join_accesses};

use coarsen::Coarsening;
use cooperative::WRITTEN_LANES;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Function, Module, Shader};
use dreamc_passes::Settings;
use pass_builder::{Context, PassBuilder};
use sums::{Sites, Sums};

/// The most threads launched for a shader with sums: enough to fill a large GPU several times over,
/// and few enough that what each workgroup ends with is a small part of the work.
const MOST_SUMMING_THREADS: u64 = 1 << 20;
/// The same where that end is costly: many additions, or retry loops.
const MOST_FLUSHING_THREADS: u64 = 1 << 18;
const MOST_CPU_TASKS: u64 = 1024;
/// The scratch that one dispatch may take, unless a single workgroup needs more.
const MOST_SCRATCH_BYTES: u64 = 1 << 30;

/// What is known of a dispatch beyond its device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    /// Parameters of the shader's function that receive one buffer, as `(first, again)`.
    pub aliases: Vec<(usize, usize)>,
    /// Whether every run must give the same bits.
    pub exact: bool,
    pub grid: GridKind,
    /// The buffer parameters that need no bounds checks, as [`Indexing::in_range`] gives them.
    pub in_range: Vec<usize>,
    /// The buffer parameters that receive sums and are [`is_uncrowded`].
    pub uncrowded: Vec<usize>,
    /// Whether every read of a texture goes to its image, where the device can, so that its buffer is not bound.
    pub loads_images: bool,
}

/// The plan may need features and limits that `profile` lacks; the caller compares them.
pub fn plan(
    module: &Module,
    shader: &Shader,
    contract: &Contract,
    profile: &Profile,
    variant: &Variant,
) -> Result<Plan, Diagnostic> {
    if let Some(refusal) = variant.exact.then(|| unrepeatable(module, shader)).flatten() {
        return Err(refusal);
    }
    let mut context = Context::new(profile, contract, module.shapes_only(), variant.exact);
    let mut kernel = PassBuilder::new(&module.functions[shader.function], contract, variant);
    images::choose(module, &mut kernel, &context, variant, settings(profile));
    cooperative::split_vectors(&mut kernel.b, module, settings(profile), WRITTEN_LANES);
    if !profile.checked {
        dreamc_passes::propagate_copies(&mut kernel.b, &mut []);
        sparse::skip_zeros(&mut kernel.b);
    }
    let mut passes = match profile.is_cpu() {
        true => vec![for_cpu(module, &mut context, shader, kernel)?],
        false => for_gpu(&mut context, shader, kernel, variant.grid)?,
    };
    if let GridKind::Indirect { axes } = variant.grid {
        let load = |pass: Pass| match pass.inputs.iter().any(|input| matches!(input, Input::Groups(_))) {
            true => indirect::load_groups(&mut context, pass, shader.workgroup_size, axes),
            false => pass,
        };
        passes = passes.into_iter().map(load).collect();
    }
    let passes = shared_bindings::fit(&mut context, shader, passes);
    if cfg!(debug_assertions) {
        let stage = if profile.is_cpu() { dreamc_ir::Stage::Planned } else { dreamc_ir::Stage::Legalized };
        let shapes = if profile.is_cpu() { module } else { &context.shapes };
        passes.iter().try_for_each(|pass| dreamc_ir::verify_at(shapes, &pass.function, stage))?;
    }
    Ok(Plan { is_differentiable: shader.is_differentiable, ..context.into_plan(shader.name.clone(), passes) })
}

fn settings(profile: &Profile) -> Settings {
    Settings { keep_faults: profile.checked, ..Settings::SHADER }
}

fn for_cpu(
    module: &Module,
    context: &mut Context,
    shader: &Shader,
    mut kernel: PassBuilder,
) -> Result<Pass, Diagnostic> {
    let name = shader.name.clone();
    cooperative::lower_early(&mut kernel, context, shader);
    cooperative::split_vectors(&mut kernel.b, module, settings(context.profile), WRITTEN_LANES);
    let body = kernel.b.insts().clone();
    if context.profile.checked
        || coarsen::is_cooperative(&body)
        || Sites::find(&kernel, context, &body).is_empty()
    {
        let function = (kernel.b.finish(Vec::new()), kernel.inputs);
        return Ok(interface::pass(context, name, function, shader.workgroup_size, GridRule::UNCHANGED));
    }
    coarsen::pass_group_counts(&mut kernel);
    let body = std::mem::take(kernel.b.insts());
    let sites = Sites::find(&kernel, context, &body);
    let (sums, body) = Sums::begin(&mut kernel, context, sites, 1, body);
    coarsen::on_cpu(&mut kernel, shader.workgroup_size, &body);
    sums.end(&mut kernel.b);
    let grid = GridRule { most_in_all: MOST_CPU_TASKS, ..GridRule::UNCHANGED };
    Ok(interface::pass(context, name, optimized(module, kernel, Settings::SHADER)?, [1; 3], grid))
}

fn for_gpu(
    context: &mut Context,
    shader: &Shader,
    mut kernel: PassBuilder,
    grid: GridKind,
) -> Result<Vec<Pass>, Diagnostic> {
    let (profile, limits) = (context.profile, context.profile.limits);
    let claims = if context.exact {
        exact::elect_takers(&mut kernel, context, shader.workgroup_size)
    } else {
        Vec::new()
    };
    coarsen::pass_group_counts(&mut kernel);
    staging::common_loads(&mut kernel, context, shader.workgroup_size);
    unroll::short_loops(&mut kernel.b);
    context.reserved_workgroup_bytes += votes::workgroup_bytes(context, kernel.b.insts());
    let tiling = cooperative::lower_early(&mut kernel, context, shader);
    let mut settings = Settings::SHADER;
    let has_layers = cooperative::has_layers(&context.choices);
    if has_layers {
        // The lowering of layers chooses which of its loops to write out.
        settings.unrolled_size = 0;
    }
    if tiling.is_none() {
        let written_lanes = cooperative::written_lanes(&context.choices);
        cooperative::split_vectors(&mut kernel.b, &context.shapes, settings, written_lanes);
    }
    if profile.dialect().compares_non_finite && !has_layers {
        speculate::drop_guards(&mut kernel.b);
    }
    if shader.is_reverse && !context.exact {
        clears::follow_loads(&mut kernel.b, &context.shapes);
    }
    let body = std::mem::take(kernel.b.insts());
    let body = sums::address_by_words(&mut kernel, context, body);
    let sites = Sites::find(&kernel, context, &body);
    let has_sums = !sites.is_empty();
    let has_exact_arrays = context.exact && exact::has_workgroup_sums(&kernel, &body);

    let spilled: u64 = spill::choose(&kernel.b, &body).iter().map(|array| array.bytes()).sum();
    let fitting = limits.binding_bytes.checked_div(spilled).unwrap_or(u64::MAX);
    let most_threads = fitting.min(limits.workgroup_threads.into()) as u32;
    let mut coarsening = Coarsening::choose(&body, shader.workgroup_size, has_sums, most_threads);
    if let Some(tiling) = &tiling {
        coarsening.side_by_side = tiling.threads() / shader.workgroup_size.iter().product::<u32>();
    }
    let threads = coarsening.threads();
    if fitting < threads.into() {
        return Err(too_much_thread_memory(&kernel.b, shader, spilled, limits.binding_bytes));
    }

    let (sites, body) = sums::align(&mut kernel, context, sites, body);
    let (sums, body) = Sums::begin(&mut kernel, context, sites, threads, body);
    if has_sums {
        coarsening.unroll_if_short(&body);
    }
    let mut most_in_all = match has_sums {
        _ if has_exact_arrays => MOST_FLUSHING_THREADS / u64::from(threads),
        false => u64::MAX,
        true if sums.has_windows() || !profile.has(Feature::FloatAtomics) => {
            MOST_FLUSHING_THREADS / u64::from(threads)
        }
        true => MOST_SUMMING_THREADS / u64::from(threads),
    };
    // Sums and scratch need a bound on the threads that are launched.
    coarsening.has_grid_stride = coarsening.needs_grid_stride(&kernel.b, &body, grid)
        || has_sums
        || has_exact_arrays
        || spilled > 0
        || tiling.is_some();
    if let GridKind::Indirect { .. } = grid {
        coarsening.is_indirect = true;
        most_in_all = most_in_all.min(indirect::MOST_THREADS / u64::from(threads));
    }
    coarsen::on_gpu(&mut kernel, context, coarsening, body);
    sums.end(&mut kernel.b);
    let mut first_pass = None;
    if let Some(tiling) = &tiling {
        // Threads that are not really there will read along with the others.
        kernel.withdraw_proofs();
        first_pass = tiling.lower(&mut kernel, context);
        cooperative::split_vectors(&mut kernel.b, &context.shapes, settings, tiling.written_lanes());
        most_in_all = most_in_all.min(tiling.most_groups());
    }

    if has_layers {
        overlay::share_arrays(&mut kernel.b);
    }
    legalize::simdgroup_tiles(&mut kernel, context, threads);

    let exact_sums = if context.exact {
        exact::redirect_additions(&mut kernel, context, shader.is_reverse)
    } else {
        Vec::new()
    };
    votes::count_in_memory(&mut kernel, context);
    legalize::guard_accesses(&mut kernel, context);
    reshape::buffers_of_arrays(&mut kernel, context);
    spill::apply(&mut kernel, context, threads);
    tables::move_to_buffers(&mut kernel, context);
    legalize::arithmetic(&mut kernel.b, profile);
    predicate::flatten_tall_branches(&mut kernel.b);

    debug_assert!(
        coarsening.has_grid_stride || context.scratch.iter().all(|scratch| scratch.bytes_per_group == 0)
    );
    let per_group: u64 = context.scratch.iter().map(|scratch| scratch.bytes_per_group).sum();
    if let Some(groups) = MOST_SCRATCH_BYTES.min(limits.binding_bytes).checked_div(per_group) {
        most_in_all = most_in_all.min(groups);
    }
    let grid = GridRule {
        merged_along_x: coarsening.merged(),
        most_per_axis: limits.groups_per_axis.min(1 << 20),
        most_in_all: most_in_all.max(1),
        wraps_x_into_z: !coarsening.has_grid_stride,
    };
    let (span, mut passes) = ((*kernel.b).span, Vec::new());
    if let Some(kernel) = first_pass {
        let function = optimized(&context.shapes, kernel, Settings::SHADER)?;
        passes.push(interface::pass(
            context,
            format!("{}.arrange", shader.name),
            function,
            [threads, 1, 1],
            grid,
        ));
    }
    let rehearsal = (!claims.is_empty()).then(|| (".claim", exact::rehearsal(&mut kernel, &exact_sums)));
    for (suffix, mut kernel) in rehearsal.into_iter().chain([("", kernel)]) {
        let [groups, ..] = kernel.groups();
        let mut function =
            optimized(&context.shapes, kernel, Settings { launched_threads: Some(threads), ..settings })?;
        if has_layers && profile.optimizer != Optimizer::Faithful {
            legalize::hide_counts(&mut function.0, groups);
        }
        legalize::against_drivers(&mut function.0, profile);
        passes.push(interface::pass(
            context,
            format!("{}{suffix}", shader.name),
            function,
            [threads, 1, 1],
            grid,
        ));
    }
    for claims in claims {
        let name = format!("{}.release{}", shader.name, passes.len());
        passes.push(exact::releasing_pass(context, name, span, claims));
    }
    for sums in exact_sums {
        passes.push(exact::rounding_pass(
            context,
            format!("{}.round{}", shader.name, passes.len()),
            span,
            sums,
        ));
    }
    Ok(passes)
}

fn optimized(
    module: &Module,
    kernel: PassBuilder,
    settings: Settings,
) -> Result<(Function, Vec<Input>), Diagnostic> {
    let mut function = kernel.b.finish(Vec::new());
    if cfg!(debug_assertions) {
        dreamc_ir::verify_function(module, &function)?;
    }
    dreamc_passes::optimize_with(module, &mut function, settings);
    Ok((function, kernel.inputs))
}

fn too_much_thread_memory(function: &Function, shader: &Shader, bytes: u64, limit: u64) -> Diagnostic {
    let threads: u32 = shader.workgroup_size.iter().product();
    Diagnostic::error(
        codes::TOO_MUCH_THREAD_MEMORY,
        format!("the arrays of `{}` do not fit the device", shader.name),
    )
    .label(function.span, format!("each of its {threads} threads holds {bytes} bytes"))
    .note(format!("one workgroup may hold {limit} bytes of arrays and derivative checkpoints"))
    .help("use a smaller workgroup, or smaller arrays")
}
