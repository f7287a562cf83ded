//! The host makes a layer as a class, and a buffer of cooperative vectors as one of their values. Both
//! convert to the types that have sizes, and so may stand in a dispatch or in a struct for a shader.

use super::arguments::{Call, Callee, Resolved};
use crate::checker::Checker;
use crate::items::Cooperative;
use crate::tree::{Expr, ExprKind, Intrinsic};
use crate::types::{Head, Type};
use dreamc_diagnostics::Span;

impl Checker<'_> {
    /// The type in which the host makes a value for `ty`.
    pub(super) fn host_form(&mut self, ty: Type) -> Type {
        let arguments = self.types().arguments(ty);
        match self.head(ty) {
            Head::Buffer if self.cooperative(arguments[0]) == Some(Cooperative::Vector) => {
                self.make(Head::Buffer, &[self.types().element(arguments[0])])
            }
            Head::FixedArray => {
                let element = self.host_form(arguments[0]);
                self.make(Head::FixedArray, &[element, arguments[1]])
            }
            _ => self.host_class(ty).unwrap_or(ty),
        }
    }

    /// Whether [`Self::change_form`] leads from the one type to the other.
    pub(super) fn differ_in_form(&mut self, from: Type, to: Type) -> bool {
        from != to
            && !self.types().is_open(from)
            && !self.types().is_open(to)
            && (self.host_form(to) == from || self.host_form(from) == to && self.holds_layers(from))
    }

    fn holds_layers(&self, ty: Type) -> bool {
        match self.head(ty) {
            Head::FixedArray => self.holds_layers(self.types().element(ty)),
            _ => self.cooperative(ty).is_some(),
        }
    }

    /// A value of other sizes becomes one whose every use gives an error.
    pub(super) fn change_form(&mut self, value: Expr, target: Type) -> Expr {
        let span = value.span;
        if let Some(length) = self.types().fixed_length(target) {
            let mut steps = Vec::new();
            let array = self.remember(value, &mut steps);
            let elements = (0..length as i32).map(|index| {
                let element = self.element_at(array.clone(), Expr::int(index, span), span);
                self.change_form(element, self.types().element(target))
            });
            return Expr::new(ExprKind::Aggregate(elements.collect()), target, span).after(steps);
        }
        if self.cooperative(value.ty).is_some() {
            return self.call_method(value, "without_sizes", Vec::new(), span);
        }
        let (function, sized) = match self.cooperative(target) {
            Some(Cooperative::Layer) => ("sized_layer", target),
            Some(_) => ("sized_gradients", target),
            None => ("sized_vectors", self.types().element(target)),
        };
        let explicit = self.types().arguments(sized).to_vec();
        let callee = Callee { explicit, ..Callee::free(self.library_functions(function)) };
        self.finish_call(Call::checked(callee, vec![value], span), false)
    }

    /// The number of a shader, which depends on the functions that it is given, and then its arguments as one object.
    pub(super) fn pack_arguments(&mut self, resolved: Resolved, span: Span) -> [Expr; 2] {
        let Resolved { instance, mut steps, arguments } = resolved;
        let shader = instance.function.map_or(0, |function| self.shader_number(function));
        let sized = arguments.into_iter().zip(&instance.signature.parameters).map(|(argument, &ty)| {
            if self.differ_in_form(argument.ty, ty) { self.change_form(argument, ty) } else { argument }
        });
        let packing = ExprKind::Intrinsic(Intrinsic::Pack(shader), sized.collect());
        let parts = [Type::INT, self.make(Head::Handle, &[])];
        let packed = Expr::new(packing, self.make(Head::Tuple, &parts), span);
        let packed = self.remember(packed, &mut steps);
        [packed.clone().field(0, parts[0], span).after(steps), packed.field(1, parts[1], span)]
    }
}
