//! Chooses how each layer of a shader runs, and lowers it.
//!
//! Those that run on tiles wait until the shader has been coarsened, since all of a launched workgroup works
//! on them together. The others become arithmetic at once, and later steps treat their loads and sums like any.

use super::gradients::{Gradients, MOST_TRAINING_THREADS};
use super::rows::{self, Staged};
use super::team::{Team, any_in_warp};
use super::warps::{Layout, Warps};
use super::{Choice, Path, converge, hardware_vectors, has_half_weights};
use crate::emit::{Emit, any_inst, one, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Builder, Function, Inst, LayerOp, Op, Scalar, Shader, Value, walk};

/// Enough subgroups to share a gradient's tiles, and few enough rows to fit on chip. The best comes first.
const THREADS_FOR_ROWS: [u32; 2] = [128, 64];
/// More would push a thread's activations out of the cache.
const MOST_KEPT: u32 = 64;
/// Left for the sums of the rest of the shader.
const SPARE_BYTES: u64 = 1024;

/// How the layers that run on tiles get there.
pub(crate) struct Tiling(Kind);

enum Kind {
    Warps(Layout),
    /// With the width that gradients are staged at, if there are any.
    Rows(Team, Option<u32>),
}

impl Tiling {
    /// `None` if there are no `layers`, or if they cannot run on tiles in this shader.
    fn choose(
        context: &Context,
        function: &Function,
        shader: &Shader,
        body: &[Inst],
        layers: &[&Inst],
    ) -> Option<Self> {
        let profile = context.profile;
        let taken = context.reserved_workgroup_bytes + context.workgroup_bytes(function, body) + SPARE_BYTES;
        let room = profile.limits.workgroup_bytes.checked_sub(taken).filter(|_| !layers.is_empty())?;
        if profile.cell_order.is_some() {
            return Layout::choose(profile, function, shader, body, layers, room)
                .map(|layout| Self(Kind::Warps(layout)));
        }
        let trains = layers.iter().any(|inst| matches!(inst.op, Op::Layer(LayerOp::Accumulate, _)));
        let teams =
            THREADS_FOR_ROWS.into_iter().filter_map(|threads| Team::near(profile, shader, body, threads));
        let mut all =
            teams.flat_map(|team| rows::WIDTHS.map(|width| Self(Kind::Rows(team, trains.then_some(width)))));
        all.find(|tiling| tiling.bytes() <= room)
    }

    fn team(&self) -> Team {
        match &self.0 {
            Kind::Warps(layout) => layout.team,
            Kind::Rows(team, _) => *team,
        }
    }

    /// Of a launched workgroup.
    pub fn threads(&self) -> u32 {
        self.team().threads
    }

    /// On warps, only short vectors, such as a network's input, belong to one thread. They stay in its registers.
    pub fn written_lanes(&self) -> u32 {
        if self.team().on_warps { 64 } else { super::WRITTEN_LANES }
    }

    fn bytes(&self) -> u64 {
        self.team().bytes()
            + match &self.0 {
                Kind::Warps(layout) => layout.bytes(),
                &Kind::Rows(team, width) => rows::bytes(team, width),
            }
    }

    /// The most floats of one layer's gradients that a thread keeps until its workgroup ends.
    fn most_kept(&self, context: &Context) -> u32 {
        match &self.0 {
            // An exact addition to memory costs far more than keeping any number of them.
            _ if context.exact => u32::MAX,
            Kind::Warps(layout) => layout.most_kept(),
            Kind::Rows(..) => MOST_KEPT,
        }
    }

    /// The most workgroups to launch.
    pub fn most_groups(&self) -> u64 {
        let threads = match &self.0 {
            Kind::Warps(layout) => layout.most_threads(),
            Kind::Rows(_, width) => width.map_or(u64::MAX, |_| MOST_TRAINING_THREADS),
        };
        threads / u64::from(self.threads())
    }

    /// Lowers the layers of a shader that has been coarsened. Gives the pass that must run before it, if there is one.
    pub fn lower(&self, kernel: &mut PassBuilder, context: &mut Context) -> Option<PassBuilder> {
        let body = std::mem::take(kernel.b.insts());
        let (member, mut gradients) =
            (self.team().join(kernel, context), Gradients::new(self.most_kept(context)));
        let start = |b: &mut Builder, in_step: bool| {
            b.barrier();
            b.insts().extend(body);
            let any = |b: &mut Builder, condition: Value| {
                if in_step { member.any(b, condition) } else { any_in_warp(b, condition) }
            };
            converge::converge(b, [member.team.threads, 1, 1], converge::is_layer, &any);
        };
        let before = match &self.0 {
            Kind::Warps(layout) => {
                let (warps, arranging) = Warps::declare(kernel, context, member, layout);
                start(&mut kernel.b, layout.works_in_step());
                warps.lower(&mut kernel.b, &mut gradients);
                context.profile.cell_order.into_iter().for_each(|order| order.apply(&mut kernel.b));
                arranging
            }
            &Kind::Rows(_, width) => {
                let staged = Staged::declare(kernel, context, member, width);
                start(&mut kernel.b, true);
                rewrite_all(&mut kernel.b, |b, inst| {
                    let Op::Layer(op, shape) = inst.op else { return None };
                    Some(staged.lower(b, &mut gradients, op, shape, inst))
                });
                None
            }
        };
        gradients.finish(kernel);
        before
    }
}

/// What holds for all of a shader's layers.
#[derive(Clone, Copy)]
struct Kinds {
    takes_vectors: bool,
    /// Whether their weights are F16s, so that F32 vectors without a bias are derivatives.
    are_halves: bool,
}

/// Lowers all layers but those that will run on tiles.
pub(super) fn lower_early(
    kernel: &mut PassBuilder,
    context: &mut Context,
    shader: &Shader,
) -> Option<Tiling> {
    let body = kernel.b.insts().clone();
    let is_packed = |inst: &Inst| matches!(inst.op, Op::Layer(_, shape) if shape.packed);
    let kind = Kinds {
        takes_vectors: hardware_vectors::suit(context.profile, &body),
        are_halves: any_inst(&body, is_packed)
            && !any_inst(&body, |inst| is_packed(inst) && !has_half_weights(context, &kernel.b, inst)),
    };
    let (mut on_tiles, mut has_vectors) = (Vec::new(), false);
    walk(&body, &mut |inst| match preferred_path(context, &kernel.b, inst, kind) {
        Some(Path::Matrices) => on_tiles.push(inst),
        path => has_vectors |= path == Some(Path::Vectors),
    });
    let tiling = Tiling::choose(context, &kernel.b, shader, &body, &on_tiles);
    let mut held = has_vectors.then(|| hardware_vectors::Held::new(kernel, context));
    rewrite_all(&mut kernel.b, |b, inst| {
        let Op::Layer(op, shape) = inst.op else { return one(held.as_mut()?.lanewise(b, inst)?) };
        let path = match preferred_path(context, b, inst, kind)? {
            Path::Matrices if tiling.is_none() => Path::Ordinary,
            path => path,
        };
        context.choices.push(Choice { op: inst.op.clone(), span: inst.span, path });
        match path {
            Path::Vectors => one(held.as_mut()?.product(b, context, op, shape, inst)),
            Path::Matrices => None,
            Path::Ordinary => Some(dreamc_passes::expand_layer(b, &context.shapes, op, shape, inst)),
        }
    });
    context.reserved_workgroup_bytes += tiling.as_ref().map_or(0, Tiling::bytes);
    tiling
}

/// For a layer operation, the fastest path that the device has for its types.
fn preferred_path(context: &Context, function: &Function, inst: &Inst, kind: Kinds) -> Option<Path> {
    let Op::Layer(op, _) = inst.op else { return None };
    let is_half = |operand: usize| function.ty(inst.args[operand]).lane() == Some(Scalar::F16);
    // F32s are scaled into F16's range, which suits derivatives, but not a sum that has a bias.
    let is_linear = function.constant(inst.args[1]).is_some();
    let fits_tiles = match op {
        LayerOp::Accumulate => is_half(3) || is_linear && kind.are_halves,
        _ => has_half_weights(context, function, inst) && (is_half(2) || is_linear),
    };
    Some(if kind.takes_vectors && hardware_vectors::takes(context, function, inst) {
        Path::Vectors
    } else if context.profile.tile_side.is_some() && fits_tiles {
        Path::Matrices
    } else {
        Path::Ordinary
    })
}
