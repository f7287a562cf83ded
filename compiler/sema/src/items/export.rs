//! The signatures of `@export` functions.

use super::*;
use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::Export;

impl<'a> Checker<'a> {
    /// Reports unless a declaration with `@export` is one function, which another language could call by its name.
    pub(super) fn can_export(&mut self, declaration: &FunctionDeclaration<'a>, is_generic: bool) -> bool {
        let (message, help) = match () {
            () if declaration.owner.is_some() => ("a method", "export a top-level function that calls it"),
            () if is_generic => ("a generic function", "export a function that calls it with its arguments"),
            () if declaration.is_shader() => ("a shader", "remove `@export`: a build writes every shader"),
            () if declaration.modifiers.is_async || declaration.modifiers.is_extern => {
                ("a function of the host", "export one that a shader could call")
            }
            () => return true,
        };
        let message = format!("{message} cannot be exported");
        self.report(error(codes::BAD_EXPORT, message, declaration.span, "this has `@export`").help(help));
        false
    }

    pub(super) fn add_export(&mut self, instance: &Instance, function: FunctionId) {
        let declaration = self.declared.function(instance.callable);
        let mut faults = Vec::new();
        for (parameter, &ty) in declaration.parameters.iter().zip(&instance.signature.parameters) {
            let span = parameter.ty.span;
            if self.head(ty) == Head::Function {
                faults.push((span, "take a function", "export a function that calls it with one"));
            } else if parameter.by_ref && !self.layout(ty).is_plain {
                faults.push((span, "take this by `ref`", "only plain data can be a `ref`"));
            } else {
                self.check_argument_type("an exported function", span, ty);
            }
        }
        let result = instance.signature.result;
        if let Some(written) =
            declaration.result.filter(|_| result != Type::VOID && !self.layout(result).is_plain)
        {
            faults.push((
                written.span,
                "return this",
                "return numbers and vectors, or a struct or fixed array of those",
            ));
        }
        for (span, what, help) in faults {
            let message = format!("an exported function cannot {what}");
            self.report(
                error(codes::BAD_EXPORT, message, span, "other languages have nothing like it").help(help),
            );
        }
        let mut others = self.program.exports.iter().map(|export| &self.program.functions[export.function]);
        if let Some(first) = others.find(|other| other.name == declaration.name).map(|other| other.span) {
            let message = format!("`{}` is exported twice", declaration.name);
            let diagnostic = error(codes::BAD_EXPORT, message, declaration.span, "exported again here");
            self.report(
                diagnostic.label(first, "first exported here").help("rename one: WGSL has no overloads"),
            );
        }
        self.program.exports.push(Export { function, start: declaration.attributes[0].span });
    }
}
