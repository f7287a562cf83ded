//! Unions of plain data, as a device and other hosts see them.

use crate::Program;
use crate::types::{Head, Kind, Payload, Type, Types};
use dreamc_ir::{Item, Shape, Variant, VariantField};
use rustc_hash::{FxHashMap, FxHashSet};

impl Types {
    /// A struct of its leaves. Those after the tag are named by their positions, as no struct's fields can be.
    pub(crate) fn shape_of_union(&self, ty: Type) -> Shape {
        let field = |(position, leaf): (usize, &dreamc_ir::Type)| {
            let leaf = leaf.scalarized();
            let Item::Scalar(scalar) = leaf.item() else { unreachable!("plain data is made of numbers") };
            let shape = match leaf.as_place() {
                Some(place) => Shape::Array(Box::new(Shape::Scalar(scalar)), place.len),
                None => Shape::Scalar(scalar),
            };
            (if position == 0 { "tag".into() } else { position.to_string() }, shape)
        };
        let fields = self.layout(ty).leaves.iter().enumerate().map(field).collect();
        Shape::Struct { name: self.name(ty).into(), fields }
    }

    fn variants(&self, ty: Type) -> Vec<Variant> {
        let each = self.definition(ty).variants.iter().zip(&self.layout(ty).payloads).zip(0..);
        let variants = each.map(|((variant, payloads), tag)| {
            let fields = variant.fields.iter().zip(payloads).map(|(field, payload)| {
                let Payload::Inline(slots) = payload else { unreachable!("plain data is not on the heap") };
                VariantField { name: field.name.clone(), shape: self.shape(field.ty), slots: slots.clone() }
            });
            Variant { name: variant.name.clone(), tag, fields: fields.collect() }
        });
        variants.collect()
    }
}

impl Program {
    /// The variants of each union that a shader takes, by its shape.
    pub fn shared_unions(&self) -> FxHashMap<Shape, Vec<Variant>> {
        let types = &self.types;
        let roots = || self.device_roots().map(|id| &self.functions[id]);
        let parameters = roots().flat_map(|root| &root.parameters).map(|&local| self.locals[local].ty);
        let mut pending: Vec<Type> = parameters.chain(roots().map(|root| root.result)).collect();
        let (mut seen, mut unions) = (FxHashSet::default(), FxHashMap::default());
        while let Some(ty) = pending.pop() {
            match types.head(ty) {
                _ if !seen.insert(ty) => {}
                Head::Buffer | Head::FixedArray => pending.push(types.element(ty)),
                Head::Tuple | Head::Declared(Kind::Struct, _) => pending.extend(types.parts(ty)),
                Head::Declared(Kind::Union, _) => {
                    let fields = types.definition(ty).variants.iter().flat_map(|variant| &variant.fields);
                    pending.extend(fields.map(|field| field.ty));
                    // Namesakes from two modules may share a shape, which then stays a plain struct.
                    unions.entry(types.shape(ty)).and_modify(|known| *known = None).or_insert(Some(ty));
                }
                _ => {}
            }
        }
        unions.into_iter().filter_map(|(shape, ty)| Some((shape, types.variants(ty?)))).collect()
    }
}
