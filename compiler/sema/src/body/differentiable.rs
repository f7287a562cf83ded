//! Which types have derivatives, and the signatures of `@differentiable` functions and of their custom
//! derivatives.

use super::arguments::{Argument, Call, Callee};
use crate::checker::{Checker, error};
use crate::codes;
use crate::items::{Cooperative, Instance, attribute, has_attribute};
use crate::tree::{Differentiability, Expr, FunctionId};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{Item, Mode, TextureKind};
use dreamc_syntax::ast;

impl<'a> Checker<'a> {
    /// Gradients are summed in `float`, so a buffer of `float16` has one of `float` as its derivative.
    pub fn tangent_type(&mut self, ty: Type) -> Type {
        match self.head(ty) {
            head @ (Head::Buffer | Head::WorkgroupArray) => {
                let element = self.types().element(ty);
                let element = if self.layout(element).is_plain {
                    self.with_floats_for_halves(element)
                } else {
                    element
                };
                self.make(head, &[element])
            }
            _ if self.cooperative(ty) == Some(Cooperative::Layer) => {
                self.library_type("GpuLayerGradients", &self.types().arguments(ty)[1..])
            }
            _ if self.texture_kind(ty) == Some(TextureKind::Sampled) => {
                self.library_type("GpuTextureGradients", &[])
            }
            Head::FixedArray | Head::Tuple => {
                let arguments = self.types().arguments(ty);
                let parts: Vec<_> = arguments.iter().map(|&part| self.tangent_type(part)).collect();
                self.make(self.head(ty), &parts)
            }
            Head::Declared(Kind::Struct, _) if self.holds_buffers(ty) => self.tangent_of_bundle(ty),
            _ => ty,
        }
    }

    pub(super) fn holds_buffers(&mut self, ty: Type) -> bool {
        self.layout(ty).leaves.iter().any(|leaf| matches!(leaf.item(), Item::Buffer(_)))
    }

    /// The struct that has the derivative of each field under that field's name, or else a tuple of them.
    fn tangent_of_bundle(&mut self, ty: Type) -> Type {
        if let Some(&known) = self.caches.bundle_tangents.get(&ty) {
            return known;
        }
        // A struct that contains itself has been reported, and must not lead round for ever.
        self.caches.bundle_tangents.insert(ty, ty);
        let parts = self.inline_parts(ty);
        let wanted: Vec<_> = parts.iter().map(|&part| self.tangent_type(part)).collect();
        let twins = if wanted == parts { vec![ty] } else { self.structs_with_fields_of(ty) };
        let tangent =
            twins.into_iter().find(|&twin| self.inline_parts(twin) == wanted).unwrap_or_else(|| {
                let tuple = self.make(Head::Tuple, &wanted);
                self.caches.lacking_twins.insert(tuple, ty);
                tuple
            });
        self.caches.bundle_tangents.insert(ty, tangent);
        tangent
    }

    /// Where and how the struct `given` first differs from `wanted`, a derivative that has no struct to hold it.
    pub(super) fn differing_field(&self, given: Type, wanted: Type) -> Option<(Span, String)> {
        let types = self.types();
        if types.fixed_length(given).is_some_and(|length| types.fixed_length(wanted) == Some(length)) {
            return self.differing_field(types.element(given), types.element(wanted));
        }
        let Head::Declared(Kind::Struct, id) = self.head(given) else { return None };
        let of = *self.caches.lacking_twins.get(&wanted)?;
        let declaration = Some(self.declared.ty(id)).filter(|it| !self.is_library(it.unit))?;
        let (fields, originals) =
            (&types.definitions.get(&given)?.fields, &types.definitions.get(&of)?.fields);
        let of = self.name_of(of);
        for (position, (original, &wanted)) in originals.iter().zip(&*types.arguments(wanted)).enumerate() {
            let name = &original.name;
            let Some(field) = fields.get(position) else {
                return Some((declaration.name.span, format!("this lacks the field `{name}` of `{of}`")));
            };
            let span = declaration.fields[position].name.span;
            if field.name != *name {
                return Some((span, format!("this is `{}`, where `{of}` has `{name}`", field.name)));
            } else if field.ty != wanted {
                let (is, must_be) = (self.name_of(field.ty), self.name_of(wanted));
                let whole = (span, format!("`{name}` is `{is}`, but must be `{must_be}`"));
                return Some(self.differing_field(field.ty, wanted).unwrap_or(whole));
            }
        }
        let extra = declaration.fields.get(originals.len())?.name;
        Some((extra.span, format!("`{of}` has no field `{}`", extra.text)))
    }

    /// For a struct, this is its instance for `float`, or else one that the user has declared with the
    /// widened fields, preferably under the same names. Failing both, it is the struct itself.
    fn with_floats_for_halves(&mut self, ty: Type) -> Type {
        if ty == Type::HALF {
            return Type::FLOAT;
        } else if self.errors > 0 || !self.reaches(ty, Self::inline_parts, |_, part| part == Type::HALF) {
            return ty;
        }
        let arguments: Vec<_> =
            self.types().arguments(ty).iter().map(|&part| self.with_floats_for_halves(part)).collect();
        let instance = self.make(self.head(ty), &arguments);
        if self.types().kind(ty).is_none() {
            return instance;
        }
        let wanted: Vec<_> =
            self.inline_parts(ty).into_iter().map(|part| self.with_floats_for_halves(part)).collect();
        let mut twins = self.user_structs();
        twins.insert(0, instance);
        twins.retain(|&twin| self.inline_parts(twin) == wanted);
        let names = |ty| self.types().definition(ty).fields.iter().map(|field| &field.name);
        twins.iter().find(|&&twin| names(twin).eq(names(ty))).or(twins.first()).copied().unwrap_or(ty)
    }

    pub(super) fn pair_of(&mut self, ty: Type) -> Type {
        let pair = self.library_type("GpuDiffPair", &[ty]);
        self.definition(pair);
        pair
    }

    pub fn carries_derivative(&mut self, ty: Type) -> bool {
        self.layout(ty).leaves.iter().any(|&leaf| self.types().holds_floats(leaf))
    }

    /// Whether it holds floats behind a reference, where no derivative can follow them.
    pub fn hides_floats(&mut self, ty: Type) -> bool {
        let all_parts = |this: &mut Self, ty| match this.head(ty) {
            Head::Declared(Kind::Class, id) if this.is_library(this.declared.ty(id).unit) => {
                this.types().arguments(ty).to_vec()
            }
            Head::Declared(Kind::Class, _) => {
                this.definition(ty).fields.iter().map(|field| field.ty).collect()
            }
            Head::Array => vec![this.types().element(ty)],
            _ => this.inline_parts(ty),
        };
        let is_float = |this: &mut Self, ty| this.types().number(ty).is_some_and(|scalar| scalar.is_float());
        self.reaches(ty, Self::inline_parts, |this, part| {
            matches!(this.head(part), Head::Array | Head::Declared(Kind::Class, _))
                && this.reaches(part, all_parts, is_float)
        })
    }

    /// Whether each parameter, the receiver first, is passed as a pair.
    pub(super) fn paired_parameters(&mut self, function: FunctionId) -> Vec<bool> {
        let parameters = self.program.functions[function].parameters.clone();
        parameters
            .into_iter()
            .map(|id| {
                !self.program.locals[id].is_no_diff && self.carries_derivative(self.program.locals[id].ty)
            })
            .collect()
    }

    pub(super) fn check_differentiable(&mut self, instance: &Instance, function: FunctionId) {
        let declaration = self.declared.function(instance.callable);
        for (parameter, &ty) in declaration.parameters.iter().zip(&instance.signature.parameters) {
            if !has_attribute(&parameter.attributes, "no_diff") && self.hides_floats(ty) {
                let message = format!("a derivative cannot pass through `{}`", self.name_of(ty));
                let diagnostic = error(
                    codes::NOT_DIFFERENTIABLE,
                    message,
                    parameter.ty.span,
                    "an array or class is not differentiable",
                );
                self.report(diagnostic.help("use a fixed array such as `[float; 8]`, a struct or a `GpuBuffer`; or mark the parameter `@no_diff`"));
            }
        }
        if declaration.modifiers.is_async {
            self.report(error(
                codes::NOT_DIFFERENTIABLE,
                "an `async` function cannot be `@differentiable`",
                declaration.span,
                "this function",
            ));
        }
        let [forward, backward] = [("custom_forward", Mode::Forward), ("custom_derivative", Mode::Backward)]
            .map(|(name, mode)| {
                let written = attribute(declaration.attributes, name)?.arguments.first()?;
                self.custom_derivative(written, function, mode)
            });
        self.program.functions[function].differentiability = Differentiability::Marked { forward, backward };
    }

    fn custom_derivative(
        &mut self,
        written: &'a ast::Expr,
        of: FunctionId,
        mode: Mode,
    ) -> Option<FunctionId> {
        let span = written.span;
        let mut root = written;
        while let ast::ExprKind::Member { base, .. } = &root.kind {
            root = base;
        }
        // A path through a module, whose public names are all in scope by themselves.
        let callee = match (&root.kind, &written.kind) {
            (ast::ExprKind::Name(first), ast::ExprKind::Member { name, .. })
                if self.visible(&first.text).is_empty() && !self.visible_functions(&name.text).is_empty() =>
            {
                Callee::free(self.visible_functions(&name.text))
            }
            _ => self.named_function(written)?,
        };
        let callee = self.without_receiver(callee, written.span)?;
        let (parameters, result) =
            (self.program.functions[of].parameters.clone(), self.program.functions[of].result);
        if parameters.iter().any(|&parameter| self.program.locals[parameter].is_by_ref()) {
            let diagnostic = error(
                codes::CUSTOM_SIGNATURE,
                "a function with a `ref` parameter cannot have a custom derivative",
                span,
                "named here",
            );
            return self
                .refuse(diagnostic.help("return the new value instead, in a tuple if there are several"));
        }
        let mut wanted = Vec::new();
        for (parameter, is_pair) in parameters.into_iter().zip(self.paired_parameters(of)) {
            let ty = self.program.locals[parameter].ty;
            wanted.push((is_pair && mode == Mode::Backward, if is_pair { self.pair_of(ty) } else { ty }));
        }
        wanted.extend((mode == Mode::Backward).then_some((false, result)));
        let gives = if mode == Mode::Forward { self.pair_of(result) } else { Type::VOID };
        if gives == Type::ERROR || wanted.iter().any(|&(_, ty)| ty == Type::ERROR) {
            return None;
        }
        let arguments =
            wanted.iter().map(|&(by_ref, ty)| Argument { by_ref, ..Argument::checked(Expr::zero(ty, span)) });
        let mut call = Call::new(callee, arguments.collect(), span);
        for callable in call.callee.candidates.clone() {
            let Some((_, generics)) = self
                .score(&mut call, callable)
                .filter(|(_, generics)| generics.iter().all(|&ty| !self.types().is_open(ty)))
            else {
                continue;
            };
            let (instance, declaration) =
                (self.instance(callable, generics, span), self.declared.function(callable));
            let is_exact = instance.signature.result == gives
                && instance.signature.parameters.iter().eq(wanted.iter().map(|(_, ty)| ty));
            if let Some(custom) = instance
                .function
                .filter(|_| is_exact && !declaration.modifiers.is_async && !declaration.is_shader())
            {
                // Higher orders differentiate it, whether or not it is marked.
                if self.program.functions[custom].differentiability == Differentiability::Unmarked {
                    self.program.functions[custom].differentiability = Differentiability::Inferred;
                }
                return Some(custom);
            }
        }
        let first = self.declared.function(call.callee.candidates[0]);
        let types: Vec<_> = wanted.into_iter().map(|(by_ref, ty)| self.passed(ty, by_ref)).collect();
        let message = format!(
            "`{}` must have the type `fun({}): {}`",
            first.name,
            self.types().names(&types),
            self.name_of(gives)
        );
        let help = match mode {
            Mode::Backward => {
                "it takes each parameter as a `ref GpuDiffPair<T>`, then the result's derivative, and assigns each pair"
            }
            Mode::Forward => "it takes each parameter as a `GpuDiffPair<T>`, and returns the result as one",
        };
        let diagnostic = error(codes::CUSTOM_SIGNATURE, message, span, "named as a custom derivative here")
            .label(first.span, "declared with another type");
        self.refuse(diagnostic.note("`@no_diff` and integer parameters are passed as they are").help(help))
    }
}
