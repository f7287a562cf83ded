//! The numbers that a type is made of, for the bounds of files and optimizers.

use super::Cooperative;
use crate::checker::Checker;
use crate::types::{Head, Kind, Type};
use dreamc_ir::Scalar;

impl Checker<'_> {
    /// Whether an array of it is a tensor: a number or `bool`, or axes of them.
    pub(super) fn has_axes(&mut self, ty: Type) -> bool {
        match self.head(ty) {
            Head::Scalar(_) | Head::Declared(Kind::Vector, _) => true,
            Head::FixedArray => self.has_axes(self.types().element(ty)),
            _ => self.types().is_matrix(ty) || self.cooperative(ty) == Some(Cooperative::Vector),
        }
    }

    /// Whether a union within it holds floats. Their gradients would not say which variant they belong to.
    pub fn has_floats_in_union(&mut self, ty: Type) -> bool {
        let parts = |this: &mut Self, ty| match this.head(ty) {
            Head::Buffer => vec![this.types().element(ty)],
            _ => this.inline_parts(ty),
        };
        self.reaches(ty, parts, |this, part| {
            this.types().kind(part) == Some(Kind::Union) && this.carries_derivative(part)
        })
    }

    /// Whether it is plain data, and `holds` of its scalars.
    pub(super) fn has_scalars(&mut self, ty: Type, holds: impl Fn(&[Scalar]) -> bool) -> bool {
        let layout = self.layout(ty);
        let scalar = |leaf: &dreamc_ir::Type| dreamc_ir::Type::Item(leaf.item()).lane();
        layout.is_plain && holds(&Vec::from_iter(layout.leaves.iter().filter_map(scalar)))
    }
}
