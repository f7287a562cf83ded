//! Loops that only sum products of tiles from two buffers, as a matrix product's does.
//!
//! On Hopper the whole loop is one operation. The factors are copied to workgroup memory some rounds ahead, past the
//! registers, and the tensor cores read both from there while the next copies are made.

use super::warp::SIDE;
use crate::emit::{Emit, is_arithmetic};
use crate::induction::{Induction, STILL, Slope};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Builder, Inst, Op, Scalar, Shape, Stream, TileOp, Value, Values, WarpOp, walk};
use dreamc_passes::Uniformity;
use rustc_hash::FxHashMap;

/// With fewer, no copy would be under way while a round is multiplied.
const LEAST_STAGES: u32 = 3;
const MOST_STAGES: u32 = 4;
/// Of the sums, which are in registers.
const MOST_TILES: u32 = 16;

#[derive(Default)]
pub(super) struct Streams {
    /// By the result of each loop.
    loops: FxHashMap<Value, Stream>,
    /// They take turns with it.
    array: Option<Value>,
    pub bytes: u64,
}

/// The two loads of a loop that has no other work.
fn loads(looping: &Inst) -> Option<[&Inst; 2]> {
    let body = looping.regions.first().filter(|_| looping.op == Op::Repeat)?;
    let others = Vec::from_iter(body.insts.iter().filter(|inst| !is_arithmetic(&inst.op)));
    let (&[first, second, product], &[_, sums]) = (&others[..], &body.params[..]) else { return None };
    let loaded = |k: usize| [first, second].into_iter().find(|load| load.results[..] == product.args[k..=k]);
    let is_sum = product.op == Op::Tile(TileOp::MultiplyAdd)
        && product.args[2] == sums
        && body.yields[..] == product.results[..];
    is_sum.then(|| Some([loaded(0)?, loaded(1)?]))?
}

impl Streams {
    /// Adds the workgroup array that they need, of at most `spare_bytes`.
    pub fn find(kernel: &mut PassBuilder, context: &mut Context, size: [u32; 3], spare_bytes: u64) -> Self {
        let (mut streams, threads) = (Self::default(), size.iter().product());
        super::as_function(&mut kernel.b, |function| {
            let uniformity = Uniformity::of(function, size);
            let readonly = context.readonly_buffers(function);
            let stream = |looping: &Inst| {
                let (loads, induction) = (loads(looping)?, Induction::of(function, &looping.regions[0]));
                let orders = loads.map(|load| {
                    let (Op::Tile(TileOp::Load(order)), &[buffer, offset, stride]) =
                        (&load.op, &load.args[..])
                    else {
                        return None;
                    };
                    let is_steady =
                        induction.slope(offset) != Slope::None && induction.slope(stride) == STILL;
                    let is_source = readonly.contains(&buffer)
                        && *context.element(function, buffer) == Shape::Scalar(Scalar::F16);
                    (is_steady && is_source && induction.clamped.is_empty()).then_some(*order)
                });
                let (left, sums) =
                    (function.ty(loads[0].results[0]).as_tile()?, function.ty(looping.results[0]).as_tile()?);
                let [rows, columns, terms] = [sums.rows, sums.columns, left.columns].map(u32::from);
                let stream = |stages| {
                    Some(Stream { left: orders[0]?, right: orders[1]?, bands: rows / SIDE, terms, stages })
                };
                let fits = sums.scalar == Scalar::F32
                    && rows % SIDE == 0
                    && columns % Stream::TERMS == 0
                    && rows * columns <= MOST_TILES * SIDE * SIDE
                    && terms >= SIDE
                    && Stream::TERMS.is_multiple_of(terms)
                    && loads[1].args[1..].iter().all(|&it| uniformity.is_uniform(it));
                let streams = (LEAST_STAGES..=MOST_STAGES).rev().filter(|_| fits).filter_map(stream);
                streams.map(|it| (it, it.bytes(threads, columns))).find(|it| it.1 <= spare_bytes)
            };
            walk(&function.body.insts, &mut |inst| {
                if let Some((stream, bytes)) = stream(inst) {
                    streams.loops.insert(inst.results[0], stream);
                    streams.bytes = streams.bytes.max(bytes);
                }
            });
        });
        if streams.bytes > 0 {
            let (len, ty) = ((streams.bytes / 4) as u32, context.buffer_of(Scalar::U32));
            let array = kernel.prepend(|b| b.value(Op::WorkgroupArray { len }, &[], ty));
            kernel.b.suggest_name(array, "stages");
            kernel.trusted.insert(array);
            streams.array = Some(array);
        }
        streams
    }

    pub fn has(&self, looping: &Inst) -> bool {
        looping.results.first().is_some_and(|result| self.loops.contains_key(result))
    }

    /// Appends what stands for `looping`, whose sums start as the grid `sums`.
    pub fn emit(&self, b: &mut Builder, looping: &Inst, sums: &[Value]) -> Values {
        let induction = Induction::of(b, &looping.regions[0]);
        let (first, second) = (induction.at(b, 0), induction.at(b, 1));
        let mut args = Vec::from_iter(self.array.into_iter().chain([looping.args[0]]));
        for load in loads(looping).into_iter().flatten() {
            let (buffer, offset) = (load.args[0], load.args[1]);
            let (length, step) =
                (b.value(Op::BufferLength, &[buffer], Scalar::I32), b.sub(second(offset), first(offset)));
            args.extend([buffer, length, first(offset), first(load.args[2]), step]);
        }
        let op = Op::Warp(WarpOp::StreamedProduct(self.loops[&looping.results[0]]));
        b.emit(op, &[&args, sums].concat(), &b.types(sums))
    }
}
