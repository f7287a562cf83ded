//! Layers on NVIDIA's tensor cores, with the vectors of a warp held as [fragments](super::warp).
//!
//! A product gives fragments, arithmetic works on their cells as on any lanes, and the next product takes
//! fragments. So nothing moves between threads from one layer to the next.

mod array;
mod fragments;
mod memory;
mod operands;
mod outer;
mod prefetch;
mod product;
mod weights;

pub(super) use memory::Layout;

use super::gradients::Gradients;
use super::team::Member;
use crate::Optimizer;
use crate::emit::{any_inst, aside, substitute};
use crate::pass_builder::{Context, PassBuilder};
use array::Array;
use dreamc_ir::{Builder, Effects, Inst, LaneOp, LayerOp, Op, Region, Substitution, Value, Vector};
use fragments::Fragments;
use outer::{Begun, Factors};
use product::Product;
use weights::Weights;

/// What the shader sets up before it takes its first sample.
pub(super) struct Warps {
    member: Member,
    weights: Weights,
    factors: Factors,
    written_tiles: u32,
    /// A zero that no compiler knows of.
    unknown_zero: Value,
    /// Whether the next compiler moves each load down to where it is used, to save registers.
    sinks_loads: bool,
}

impl Warps {
    /// Nothing may use the memory before the next barrier. Also gives the pass that must run first, if there is one.
    pub fn declare(
        kernel: &mut PassBuilder,
        context: &mut Context,
        member: Member,
        layout: &Layout,
    ) -> (Self, Option<PassBuilder>) {
        let (weights, arranging) = Weights::declare(kernel, context, member, layout);
        let (factors, [groups, ..]) = (Factors::declare(kernel, context, member, layout), kernel.groups());
        let unknown_zero = crate::legalize::unknown_zero(&mut kernel.b, groups);
        let sinks_loads = context.profile.optimizer != Optimizer::Faithful;
        (
            Self { member, weights, factors, written_tiles: layout.written_tiles, unknown_zero, sinks_loads },
            arranging,
        )
    }

    fn is_looped(&self, vector: Vector) -> bool {
        vector.len.div_ceil(super::warp::SIDE) > self.written_tiles
    }

    /// Lowers every `Layer`. All threads must reach each of them together.
    pub fn lower(&self, b: &mut Builder, gradients: &mut Gradients) {
        let insts = std::mem::take(b.insts());
        let (fragments, map) = (Fragments::new(self), Substitution::default());
        let mut lowering = Lowering { warps: self, gradients, fragments, map, begun: None };
        lowering.insts(b, insts);
        lowering.finish_gradient(b);
    }
}

struct Lowering<'a> {
    warps: &'a Warps,
    gradients: &'a mut Gradients,
    fragments: Fragments<'a>,
    /// For the results of sums.
    map: Substitution,
    begun: Option<Begun>,
}

impl Lowering<'_> {
    fn finish_gradient(&mut self, b: &mut Builder) {
        if let Some(begun) = self.begun.take() {
            self.warps.factors.finish(b, &mut self.fragments, self.gradients, begun);
        }
    }

    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        for mut inst in insts {
            b.span = inst.span;
            substitute(&mut inst.args, &self.map);
            let takes_fragments = inst.args.iter().any(|&arg| self.fragments.is_only_distributed(arg));
            match inst.op {
                Op::Layer(LayerOp::Accumulate, shape) => {
                    let (factors, last) = (&self.warps.factors, self.begun.take());
                    self.begun =
                        Some(factors.begin(b, &mut self.fragments, self.gradients, last, (shape, &inst)));
                    if !self.warps.is_looped(b.vector_type(inst.args[3])) {
                        self.finish_gradient(b);
                    }
                }
                Op::Layer(op, shape) => {
                    let operand = self.fragments.operand(b, inst.args[2]);
                    let has_bias = b.constant(inst.args[1]).is_none();
                    let matrix = weights::Matrix { buffer: inst.args[0], op, shape };
                    self.fragments.define_product(b, inst.results[0], Product { matrix, has_bias, operand });
                }
                _ if any_inst(std::slice::from_ref(&inst), |inner| matches!(inner.op, Op::Layer(..))) => {
                    self.around_layers(b, inst)
                }
                _ if takes_fragments && b.is_lanewise(&inst) => self.fragments.define_lanewise(b, inst),
                Op::Lanes(LaneOp::Sum) if takes_fragments => {
                    self.map.insert(inst.results[0], self.fragments.sum(b, inst.args[0]));
                }
                _ => self.on_own_vectors(b, inst),
            }
        }
    }

    /// Anything else works on each thread's own vectors, and need not be reached by the whole warp.
    fn on_own_vectors(&mut self, b: &mut Builder, inst: Inst) {
        if !inst.regions.is_empty() || !Effects::FAULTS.contains(b.effects(&inst)) {
            self.finish_gradient(b);
        }
        let mut own = Substitution::default();
        inst.for_each_use(&mut |value| {
            let found = self.map.get(&value).copied().or_else(|| self.fragments.own(b, value));
            own.extend(found.map(|found| (value, found)));
        });
        if inst.op == Op::Lanes(LaneOp::Splat) {
            self.fragments.define_splat(inst.results[0], inst.args[0]);
        }
        dreamc_ir::rewrite(b, vec![inst], &mut own, &mut |_, _| None);
    }

    /// A branch or loop that all threads take together. It hands vectors on in arrays of fragments.
    fn around_layers(&mut self, b: &mut Builder, mut inst: Inst) {
        self.finish_gradient(b);
        self.fragments.finish_product(b);
        let kept: Vec<bool> = inst.results.iter().map(|&result| !b.holds_vectors(result)).collect();
        let positions: Vec<usize> = (0..kept.len()).filter(|&position| !kept[position]).collect();
        let arrays: Vec<Array> =
            positions.iter().map(|&position| Array::new(b, b.vector_type(inst.results[position]))).collect();
        for (&position, &array) in positions.iter().zip(&arrays) {
            if inst.is_loop() {
                let (initial, param, ..) = inst.carried_at(position);
                self.fragments.write(b, array, initial);
                self.fragments.define_stored(param, array);
            }
            self.fragments.define_stored(inst.results[position], array);
        }
        for region in &mut inst.regions {
            let outside = self.fragments.clone();
            (region.insts, ()) = aside(b, |b| self.region(b, region, &positions, kept.len(), &arrays));
            self.fragments = outside;
        }
        inst.retain_results(&kept);
        b.push(inst);
    }

    /// `positions` say which of the last `results` that it yields go to `arrays`.
    fn region(
        &mut self,
        b: &mut Builder,
        region: &mut Region,
        positions: &[usize],
        results: usize,
        arrays: &[Array],
    ) {
        self.insts(b, std::mem::take(&mut region.insts));
        substitute(&mut region.yields, &self.map);
        let yields = &region.yields[region.yields.len() - results..];
        // One of them may be computed from an array that another overwrites.
        let copy = |&position: &usize| {
            let copy = Array::new(b, b.vector_type(yields[position]));
            self.fragments.write(b, copy, yields[position]);
            copy
        };
        let copies: Vec<Array> = positions.iter().map(copy).collect();
        self.finish_gradient(b);
        for (copy, &array) in copies.into_iter().zip(arrays) {
            let copy = self.fragments.view(b, copy);
            self.fragments.write(b, array, copy);
        }
    }
}
