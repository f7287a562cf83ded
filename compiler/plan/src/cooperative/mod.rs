//! Chooses, for one device, how layers and tiles run, and writes the code for it.

mod cell_order;
mod chunks;
mod converge;
mod gradients;
mod hardware_vectors;
mod layers;
mod pairs;
mod rows;
mod scaling;
mod streams;
mod team;
mod tile_cells;
mod tile_grid;
mod warp;
mod warpgroups;
mod warps;

use crate::emit::any_inst;
use crate::pass_builder::{Context, PassBuilder};
pub use cell_order::CellOrder;
pub(crate) use converge::{converge, is_layer};
use dreamc_diagnostics::Span;
use dreamc_ir::{Builder, Function, Inst, Module, Op, Scalar, Shader, Shape, TileOp, Value, walk};
use dreamc_passes::Settings;
use dreamc_passes::Uniformity;
pub(crate) use layers::Tiling;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// How a cooperative operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Path {
    /// The device's cooperative vectors.
    Vectors,
    /// The device's cooperative matrices.
    Matrices,
    Ordinary,
}

/// The path that one operation of a shader takes.
#[derive(Clone, Debug)]
pub struct Choice {
    pub op: Op,
    pub span: Span,
    pub path: Path,
}

pub(crate) fn has_layers(choices: &[Choice]) -> bool {
    choices.iter().any(|choice| matches!(choice.op, Op::Layer(..)))
}

/// A loop over no more lanes than this is written out, unless a plan has a reason for more.
pub(crate) const WRITTEN_LANES: u32 = 16;

/// For a shader with no layers on tiles. A hardware vector is in registers, which a loop cannot index.
pub(crate) fn written_lanes(choices: &[Choice]) -> u32 {
    let has_vectors = choices.iter().any(|choice| choice.path == Path::Vectors);
    if has_vectors { hardware_vectors::MOST_LANES } else { WRITTEN_LANES }
}

/// Takes the shader's vectors apart. While it has layers, which need them whole, it does so only for accesses to buffers.
pub(crate) fn split_vectors(b: &mut Builder, module: &Module, settings: Settings, written_lanes: u32) {
    as_function(b, |function| {
        if !dreamc_passes::has_vectors(function) {
            return;
        }
        match any_inst(&function.body.insts, |inst| matches!(inst.op, Op::Layer(..))) {
            true => dreamc_passes::split_accesses(function),
            false => dreamc_passes::scalarize(function, written_lanes),
        }
        dreamc_passes::optimize_with(module, function, settings);
    });
}

/// Lowers all but the layers that run on tiles.
pub(crate) fn lower_early(
    kernel: &mut PassBuilder,
    context: &mut Context,
    shader: &Shader,
) -> Option<Tiling> {
    let has_tiles = any_inst(kernel.b.insts(), |inst| matches!(inst.op, Op::Tile(_)));
    let interleavings = if has_tiles { lower_tiles(kernel, context, shader) } else { FxHashMap::default() };
    let tiling = layers::lower_early(kernel, context, shader);
    if context.profile.dialect().tiles_from_words {
        chunks::widen(kernel, context, interleavings, tiling.is_some());
    }
    tiling
}

/// Whether a `Layer` multiplies by F16s that were uploaded as one.
fn has_half_weights(context: &Context, function: &Function, inst: &Inst) -> bool {
    matches!(inst.op, Op::Layer(_, shape) if shape.packed)
        && function.body.params.contains(&inst.args[0])
        && *context.element(function, inst.args[0]) == Shape::Scalar(Scalar::F16)
}

/// Gives the workgroup arrays that must be interleaved.
fn lower_tiles(
    kernel: &mut PassBuilder,
    context: &mut Context,
    shader: &Shader,
) -> FxHashMap<Value, warpgroups::Interleaving> {
    let mut operations = Vec::new();
    // Where the operands are the same throughout a workgroup, it has one tile and not one a subgroup.
    let per_subgroup = as_function(&mut kernel.b, |function| {
        let uniformity = Uniformity::of(function, shader.workgroup_size);
        let mut differs = false;
        walk(&function.body.insts, &mut |inst| {
            if let Op::Tile(op) = inst.op {
                let mut scalars = inst.args.iter().filter(|&&arg| function.ty(arg).as_scalar().is_some());
                differs |= scalars.any(|&arg| !uniformity.is_uniform(arg));
                operations.extend(
                    matches!(op, TileOp::MultiplyAdd | TileOp::ScaledProduct).then_some((op, inst.span)),
                );
            }
        });
        differs
    });
    let mut shared = FxHashMap::default();
    let path = match tile_grid::Hardware::of(context, &mut kernel.b, shader) {
        Some(hardware) => {
            let threads: u32 = shader.workgroup_size.iter().product();
            let mut streams = streams::Streams::default();
            if warpgroups::are_usable(context.profile, threads) {
                streams =
                    streams::Streams::find(kernel, context, shader.workgroup_size, hardware.spare_bytes);
                shared = as_function(&mut kernel.b, |function| {
                    warpgroups::shared_operands(context, function, hardware.spare_bytes - streams.bytes)
                });
            }
            tile_grid::lower(kernel, context, hardware, per_subgroup, (&shared, &streams));
            Path::Matrices
        }
        None => {
            tile_cells::lower(&mut kernel.b, context, per_subgroup);
            Path::Ordinary
        }
    };
    context.choices.extend(operations.into_iter().map(|(op, span)| Choice { op: Op::Tile(op), span, path }));
    shared.into_values().map(|operand| (operand.array, operand.interleaving)).collect()
}

/// Shows the builder's function, with the instructions so far as its body, to `inspect`.
pub(crate) fn as_function<T>(b: &mut Builder, inspect: impl FnOnce(&mut Function) -> T) -> T {
    b.body.insts = std::mem::take(b.insts());
    let result = inspect(b);
    *b.insts() = std::mem::take(&mut b.body.insts);
    result
}
