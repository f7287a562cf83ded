//! The plan for an exported function, which is one thread's share of someone else's shader.
//!
//! It has no workgroup, no scratch and no features to ask for. So layers are ordinary arithmetic, buffers are runs of
//! words, and F16s are F32s that have been rounded.

mod halves;
mod helpers;
mod supplies;

pub use supplies::Supply;

use crate::cooperative::{WRITTEN_LANES, as_function, split_vectors};
use crate::pass_builder::{Context, PassBuilder};
use crate::{Contract, Image, Input, Profile, Variant, codes, images, legalize, overlay, predicate, tables};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Export, Function, Module, Op, Scalar, Shape, walk};
use dreamc_passes::{Settings, optimize};
use helpers::Helpers;
use supplies::Supplies;

/// Drivers refuse a pipeline with much more than this in a thread's arrays.
const MOST_THREAD_BYTES: u64 = 12 << 10;

/// A driver may copy an array in the code for each thread, so a longer one joins the packed weights.
const MOST_TABLE_CELLS: usize = 1024;

/// Whether a constant array of `cells` numbers, of so many `bytes` each, joins the packed weights.
pub fn is_packed_table(cells: usize, bytes: u32) -> bool {
    cells > MOST_TABLE_CELLS && bytes <= 4
}

/// An exported function with only what all shading languages agree on, and calls of helpers.
pub struct Callable {
    /// Has one parameter for each of `inputs`. Each buffer among them is of U32s.
    pub function: Function,
    /// `Input::Tables` stands for the packed weights.
    pub inputs: Vec<Input>,
    pub images: Vec<Image>,
}

/// Plans the functions of one file, which share their helpers.
pub struct ExportPlanner<'a> {
    module: &'a Module,
    helpers: Helpers<'a>,
    /// The packed weights, and then the large tables so far.
    packed: Vec<u32>,
}

impl<'a> ExportPlanner<'a> {
    pub fn new(module: &'a Module, profile: &'a Profile, weights: Vec<u8>) -> Self {
        let mut shapes = module.shapes_only();
        shapes.intern_shape(Shape::Scalar(Scalar::U32));
        let packed = weights.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        Self { module, helpers: Helpers::new(shapes, profile), packed }
    }

    /// `supplies` has one for each of the export's inputs.
    pub fn plan(&mut self, export: &Export, supplies: &[Supply]) -> Result<Callable, Diagnostic> {
        let (module, profile, shader) = (self.module, self.helpers.profile, &export.shader);
        let supplies = Supplies::new(module, shader, supplies);
        let mut contract = Contract::of(module, shader)?;
        contract.textures.retain(|&parameter| supplies.is_callers(parameter));
        let mut context = Context::new(profile, &contract, self.helpers.module.shapes_only(), false);
        let variant = Variant { loads_images: true, ..Variant::default() };
        let mut kernel = PassBuilder::new(&module.functions[shader.function], &contract, &variant);

        supplies.fix_values(&mut kernel, if profile.loads_images() { &contract.textures } else { &[] });
        images::choose(module, &mut kernel, &context, &variant, Settings::SHADER);
        split_vectors(&mut kernel.b, module, Settings::SHADER, WRITTEN_LANES);
        supplies.expand_layers(&mut kernel.b);
        split_vectors(&mut kernel.b, module, Settings::SHADER, WRITTEN_LANES);
        dreamc_passes::propagate_copies(&mut kernel.b, &mut []);
        legalize::guard_accesses(&mut kernel, &context);
        supplies.fix_lengths(&mut kernel);
        as_function(&mut kernel.b, |function| optimize(module, function));
        supplies.lower_loads(&mut kernel, &mut context);
        as_function(&mut kernel.b, |function| optimize(&context.shapes, function));
        context.tables.insert(Scalar::U32, std::mem::take(&mut self.packed));
        tables::move_those(&mut kernel, &mut context, |table| {
            table.cells().first().is_some_and(|cell| is_packed_table(table.cells().len(), cell.item.bytes()))
        });
        self.packed = context.tables.remove(&Scalar::U32).unwrap_or_default();
        overlay::share_arrays(&mut kernel.b);
        predicate::flatten_tall_branches(&mut kernel.b);

        let mut function = kernel.b.finish(Vec::new());
        check_thread_memory(&function)?;
        let mut given = function.body.params.clone();
        given.drain(
            shader.first_leaf(module, export.inputs().len())..shader.first_leaf(module, shader.params.len()),
        );
        self.helpers.legalize(&mut function, &given);
        Ok(Callable { images: images::used_by(&function, &contract), function, inputs: kernel.inputs })
    }

    /// A module whose functions are the helpers, each after those that it calls; and all that is packed.
    pub fn finish(self) -> (Module, Vec<u8>) {
        (self.helpers.module, self.packed.into_iter().flat_map(u32::to_le_bytes).collect())
    }
}

fn check_thread_memory(function: &Function) -> Result<(), Diagnostic> {
    let mut bytes = 0;
    walk(&function.body.insts, &mut |inst| {
        if let Some(place) = (inst.op == Op::Local).then(|| function.ty(inst.results[0]).as_place()).flatten()
        {
            bytes += u64::from(place.len) * u64::from(place.item.bytes().max(4));
        }
    });
    if bytes <= MOST_THREAD_BYTES {
        return Ok(());
    }
    Err(Diagnostic::error(
        codes::TOO_MUCH_THREAD_MEMORY,
        format!("the arrays of `{}` are too large to export", function.name),
    )
    .label(function.span, format!("they take {bytes} bytes, and the limit is {MOST_THREAD_BYTES}"))
    .note("the checkpoints of a loop's derivative count too")
    .help("use smaller arrays, or take the derivative in forward mode"))
}
