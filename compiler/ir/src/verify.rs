//! Checks the invariants that every stage relies on:
//!
//! - each value is defined once, and is used only where it is visible;
//! - operands, results and regions have the number and types that the operation states;
//! - no region takes or yields a place, but a function may take one;
//! - a constant cell index is in range or -1;
//! - an `Exit` ends its region, and names an enclosing `Block`;
//! - between stages, each operation is one that [`Op::stages`] allows.

use crate::{
    AtomicOp, Barrier, Compare, Differentiation, Function, HeapLayoutId, Inst, Item, Label, Mode, Module, Op,
    Place, Region, Role, Scalar, Stage, SubgroupOp, Type, Unary, Value, Vector, walk,
};
use dreamc_diagnostics::{Diagnostic, Span};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Debug)]
pub struct VerifyError {
    pub span: Span,
    pub message: String,
}

impl From<VerifyError> for Diagnostic {
    fn from(error: VerifyError) -> Self {
        Diagnostic::internal(error.span, error.message)
    }
}

pub fn verify_module(module: &Module, stage: Stage) -> Result<(), VerifyError> {
    module.functions.values().try_for_each(|function| verify_at(module, function, stage))
}

/// For a function that has reached `stage`.
pub fn verify_at(module: &Module, function: &Function, stage: Stage) -> Result<(), VerifyError> {
    let mut stray = None;
    walk(&function.body.insts, &mut |inst| {
        stray = stray.or((!inst.op.stages().contains(&stage)).then_some(inst))
    });
    let Some(Inst { op, span, .. }) = stray else { return verify_function(module, function) };
    let message = format!("in `{}`: {op:?} cannot be there at the stage {stage:?}", function.name);
    Err(VerifyError { span: *span, message })
}

/// For a function on its way from one stage to the next. It need not be one of the module's own.
pub fn verify_function(module: &Module, function: &Function) -> Result<(), VerifyError> {
    let mut verifier =
        Verifier { module, function, visible: FxHashMap::default(), labels: FxHashSet::default() };
    verifier.region(&function.body, function.span)
}

struct Verifier<'a> {
    module: &'a Module,
    function: &'a Function,
    /// Every value defined so far, and whether its region is still open.
    visible: FxHashMap<Value, bool>,
    labels: FxHashSet<Label>,
}

impl Verifier<'_> {
    fn require(&self, holds: bool, span: Span, message: impl FnOnce() -> String) -> Result<(), VerifyError> {
        if holds {
            return Ok(());
        }
        Err(VerifyError { span, message: format!("in `{}`: {}", self.function.name, message()) })
    }

    fn define(&mut self, values: &[Value], span: Span) -> Result<(), VerifyError> {
        values.iter().try_for_each(|&value| {
            let fresh = self.function.constant(value).is_none() && self.visible.insert(value, true).is_none();
            self.require(fresh, span, || "a value is defined twice".into())
        })
    }

    fn are_visible(&self, values: &[Value]) -> bool {
        values
            .iter()
            .all(|value| self.function.constant(*value).is_some() || self.visible.get(value) == Some(&true))
    }

    fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.function.ty(value)).collect()
    }

    fn region(&mut self, region: &Region, span: Span) -> Result<(), VerifyError> {
        self.define(&region.params, span)?;
        for (position, inst) in region.insts.iter().enumerate() {
            self.inst(inst)?;
            if let Op::Exit(label) = inst.op {
                let fits = self.labels.contains(&label) && position + 1 == region.insts.len();
                self.require(fits, inst.span, || "an exit is misplaced".into())?;
            }
        }
        self.require(self.are_visible(&region.yields), span, || "a yielded value is not visible".into())?;
        let places = self.types(&region.yields).iter().any(|ty| ty.as_place().is_some());
        self.require(!places, span, || "a place is yielded".into())?;
        for &value in region.params.iter().chain(region.insts.iter().flat_map(|inst| &inst.results)) {
            self.visible.insert(value, false);
        }
        Ok(())
    }

    fn inst(&mut self, inst: &Inst) -> Result<(), VerifyError> {
        let (op, span) = (&inst.op, inst.span);
        self.require(self.are_visible(&inst.args), span, || format!("an operand of {op:?} is not visible"))?;
        let (args, results) = (self.types(&inst.args), self.types(&inst.results));
        let fits =
            self.regions_fit(inst, &args, &results) && self.types_fit(inst, &args, &results) == Some(true);
        self.require(fits, span, || format!("{op:?} is ill-formed, from {args:?} to {results:?}"))?;
        let opened =
            if let Op::Block(label) = *op { self.labels.insert(label).then_some(label) } else { None };
        inst.regions.iter().try_for_each(|region| self.region(region, span))?;
        if let Some(label) = opened {
            self.labels.remove(&label);
        }
        self.define(&inst.results, span)
    }

    fn regions_fit(&self, inst: &Inst, args: &[Type], results: &[Type]) -> bool {
        let is = |region: &Region, params: &[Type], yields: &[Type]| {
            self.types(&region.params) == params && self.types(&region.yields) == yields
        };
        match (&inst.op, &inst.regions[..]) {
            (Op::If, [if_true, if_false]) => is(if_true, &[], results) && is(if_false, &[], results),
            (Op::Loop, [body]) => is(body, args, &[&[Type::BOOL], results].concat()),
            (Op::Repeat, [body]) => is(body, args, results),
            (Op::Block(_) | Op::Detached, [body]) => is(body, &[], results),
            (Op::If | Op::Loop | Op::Repeat | Op::Block(_) | Op::Detached, _) => false,
            (_, regions) => regions.is_empty(),
        }
    }

    fn types_fit(&self, inst: &Inst, args: &[Type], results: &[Type]) -> Option<bool> {
        let lanewise = results.first().and_then(|ty| ty.as_vector());
        if let Some(Vector { len, .. }) = lanewise.filter(|_| inst.op.is_arithmetic()) {
            let lanes = |types: &[Type]| -> Option<Vec<Type>> {
                types
                    .iter()
                    .map(|ty| Some(ty.as_vector().filter(|it| it.len == len)?.scalar.into()))
                    .collect()
            };
            return self.types_fit(inst, &lanes(args)?, &lanes(results)?);
        }
        let is = |takes: &[Type], gives: &[Type]| args == takes && results == gives;
        let gives_place = |place: Type| results == [place] || results == [place.scalarized()];
        let first = args.first().copied();
        let result = results.first().copied();
        let scalar = first.and_then(Type::as_scalar);
        Some(match &inst.op {
            Op::Unary(Unary::Detach) => is(&[first?], &[first?]),
            Op::Unary(op) => op.accepts(scalar?) && is(&[first?], &[first?]),
            Op::Binary(op) => op.accepts(scalar?) && is(&[first?; 2], &[first?]),
            Op::Compare(op) => {
                let identity =
                    first?.as_place().is_none() && matches!(op, Compare::Equal | Compare::NotEqual);
                scalar.map_or(identity, |scalar| op.accepts(scalar)) && is(&[first?; 2], &[Type::BOOL])
            }
            Op::Fma => scalar?.is_float() && is(&[first?; 3], &[first?]),
            Op::Norm => {
                matches!(scalar?, Scalar::F32 | Scalar::F64) && is(&vec![first?; args.len()], &[first?])
            }
            Op::Select => result?.as_scalar().is_some() && is(&[Type::BOOL, result?, result?], &[result?]),
            Op::Convert(to) => *to != Scalar::Bool && is(&[scalar?.into()], &[(*to).into()]),
            Op::Bitcast(to) => scalar?.bytes() == to.bytes() && is(&[first?], &[(*to).into()]),
            Op::PackHalves => is(&[Scalar::F16.into(); 2], &[Type::U32]),
            Op::Pair(op) => op.fits(args, results),
            Op::Local => is(&[], &[result?.as_place()?.into()]),
            Op::Table(table) => {
                let (item, len) = (table.cells().first()?.scalar()?.into(), table.cells().len() as u32);
                is(&[], &[Place { item, len }.into()]) && table.cells().iter().all(|cell| cell.item == item)
            }
            Op::Index { .. } => is(&[Type::I32; 2], &[Type::I32]),
            Op::Slice => {
                let (whole, row) = (first?.as_place()?, result?.as_place()?);
                is(&[first?, Type::I32], &[Place { len: row.len, ..whole }.into()])
                    && whole.len.is_multiple_of(row.len)
                    && self.is_cell(inst.args[1], whole.len.checked_div(row.len).unwrap_or(u32::MAX))
            }
            Op::Load => {
                let place = first?.as_place()?;
                is(&[first?, Type::I32], &[place.item.into()]) && self.is_cell(inst.args[1], place.len)
            }
            Op::Store => {
                let place = first?.as_place()?;
                is(&[first?, Type::I32, place.item.into()], &[]) && self.is_cell(inst.args[1], place.len)
            }
            Op::If => args == [Type::BOOL],
            Op::Loop => args == results,
            Op::Repeat => args.split_first()? == (&Type::I32, results),
            Op::Barrier(Barrier::Vote) => is(&[Type::BOOL], &[Type::I32]),
            Op::Block(_) | Op::Exit(_) | Op::Barrier(_) => is(&[], &[]),
            Op::Detached => args.is_empty(),
            Op::Debugging | Op::OnHost => is(&[], &[Type::BOOL]),
            Op::Call(callee) => {
                let callee = &self.module.functions[*callee];
                callee.param_types().eq(args.iter().copied())
                    && callee.result_types().eq(results.iter().copied())
            }
            Op::Differentiate(request) => self.differentiation_fits(request, args, results),
            Op::FunctionAddress(_) => is(&[], &[Type::U64]),
            Op::CallIndirect => first? == Type::U64,
            Op::Host(_) => results.iter().all(|ty| ty.as_place().is_none()),
            Op::New(_) => is(&[Type::I32], &[Type::OBJECT]),
            Op::Text(_) => is(&[], &[Type::OBJECT]),
            Op::Length => is(&[Type::OBJECT], &[Type::I32]),
            Op::Field { layout, field } => {
                args == [Type::OBJECT] && gives_place(self.field(*layout, *field)?)
            }
            Op::Element { layout, field } => {
                args == [Type::OBJECT, Type::I32] && gives_place(self.field(*layout, *field)?)
            }
            Op::Global(global) => args.is_empty() && gives_place(self.module.globals[*global].place.into()),
            Op::Retain | Op::Release => first?.item().is_counted() && is(&[first?.item().into()], &[]),
            Op::WorkgroupArray { .. } => is(&[], &[Item::Buffer(result?.as_buffer()?).into()]),
            Op::BufferLength => first?.as_buffer().is_some() && is(&[first?], &[Type::I32]),
            Op::BufferLoad { leaf, .. } => {
                self.access_fits(inst, args, *leaf, 0)? == result? && results.len() == 1
            }
            Op::BufferStore { leaf, .. } => {
                self.access_fits(inst, args, *leaf, 1).is_some() && results.is_empty()
            }
            Op::Atomic { op, leaf, .. } => {
                let ty =
                    self.access_fits(inst, args, *leaf, 1 + usize::from(*op == AtomicOp::CompareExchange))?;
                results == [ty]
                    && match ty.lane()? {
                        Scalar::I32 | Scalar::U32 | Scalar::I64 | Scalar::U64 => ty.as_scalar().is_some(),
                        Scalar::F32 if inst.op.is_atomic_extreme() => ty.as_scalar().is_some(),
                        Scalar::F32 | Scalar::F64 => matches!(op, AtomicOp::Add | AtomicOp::Exchange),
                        _ => false,
                    }
            }
            Op::PairBuffers => {
                args.len() == 2 && args.iter().all(|ty| ty.as_buffer().is_some()) && results.is_empty()
            }
            Op::Texture(op) => op.fits(args, results),
            Op::Lanes(op) => op.fits(args, results)?,
            Op::Layer(op, shape) => op.fits(*shape, args, results)?,
            Op::Tile(op) => op.fits(args, results)?,
            Op::Vector(op) => op.fits(args, results)?,
            Op::Warp(op) => op.fits(args, results)?,
            Op::Builtin(builtin) => is(&[], &[builtin.scalar().into()]),
            Op::Subgroup(SubgroupOp::All | SubgroupOp::Any) => is(&[Type::BOOL], &[Type::BOOL]),
            Op::Subgroup(SubgroupOp::Ballot) => is(&[Type::BOOL], &[Type::U32; 4]),
            Op::Subgroup(SubgroupOp::Shuffle) => {
                scalar? != Scalar::Bool && is(&[first?, Type::U32], &[first?])
            }
            Op::Subgroup(_) => scalar? != Scalar::Bool && is(&[first?], &[first?]),
        })
    }

    fn is_cell(&self, index: Value, len: u32) -> bool {
        self.function.integer(index).is_none_or(|index| (-1..len.into()).contains(&index))
    }

    fn field(&self, layout: HeapLayoutId, field: u32) -> Option<Type> {
        Some(self.module.heap_layout(layout).fields.get(field as usize)?.place.into())
    }

    /// The leaf's type, if `args` are a buffer, an element, a cell and `operands` values of it.
    fn access_fits(&self, inst: &Inst, args: &[Type], leaf: u32, operands: usize) -> Option<Type> {
        let leaves = self.module.shape(args.first()?.as_buffer()?).leaves();
        let leaf = leaves.get(leaf as usize)?;
        let moved = inst.results.first().or(inst.args.last())?;
        let ty = Type::from(self.function.ty(*moved).with_lane(leaf.scalar));
        let fits = args.get(1..3)? == [Type::I32; 2] && args[3..] == vec![ty; operands];
        (fits && self.is_cell(inst.args[2], leaf.cells())).then_some(ty)
    }

    fn differentiation_fits(&self, request: &Differentiation, args: &[Type], results: &[Type]) -> bool {
        let function = &self.module.functions[request.function];
        let varied = function.param_types().zip(&request.roles).filter(|(_, role)| **role != Role::Constant);
        let varied = varied.map(|(ty, _)| ty);
        let floats = function.result_types().filter(|ty| ty.is_float());
        let (mut takes, mut gives): (Vec<_>, Vec<_>) =
            (function.param_types().collect(), function.result_types().collect());
        match request.mode {
            Mode::Forward => {
                takes.extend(varied);
                gives.extend(floats);
            }
            Mode::Backward => {
                let (scalars, shadowed): (Vec<_>, Vec<_>) = varied.partition(|ty| ty.is_float());
                takes.extend(shadowed.into_iter().chain(floats));
                gives.extend(scalars);
            }
        }
        let alike = |(a, b): (&Type, &Type)| a == b || a.as_buffer().is_some() && b.as_buffer().is_some();
        request.roles.len() == function.body.params.len()
            && args.len() == takes.len()
            && args.iter().zip(&takes).all(alike)
            && results == gives
    }
}
