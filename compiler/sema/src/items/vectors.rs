//! `GpuVector` and `GpuMatrix`. Each is declared once with four fields, and an instance has as many of
//! them as its last argument says.

use super::*;
use crate::checker::{Checker, error};
use crate::codes;
use crate::types::{Kind, short_prefix};
use dreamc_diagnostics::Diagnostic;
use std::ops::RangeInclusive;

pub(super) const SIDES: RangeInclusive<usize> = 2..=4;

impl Checker<'_> {
    pub fn vector_of(&mut self, component: Type, length: usize) -> Type {
        let length = self.size(length as i32);
        self.library_type("GpuVector", &[component, length])
    }

    /// The type of a vector's component, or of a matrix's column.
    pub fn indexed_part(&mut self, ty: Type) -> Option<Type> {
        self.types().indexed_length(ty)?;
        Some(self.definition(ty).fields.first()?.ty)
    }

    /// Whether a member that is declared for the head of `ty` belongs to `ty` itself.
    pub fn has_member(&mut self, ty: Type, item: Item) -> bool {
        let length = self.types().indexed_length(ty);
        match item {
            Item::Field(index) => length.is_none_or(|length| index < length),
            Item::Function(id) => {
                let function = self.declared.function(id);
                let takes_fields = function.role == Role::Constructor && function.body.is_none();
                length.is_none_or(|length| !takes_fields || function.parameters.len() == length)
                    && self.applies_to(id, ty)
            }
            _ => self.sole_owner(item).is_none_or(|owner| owner == ty),
        }
    }

    /// The one type that a member of `extend GpuVec3`, or the like, belongs to.
    pub(super) fn sole_owner(&self, item: Item) -> Option<Type> {
        let block = match item {
            Item::Function(id) => self.declared.function(id).owner,
            Item::Variable(id) => self.declared.variables[id.0].owner,
            _ => None,
        };
        self.declared.owner(block?).sole
    }

    /// The error for a vector or matrix whose numbers or sizes are not among those that exist.
    pub(super) fn unsupported_vector(&self, ty: Type, span: Span) -> Option<Diagnostic> {
        let (types, is_vector) = (self.types(), self.types().kind(ty) == Some(Kind::Vector));
        types.indexed_length(ty)?;
        let is_unsupported = |&argument: &Type| match types.constant(argument) {
            _ if types.is_open(argument) || self.is_stand_in(argument) => false,
            Some(side) => !SIDES.contains(&(side as usize)),
            None => short_prefix(argument).is_none(),
        };
        types.arguments(ty).iter().any(is_unsupported).then(|| {
            let label = match is_vector {
                true => "a vector has 2 to 4 of `float16`, `float`, `double`, `int`, `uint` or `bool`",
                false => "a matrix has 2 to 4 rows and columns",
            };
            error(codes::UNMET_BOUND, format!("there is no `{}`", types.name(ty)), span, label)
                .help("use a fixed array, such as `[float; 6]`")
        })
    }
}
