//! Scalar replacement: splits each type into leaves, and refuses those that are endless or too large.

use crate::checker::{Checker, error};
use crate::types::{Head, Kind, Layout, Payload, Type};
use crate::{codes, limits};
use dreamc_diagnostics::Span;
use dreamc_ir::{self as ir, Item, Place, ShapeId};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

impl Checker<'_> {
    pub fn lay_out_all_types(&mut self) {
        let mut number = 0;
        while let Some(ty) = self.types().nth(number).filter(|_| !self.halted) {
            self.layout(ty);
            number += 1;
        }
    }

    pub fn layout(&mut self, ty: Type) -> Rc<Layout> {
        if let Some(layout) = self.types().layouts.get(&ty) {
            return layout.clone();
        }
        let faulty = || Layout { is_plain: true, ..Layout::default() };
        if self.types().is_open(ty) || self.halted || ty == Type::ERROR || !self.has_valid_sizes(ty) {
            return Rc::new(faulty());
        }
        if let Some(start) = self.caches.laying_out.iter().position(|&outer| outer == ty) {
            self.report_cycle(start);
            return Rc::new(faulty());
        }
        if self.caches.laying_out.len() >= limits::DEFINITION_DEPTH as usize {
            let message = format!("structs are nested more than {} deep", limits::DEFINITION_DEPTH);
            self.halt(error(codes::TOO_DEEP, message, self.blame(ty), "this one is too deep"));
        }
        self.caches.laying_out.push(ty);
        let mut layout = self.lay_out(ty);
        self.caches.laying_out.pop();
        layout.layer = self.layer_shape(ty);
        layout.texture = self.texture_kind(ty);
        if let (Some(super::Cooperative::Gradients), &[inputs, outputs]) =
            (self.cooperative(ty), &self.sizes_of(ty)[..])
        {
            layout.gradients = Some(ir::LayerShape { inputs, outputs, packed: false });
        }
        if !self.fits_limits(ty, &layout) {
            layout = faulty();
        }
        let layout = Rc::new(layout);
        self.program.types.layouts.insert(ty, layout.clone());
        layout
    }

    pub fn texture_kind(&self, ty: Type) -> Option<ir::TextureKind> {
        let Head::Declared(Kind::Struct, id) = self.head(ty) else { return None };
        let declaration = Some(self.declared.ty(id)).filter(|it| self.is_library(it.unit))?;
        match declaration.name.text.as_str() {
            "GpuTexture" => Some(ir::TextureKind::Sampled),
            "GpuStorageTexture" => Some(ir::TextureKind::Storage),
            _ => None,
        }
    }

    /// Where to report a fault of the type itself.
    fn blame(&self, ty: Type) -> Span {
        match self.head(ty) {
            Head::Declared(_, id) if !self.is_library(self.declared.ty(id).unit) => {
                self.declared.ty(id).name.span
            }
            _ => self.types().first_use(ty),
        }
    }

    fn report_cycle(&mut self, start: usize) {
        let cycle = &self.caches.laying_out[start..];
        let culprit = cycle.iter().copied().find(|&ty| self.types().kind(ty).is_some()).unwrap_or(cycle[0]);
        let chain: Vec<_> =
            cycle.iter().chain(&cycle[..1]).map(|&ty| format!("`{}`", self.name_of(ty))).collect();
        let message = format!("`{}` contains itself", self.name_of(culprit));
        let diagnostic = error(codes::CONTAINS_ITSELF, message, self.blame(culprit), "it would have no end")
            .note(chain.join(" holds "))
            .help("make it a `class`, or hold it in an array or an `Option`");
        self.report(diagnostic);
    }

    fn fits_limits(&mut self, ty: Type, layout: &Layout) -> bool {
        let cells: u64 = layout
            .leaves
            .iter()
            .map(|leaf| leaf.scalarized().as_place().map_or(1, |place| place.len.into()))
            .sum();
        let (excess, help) = match () {
            () if layout.weight > limits::FIELDS => {
                (format!("{} fields", limits::FIELDS), "use fixed arrays for the repeated parts")
            }
            () if cells > limits::CELLS => {
                (format!("{} numbers", limits::CELLS), "use a `T[]` or a `GpuBuffer` for this much data")
            }
            () => return true,
        };
        let message = format!("`{}` is too large: a value may hold at most {excess}", self.name_of(ty));
        self.halt(error(codes::TOO_LARGE, message, self.blame(ty), "too large").help(help));
        false
    }

    fn lay_out(&mut self, ty: Type) -> Layout {
        let leaves = |leaves: &[ir::Type]| Layout { leaves: leaves.into(), weight: 1, ..Layout::default() };
        if let Some(scalar) = self.types().scalar(ty) {
            return Layout { is_plain: true, ..leaves(&[scalar.into()]) };
        }
        match self.head(ty) {
            Head::String | Head::Array | Head::Handle | Head::Declared(Kind::Class, _) => {
                leaves(&[ir::Type::OBJECT])
            }
            Head::Function | Head::Future => leaves(&[ir::Type::U64, ir::Type::OBJECT]),
            Head::Buffer | Head::WorkgroupArray => leaves(&[self.buffer_leaf(ty).into()]),
            Head::Tile => leaves(self.tile_leaf(ty).map(Into::into).as_slice()),
            Head::FixedArray => {
                let element = self.layout(self.types().element(ty));
                let length = self.types().fixed_length(ty).unwrap_or(1);
                let repeated = element.leaves.iter().map(|leaf| {
                    let len = leaf.as_place().map_or(1, |place| place.len).saturating_mul(length);
                    Place { item: leaf.item(), len }.into()
                });
                Layout { leaves: repeated.collect(), payloads: Vec::new(), ..*element }
            }
            Head::Declared(Kind::Union, _) => self.lay_out_union(ty),
            Head::Declared(..) if let Some(vector) = self.vector_leaf(ty) => {
                // Its field tells its shape, and gives its lanes as an array.
                self.inline_parts(ty);
                Layout { is_plain: true, ..leaves(&[vector.into()]) }
            }
            Head::Tuple | Head::Declared(..) => {
                let parts = self.inline_parts(ty);
                let mut whole = Layout { is_plain: !parts.is_empty(), ..leaves(&[]) };
                for part in parts {
                    let part = self.layout(part);
                    whole.weight += part.weight;
                    whole.is_plain &= part.is_plain;
                    if whole.weight <= limits::FIELDS {
                        whole.leaves.extend(&part.leaves);
                    }
                }
                whole
            }
            _ => leaves(&[]),
        }
    }

    fn buffer_leaf(&mut self, ty: Type) -> Item {
        let element = self.types().element(ty);
        if !self.layout(element).is_plain {
            let message = format!("a buffer cannot hold `{}`", self.name_of(element));
            let diagnostic = error(codes::UNMET_BOUND, message, self.blame(ty), "not plain data");
            self.report(
                diagnostic
                    .help("a buffer holds numbers, vectors, and structs, enums and fixed arrays of those"),
            );
        }
        // A type with a reported fault may have no shape.
        let shape = self.types().shape(if self.errors == 0 { element } else { self.stand_in(element) });
        Item::Buffer(ShapeId(self.program.types.shapes.insert_full(shape).0 as u32))
    }

    /// A scalar that is a float if `ty` holds one.
    fn stand_in(&self, ty: Type) -> Type {
        let layout = self.types().layouts.get(&ty);
        let has_float = layout.is_none_or(|layout| layout.leaves.iter().any(|leaf| leaf.item().is_float()));
        if has_float { Type::FLOAT } else { Type::INT }
    }

    /// The types that a value holds within itself, not behind a reference.
    pub fn inline_parts(&mut self, ty: Type) -> Vec<Type> {
        match self.head(ty) {
            Head::FixedArray => vec![self.types().element(ty)],
            Head::Tuple => self.types().arguments(ty).to_vec(),
            Head::Declared(Kind::Struct | Kind::Vector | Kind::Union, _) => {
                let definition = self.definition(ty);
                let payloads = definition.variants.iter().flat_map(|variant| &variant.fields);
                definition.fields.iter().chain(payloads).map(|field| field.ty).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether `start`, or a type that `parts` leads to from it, is `wanted`.
    pub fn reaches(
        &mut self,
        start: Type,
        parts: impl Fn(&mut Self, Type) -> Vec<Type>,
        wanted: impl Fn(&mut Self, Type) -> bool,
    ) -> bool {
        let (mut seen, mut stack) = (FxHashSet::default(), vec![start]);
        while let Some(ty) = stack.pop() {
            if seen.insert(ty) {
                if wanted(self, ty) {
                    return true;
                }
                stack.extend(parts(self, ty));
            }
        }
        false
    }

    /// Variants share the leaves after the tag, wherever their types agree.
    fn lay_out_union(&mut self, ty: Type) -> Layout {
        let mut layout = Layout { leaves: vec![ir::Type::I32], ..Layout::default() };
        let mut slots: FxHashMap<ir::Type, Vec<usize>> = FxHashMap::default();
        for variant in &self.definition(ty).variants {
            let mut taken: FxHashMap<ir::Type, usize> = FxHashMap::default();
            let mut slot = |leaf: ir::Type| {
                let (alike, taken) = (slots.entry(leaf).or_default(), taken.entry(leaf).or_default());
                if *taken == alike.len() {
                    alike.push(layout.leaves.len());
                    layout.leaves.push(leaf);
                }
                *taken += 1;
                alike[*taken - 1]
            };
            let payloads = variant.fields.iter().map(|field| {
                match self.reaches(field.ty, Self::inline_parts, |_, part| part == ty) {
                    true => Payload::Boxed(slot(ir::Type::OBJECT)),
                    false => {
                        Payload::Inline(self.layout(field.ty).leaves.iter().map(|&leaf| slot(leaf)).collect())
                    }
                }
            });
            layout.payloads.push(payloads.collect());
        }
        let is_inline = layout.payloads.iter().flatten().all(|payload| matches!(payload, Payload::Inline(_)));
        let is_plain = is_inline && self.inline_parts(ty).into_iter().all(|part| self.layout(part).is_plain);
        Layout { weight: layout.leaves.len(), is_plain, ..layout }
    }
}
