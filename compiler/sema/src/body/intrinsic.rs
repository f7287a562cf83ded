//! The library's `extern` functions, which are built where they are called.

use crate::checker::{Checker, counted, error};
use crate::items::{Instance, text_argument};
use crate::tree::{Expr, ExprKind, Intrinsic};
use crate::types::{Kind, Type};
use crate::{codes, limits};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{
    AtomicOp, Axis, Barrier, Binary, Builtin, Compare, LaneOp, Op, Scalar, SubgroupOp, TextureOp, Unary,
};

/// Those that are one operation for each leaf.
fn primitive_named(name: &str) -> Option<Op> {
    Some(match name {
        "fma" => Op::Fma,
        "select" => Op::Select,
        "subgroup_add" => Op::Subgroup(SubgroupOp::Add),
        "subgroup_min" => Op::Subgroup(SubgroupOp::Min),
        "subgroup_max" => Op::Subgroup(SubgroupOp::Max),
        "subgroup_prefix_add" => Op::Subgroup(SubgroupOp::PrefixAdd),
        "subgroup_all" => Op::Subgroup(SubgroupOp::All),
        "subgroup_any" => Op::Subgroup(SubgroupOp::Any),
        "subgroup_first" => Op::Subgroup(SubgroupOp::BroadcastFirst),
        _ => return Unary::from_name(name).map(Op::Unary).or(Binary::from_name(name).map(Op::Binary)),
    })
}

fn intrinsic_named(name: &str) -> Option<Intrinsic> {
    let axes = |builtin: fn(Axis) -> Builtin| Intrinsic::Builtins(Axis::ALL.map(builtin).into());
    let single = |builtin| Intrinsic::Builtins(vec![builtin]);
    Some(match name {
        "same" => Intrinsic::Same,
        "new_array" | "new_string" => Intrinsic::NewArray,
        "set_code_unit" => Intrinsic::SetCodeUnit,
        "as_tangent" => Intrinsic::AsTangent,
        "norm" => Intrinsic::Whole(Op::Norm),
        "sum_lanes" => Intrinsic::Whole(Op::Lanes(LaneOp::Sum)),
        "on_host" => Intrinsic::Whole(Op::OnHost),
        "filters_textures" => Intrinsic::Whole(Op::Texture(TextureOp::Filters)),
        "image_load" => Intrinsic::Whole(Op::Texture(TextureOp::Load)),
        "image_sample_clamped" => Intrinsic::Whole(Op::Texture(TextureOp::Sample { wraps: false })),
        "image_sample_wrapped" => Intrinsic::Whole(Op::Texture(TextureOp::Sample { wraps: true })),
        "global_id" => axes(Builtin::GlobalId),
        "local_id" => axes(Builtin::LocalId),
        "workgroup_id" => axes(Builtin::WorkgroupId),
        "workgroup_count" => axes(Builtin::WorkgroupCount),
        "local_index" => single(Builtin::LocalIndex),
        "subgroup_size" => single(Builtin::SubgroupSize),
        "subgroup_invocation_id" => single(Builtin::SubgroupInvocationId),
        "subgroup_id" => single(Builtin::SubgroupId),
        "workgroup_barrier" => Intrinsic::Whole(Op::Barrier(Barrier::Workgroup)),
        "storage_barrier" => Intrinsic::Whole(Op::Barrier(Barrier::Storage)),
        "workgroup_votes" => Intrinsic::Whole(Op::Barrier(Barrier::Vote)),
        "subgroup_ballot" => Intrinsic::Whole(Op::Subgroup(SubgroupOp::Ballot)),
        "subgroup_shuffle" => Intrinsic::Shuffle,
        "atomic_add" => Intrinsic::Atomic(AtomicOp::Add),
        "atomic_sub" => Intrinsic::Atomic(AtomicOp::Subtract),
        "atomic_min" => Intrinsic::Atomic(AtomicOp::Min),
        "atomic_max" => Intrinsic::Atomic(AtomicOp::Max),
        "atomic_and" => Intrinsic::Atomic(AtomicOp::And),
        "atomic_or" => Intrinsic::Atomic(AtomicOp::Or),
        "atomic_xor" => Intrinsic::Atomic(AtomicOp::Xor),
        "atomic_exchange" => Intrinsic::Atomic(AtomicOp::Exchange),
        "atomic_compare_exchange" => Intrinsic::Atomic(AtomicOp::CompareExchange),
        _ => Intrinsic::Select(Compare::from_name(name.strip_prefix("select_")?)?),
    })
}

impl Checker<'_> {
    pub(super) fn build_extern(&mut self, instance: &Instance, mut arguments: Vec<Expr>, span: Span) -> Expr {
        let (attributes, result) =
            (self.declared.function(instance.callable).attributes, instance.signature.result);
        let build = |intrinsic, arguments| Expr::new(ExprKind::Intrinsic(intrinsic, arguments), result, span);
        if let Some(name) = text_argument(attributes, "host") {
            self.caches.host_functions.insert(name);
            return build(Intrinsic::Host(name.into()), arguments);
        }
        let name = text_argument(attributes, "intrinsic").unwrap_or_default();
        match name {
            "zero" => Expr::zero(result, span),
            "shape_id" => build(Intrinsic::ShapeId(instance.arguments[0]), arguments),
            "new_workgroup_array" => {
                match self.workgroup_array_length(&arguments[0], instance.arguments[0]) {
                    Some(len) => build(Intrinsic::Whole(Op::WorkgroupArray { len }), Vec::new()),
                    None => Expr::zero(result, span),
                }
            }
            "bit_cast" => self.bit_cast(arguments.remove(0), result, span),
            "display" => {
                let value = arguments.remove(0);
                let is_numbered = self.types().kind(value.ty) == Some(Kind::Enum)
                    && self.members(self.head(value.ty), "to_string").is_empty();
                let value = if is_numbered { self.coerce(value, Type::INT) } else { value };
                self.text_of(value)
            }
            _ if name.starts_with("tile_") || name == "layer_apply" => {
                self.cooperative_intrinsic(name, arguments, result, span)
            }
            _ => match (primitive_named(name), intrinsic_named(name)) {
                (Some(op), _) => self.primitive(op, arguments, result, span),
                (None, Some(intrinsic)) => build(intrinsic, arguments),
                (None, None) => {
                    self.fail(Diagnostic::internal(span, format!("there is no intrinsic `{name}`")))
                }
            },
        }
    }

    fn bit_cast(&mut self, value: Expr, to: Type, span: Span) -> Expr {
        let from = value.ty;
        let Some(size) = self.bytes_to_cast(from, span) else { return Expr::error(span) };
        let Some(wanted) = self.bytes_to_cast(to, span) else { return Expr::error(span) };
        if size != wanted {
            let (from, to) = (self.name_of(from), self.name_of(to));
            let label = format!("`{from}` has {}, and `{to}` has {wanted}", counted(size as usize, "byte"));
            let diagnostic =
                error(codes::BAD_BIT_CAST, "`bit_cast` needs two types of the same size", span, label)
                    .note("the size is that of the numbers, without the padding between them");
            return self.fail(diagnostic.help("to convert a number, write a cast: `(T)value`"));
        }
        match self.types().scalar(from).and(self.types().scalar(to)) {
            Some(scalar) => self.primitive(Op::Bitcast(scalar), vec![value], to, span),
            None => Expr::new(ExprKind::Intrinsic(Intrinsic::BitCast(from), vec![value]), to, span),
        }
    }

    fn bytes_to_cast(&mut self, ty: Type, span: Span) -> Option<u32> {
        let layout = self.layout(ty);
        let cells = |leaf: &dreamc_ir::Type| leaf.scalarized().as_place().map_or(1, |place| place.len);
        let is_union = |this: &mut Self, part| this.types().kind(part) == Some(Kind::Union);
        let label = match () {
            () if !layout.is_plain || self.reaches(ty, Self::inline_parts, is_union) => {
                "it takes numbers, and vectors, structs, tuples and fixed arrays of them".into()
            }
            () if layout.leaves.iter().any(|leaf| leaf.item() == Scalar::Bool.into()) => {
                "a `bool` has no fixed size or bits".into()
            }
            () if layout.leaves.iter().map(cells).sum::<u32>() > limits::CAST_CELLS => {
                format!("it takes at most {} numbers at once", limits::CAST_CELLS)
            }
            // A type without leaves has been reported.
            () => {
                return layout
                    .leaves
                    .iter()
                    .map(|leaf| cells(leaf) * leaf.scalarized().item().bytes())
                    .reduce(|a, b| a + b);
            }
        };
        let message = format!("`bit_cast` cannot take `{}`", self.name_of(ty));
        self.refuse(error(codes::BAD_BIT_CAST, message, span, label))
    }

    fn workgroup_array_length(&mut self, length: &Expr, element: Type) -> Option<u32> {
        let value = self.constant_int(length)?;
        if value <= 0 {
            return self.refuse(error(
                codes::NOT_CONSTANT,
                "a workgroup array needs at least one element",
                length.span,
                format!("this is {value}"),
            ));
        }
        let stride = if self.errors == 0 { self.types().shape(element).packing().stride() } else { 1 };
        let bytes = stride * value as u64;
        if bytes > limits::WORKGROUP_ARRAY_BYTES {
            let message =
                format!("a workgroup array may hold at most {} bytes", limits::WORKGROUP_ARRAY_BYTES);
            let diagnostic = error(codes::TOO_LARGE, message, length.span, format!("this needs {bytes}"));
            return self.refuse(diagnostic.help(
                "most devices have 16 to 48 KiB of workgroup memory; keep larger data in a `GpuBuffer`",
            ));
        }
        Some(value as u32)
    }
}
