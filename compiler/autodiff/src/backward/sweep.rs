//! Transposes straight-line code and branches.

use super::loops::Budget;
use super::replay::{Area, note_writes};
use super::reuse::Recording;
use crate::activity::ValueSet;
use crate::codes;
use crate::layers::Layer;
use crate::linear::{clear, convert, derivative_type, zero_derivative};
use crate::opaque::Opaque;
use crate::report::LoopReport;
use crate::rules::{pull_back, varying_operands};
use crate::subject::{Subject, leaf_type};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{AtomicOp, Builder, Inst, Op, Place, Scalar, Shape, Substitution, TileOp, Value};
use dreamc_passes::Ranges;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashSet};

/// The derivative of the result along each value, as far as it is known. Whatever is missing is zero.
pub(super) type Adjoints = IndexMap<Value, Value, FxBuildHasher>;

pub(super) struct Sweep<'a> {
    pub builder: &'a mut Builder,
    pub subject: Subject<'a>,
    pub ranges: Ranges,
    pub budget: Budget,
    always_used: ValueSet,
    /// For a place or buffer, the one that holds its adjoints.
    shadows: Substitution,
    /// The places that hold adjoints, whose stores are the point of the reverse sweep.
    pub adjoint_places: ValueSet,
    /// What is written after the code at hand, up to the end of the function or of the loop's step.
    pub overwritten: FxHashSet<Area>,
    pub reports: Vec<LoopReport>,
    /// Of the loops that have been reversed within the step at hand.
    pub recordings: Vec<Recording>,
}

impl<'a> Sweep<'a> {
    pub(super) fn new(
        builder: &'a mut Builder,
        subject: Subject<'a>,
        always_used: ValueSet,
        ranges: Ranges,
        budget: Budget,
    ) -> Self {
        let (shadows, adjoint_places, overwritten, reports, recordings) = Default::default();
        Self {
            builder,
            subject,
            ranges,
            budget,
            always_used,
            shadows,
            adjoint_places,
            overwritten,
            reports,
            recordings,
        }
    }

    pub(super) fn set_shadow(&mut self, primal: Value, shadow: Value) {
        self.shadows.insert(primal, shadow);
        self.adjoint_places.insert(shadow);
    }

    /// The shadow of an active place or buffer. That of a local is declared when the sweep reaches it.
    pub(super) fn shadow(&mut self, primal: Value) -> Option<Value> {
        if !self.subject.is_active(primal) {
            return None;
        }
        if !self.shadows.contains_key(&primal) {
            let len =
                self.builder.ty(primal).as_place().filter(|_| self.subject.places.is_local(primal))?.len;
            let item = derivative_type(self.builder, primal);
            let shadow = self.builder.new_value(Place { item, len });
            self.set_shadow(primal, shadow);
        }
        Some(self.shadows[&primal])
    }

    pub(super) fn accumulate(&mut self, adjoints: &mut Adjoints, value: Value, change: Value) {
        if self.subject.is_active(value) {
            let change = convert(self.builder, change, derivative_type(self.builder, value));
            let sum = adjoints.get(&value).map_or(change, |&known| self.builder.add_floats(known, change));
            adjoints.insert(value, sum);
        }
    }

    pub(super) fn add_to_cell(&mut self, place: Value, cell: Value, change: Value) {
        let known = self.builder.load(place, cell);
        let sum = self.builder.add_floats(known, change);
        self.builder.store(place, cell, sum);
    }

    /// The instructions that `write` emits, taken aside.
    pub(super) fn aside(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Inst> {
        self.builder.open();
        write(self);
        self.builder.close(Vec::new(), Vec::new()).insts
    }

    /// Emits the reverse of `insts`, and gives the forward code that must run before it. The reverse
    /// uses the forward code's values wherever they are defined: `repair_scopes` makes that legal.
    pub(super) fn reverse(
        &mut self,
        insts: Vec<Inst>,
        adjoints: &mut Adjoints,
    ) -> Result<Vec<Inst>, Diagnostic> {
        let mut forward = Vec::new();
        for mut inst in insts.into_iter().rev() {
            self.builder.span = inst.span.derivative();
            if self.reverse_copy(&inst) {
                note_writes(&self.subject, self.builder, &inst, &mut self.overwritten);
                forward.push(inst);
                continue;
            }
            if inst.is_loop() {
                forward.extend(self.reverse_loop(inst, adjoints)?.into_iter().rev());
                continue;
            }
            if inst.op == Op::If {
                let prints =
                    self.subject.debugging.contains(&inst.args[0]) && !self.overwritten.contains(&Area::Heap);
                self.reverse_branch(&mut inst, adjoints)?;
                if prints {
                    self.overwritten.remove(&Area::Heap);
                }
            } else if let (Op::Local, Some(&shadow)) =
                (&inst.op, inst.results.first().and_then(|it| self.shadows.get(it)))
            {
                let declaration = self.aside(|sweep| {
                    sweep.builder.define(shadow, Op::Local, &[]);
                    clear(sweep.builder, shadow);
                });
                forward.extend(declaration.into_iter().rev());
            } else {
                self.check_summable(&inst, adjoints)?;
                self.reverse_inst(&inst, adjoints);
                note_writes(&self.subject, self.builder, &inst, &mut self.overwritten);
            }
            forward.push(inst);
        }
        forward.reverse();
        Ok(forward)
    }

    /// Refuses a load whose gradient would be summed in `float16`, which soon stops growing.
    fn check_summable(&mut self, inst: &Inst, adjoints: &Adjoints) -> Result<(), Diagnostic> {
        let Op::BufferLoad { leaf, .. } = inst.op else { return Ok(()) };
        let shadow = self.shadow(inst.args[0]).filter(|_| adjoints.contains_key(&inst.results[0]));
        let element = shadow.and_then(|shadow| self.builder.ty(shadow).as_buffer());
        match element.map(|element| self.subject.module.shape(element)) {
            Some(shape) if shape.leaves()[leaf as usize].scalar == Scalar::F16 => {
                let name = struct_around(shape, leaf as usize).unwrap_or("the struct");
                Err(Diagnostic::error(codes::HALF_GRADIENTS, format!("`{name}` cannot hold the gradient of a `float16`"))
                    .label(inst.span, "the gradient of this would be summed in `float16`, and lose most of its terms")
                    .help(format!(
                        "keep the gradients in a twin with `float` for each `float16`: declare one of `{name}`, and of any struct that holds it"
                    )))
            }
            _ => Ok(()),
        }
    }

    fn reverse_inst(&mut self, inst: &Inst, adjoints: &mut Adjoints) {
        if let Some(call) = Opaque::of(self.subject.module, inst) {
            return self.reverse_call(call, inst, adjoints);
        }
        if self.subject.threads.is_some_and(|threads| self.reverse_between_threads(threads, inst, adjoints)) {
            return;
        }
        if inst.op == Op::Store {
            if let Some(shadow) = self.shadow(inst.args[0]) {
                let adjoint = self.builder.load(shadow, inst.args[1]);
                let zero = zero_derivative(self.builder, shadow);
                self.builder.store(shadow, inst.args[1], zero);
                self.accumulate(adjoints, inst.args[2], adjoint);
            }
            return;
        }
        let Some(adjoint) = inst.results.first().and_then(|result| adjoints.swap_remove(result)) else {
            return;
        };
        match inst.op {
            Op::Load => {
                if let Some(shadow) = self.shadow(inst.args[0]) {
                    self.add_to_cell(shadow, inst.args[1], adjoint);
                }
            }
            Op::BufferLoad { leaf, .. } => {
                if let Some(shadow) = self.shadow(inst.args[0]) {
                    let stored = leaf_type(self.subject.module, self.builder, shadow, leaf);
                    let change = self.builder.convert(adjoint, stored);
                    let ([_, element, cell], ty) = ([0, 1, 2].map(|k| inst.args[k]), self.builder.ty(change));
                    if self.subject.threads.is_some_and(|threads| threads.is_owned(self.builder, inst)) {
                        let known = self.builder.value(inst.op.clone(), &[shadow, element, cell], ty);
                        let sum = self.builder.add_floats(known, change);
                        self.builder.emit(
                            Op::BufferStore { leaf, in_range: false },
                            &[shadow, element, cell, sum],
                            &[],
                        );
                    } else {
                        let add = Op::Atomic { op: AtomicOp::Add, leaf, in_range: false };
                        self.builder.value(add, &[shadow, element, cell, change], ty);
                    }
                }
            }
            Op::Layer(op, shape) => {
                let layer =
                    Layer { inst, op, shape, shadows: [0, 1].map(|buffer| self.shadow(inst.args[buffer])) };
                layer.accumulate(self.builder, adjoint);
                if self.subject.is_active(inst.args[2]) {
                    let change = layer.backward(self.builder, adjoint);
                    self.accumulate(adjoints, inst.args[2], change);
                }
            }
            Op::Tile(TileOp::Load(order)) => {
                if let Some(shadow) = self.shadow(inst.args[0]) {
                    self.builder.emit(
                        Op::Tile(TileOp::AddTo(order)),
                        &[shadow, inst.args[1], inst.args[2], adjoint],
                        &[],
                    );
                }
            }
            _ => {
                let may_be_unused = !self.always_used.contains(&inst.results[0]);
                for (position, operand) in varying_operands(self.builder, inst) {
                    if self.subject.is_active(operand) {
                        let change = pull_back(self.builder, inst, position, adjoint, may_be_unused);
                        let change = self.once_for_each_tile(inst, change);
                        self.accumulate(adjoints, operand, change);
                    }
                }
            }
        }
    }

    fn reverse_branch(&mut self, inst: &mut Inst, adjoints: &mut Adjoints) -> Result<(), Diagnostic> {
        let seeds: Vec<Option<Value>> =
            inst.results.iter().map(|result| adjoints.swap_remove(result)).collect();
        let mut branches = Vec::new();
        for region in &mut inst.regions {
            self.builder.open();
            let mut inner = Adjoints::default();
            for (&value, seed) in region.yields.iter().zip(&seeds) {
                seed.iter().for_each(|&seed| self.accumulate(&mut inner, value, seed));
            }
            region.insts = self.reverse(std::mem::take(&mut region.insts), &mut inner)?;
            branches.push((self.builder.close(Vec::new(), Vec::new()), inner));
        }
        let outer: IndexSet<Value, FxBuildHasher> =
            branches.iter().flat_map(|(_, inner)| inner.keys().copied()).collect();
        if outer.is_empty() && branches.iter().all(|(region, _)| region.insts.is_empty()) {
            return Ok(());
        }
        let regions = branches.into_iter().map(|(mut region, inner)| {
            for &value in &outer {
                region
                    .yields
                    .push(inner.get(&value).copied().unwrap_or_else(|| zero_derivative(self.builder, value)));
            }
            region
        });
        let regions: Vec<_> = regions.collect();
        self.builder.span = inst.span.derivative();
        let types = self.builder.types(&regions[0].yields);
        let changes = self.builder.emit_with_regions(Op::If, &inst.args, &types, regions);
        outer.into_iter().zip(changes).for_each(|(value, change)| self.accumulate(adjoints, value, change));
        Ok(())
    }
}

/// The name of the innermost struct that holds a leaf of `shape`.
fn struct_around(shape: &Shape, mut leaf: usize) -> Option<&str> {
    match shape {
        Shape::Scalar(_) | Shape::Vector(..) => None,
        Shape::Array(element, _) => struct_around(element, leaf),
        Shape::Struct { name, fields } => {
            let (_, field) = fields.iter().find(|(_, field)| {
                leaf.checked_sub(field.leaves().len()).map(|rest| leaf = rest).is_none()
            })?;
            struct_around(field, leaf).or(Some(name))
        }
    }
}
