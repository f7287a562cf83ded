//! From written types to interned ones, and the definitions of declared types.

use super::declare::bind;
use super::*;
use crate::checker::{Checker, Site, counted, error};
use crate::codes;
use crate::types::{Definition, Field, Kind, Variant};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::Scalar;
use dreamc_syntax::ast::{GenericKind, ItemKind, TypeKind};
use dreamc_syntax::unsupported::Feature;

const BOUNDS: &[&str] = &[
    "struct",
    "class",
    "unmanaged",
    "Floating",
    "Integer",
    "Numeric",
    "Atomic",
    "Cooperative",
    "Real",
    "Scalar",
    "Shaped",
    "Floats",
    "Trainable",
];

/// A generic argument that does not suit its parameter.
pub(crate) struct Miss<'a> {
    pub generic: &'a str,
    pub ty: Type,
    /// `None` for a constant in the place of a type, or the reverse.
    pub bound: Option<&'a str>,
    pub wanted: &'static str,
}

impl<'a> Checker<'a> {
    /// The type of a value.
    pub fn resolve_type(&mut self, written: &'a ast::Type) -> Type {
        let ty = self.resolve_unsized(written);
        self.require_sizes(ty, written.span)
    }

    /// The type of a value, with holes for the sizes of cooperative types that are left out.
    pub fn resolve_unsized(&mut self, written: &'a ast::Type) -> Type {
        match self.resolve_result(Some(written)) {
            Type::VOID => {
                let diagnostic =
                    error(codes::NO_VALUE, "`void` is not the type of a value", written.span, "`void`");
                self.fail_type(diagnostic.help("use `Unit` for a value that says nothing"))
            }
            ty => ty,
        }
    }

    /// The type of a value, or `void`.
    pub fn resolve_result(&mut self, written: Option<&'a ast::Type>) -> Type {
        let Some(written) = written else { return Type::VOID };
        let ty = self.resolve_argument(written);
        if self.types().constant(ty).is_some() {
            let message = "expected a type, found a constant";
            return self.fail_type(error(codes::WRONG_KIND_OF_NAME, message, written.span, "not a type"));
        }
        ty
    }

    /// Like [`Self::resolve_type`], but the arguments of a generic type may be left out.
    pub(super) fn resolve_name_of_type(&mut self, written: &'a ast::Type) -> Type {
        if let TypeKind::Named { name, arguments } = &written.kind
            && arguments.is_empty()
            && let [Entry { item: Item::Type(id), .. }] = self.visible(&name.text)[..]
        {
            self.note_declaration(&name.text, name.span, self.declared.ty(id).name.span);
            return self.apply_holes(id);
        }
        self.resolve_type(written)
    }

    /// A type or a constant.
    pub fn resolve_argument(&mut self, written: &'a ast::Type) -> Type {
        let (head, parts) = match &written.kind {
            TypeKind::Named { name, arguments } => return self.resolve_named(name, arguments, written.span),
            TypeKind::Constant(value) => return self.resolve_size(value),
            TypeKind::Error => return Type::ERROR,
            TypeKind::Array(element) => (Head::Array, vec![self.resolve_unsized(element)]),
            TypeKind::FixedArray { element, length } => {
                let (element, size) = (self.resolve_unsized(element), self.resolve_size(length));
                self.here = written.span;
                return self.fixed_array(element, size, length.span);
            }
            TypeKind::Tuple(parts) => {
                (Head::Tuple, parts.iter().map(|part| self.resolve_unsized(part)).collect())
            }
            TypeKind::Function { parameters, result } => {
                let mut parts = Vec::new();
                for parameter in parameters {
                    let ty = self.resolve_unsized(&parameter.ty);
                    parts.push(self.passed(ty, parameter.by_ref));
                }
                parts.push(self.resolve_result(result.as_deref()));
                (Head::Function, parts)
            }
        };
        self.here = written.span;
        self.make(head, &parts)
    }

    /// A parameter as it stands in a function type.
    pub fn passed(&mut self, ty: Type, by_ref: bool) -> Type {
        if by_ref { self.make(Head::Reference, &[ty]) } else { ty }
    }

    pub fn fixed_array(&mut self, element: Type, length: Type, span: Span) -> Type {
        if let Some(length @ ..=0) = self.types().constant(length) {
            let message = "a fixed array needs at least one element";
            return self.fail_type(error(codes::NOT_CONSTANT, message, span, format!("this is {length}")));
        }
        self.make(Head::FixedArray, &[element, length])
    }

    pub fn generic_named(&self, name: &str) -> Option<Type> {
        self.body.context.generics.iter().rev().find(|generic| generic.0 == name).map(|generic| generic.1)
    }

    /// A constant `int`, as a generic argument. It is a hole if it depends on unknown generics.
    pub(super) fn resolve_size(&mut self, written: &'a ast::Expr) -> Type {
        if let ast::ExprKind::Name(name) = &written.kind
            && let Some(ty) = self.generic_named(&name.text).filter(|&ty| self.types().is_open(ty))
        {
            return ty;
        }
        let errors = self.errors;
        let value = self.check_as(written, Type::INT);
        if value.is_error() && errors == self.errors && !self.halted && self.body.met_unknown_size {
            return Type::HOLE;
        }
        self.size_of_value(&value)
    }

    pub fn size_of_value(&mut self, value: &Expr) -> Type {
        self.constant_int(value).map_or(Type::ERROR, |value| self.size(value))
    }

    /// Reports unless `value`, an `int`, is known while compiling.
    pub fn constant_int(&mut self, value: &Expr) -> Option<i32> {
        match value.as_constant().and_then(|constant| constant.as_integer()) {
            _ if value.is_error() => None,
            Some(value) => Some(value as i32),
            None => self.refuse(
                error(
                    codes::NOT_CONSTANT,
                    "this must be a constant",
                    value.span,
                    "not known while compiling",
                )
                .help("use a literal, a `const`, or a `<const N: int>` parameter"),
            ),
        }
    }

    fn resolve_named(&mut self, name: &'a ast::Name, written: &'a [ast::Type], span: Span) -> Type {
        self.offer_names(name.span, |this| this.top_level_offers(|item| !matches!(item, Item::Function(_))));
        if let Some(ty) = self.generic_named(&name.text).or_else(|| Type::primitive(&name.text)) {
            return if written.is_empty() {
                ty
            } else {
                self.fail_type(generic_count(&name.text, 0, written.len(), span))
            };
        }
        let is_constant = self.has_local_constant(&name.text);
        match self.find(name).first() {
            Some(&Item::Type(id)) if !is_constant => {
                let arguments: Vec<_> =
                    written.iter().map(|argument| self.resolve_argument(argument)).collect();
                let (id, arguments) = self.with_omitted_sizes(id, &arguments, true);
                self.apply(id, &arguments, span)
            }
            found if is_constant || matches!(found, Some(Item::Variable(_))) => {
                let value = self.named_value(name);
                let value = self.coerce(value, Type::INT);
                self.size_of_value(&value)
            }
            Some(_) => {
                let message = format!("expected a type, found the function `{}`", name.text);
                self.fail_type(error(codes::WRONG_KIND_OF_NAME, message, name.span, "not a type"))
            }
            None => {
                let primitives: Vec<_> = Type::primitives().map(|(name, _)| name).collect();
                self.fail_type(self.unknown_name(codes::UNKNOWN_TYPE, "type", name, &primitives))
            }
        }
    }

    /// The declared type with every argument still to be inferred.
    pub fn apply_holes(&mut self, id: DeclarationId) -> Type {
        let declaration = self.declared.ty(id);
        self.apply(id, &vec![Type::HOLE; declaration.generics.len()], self.here)
    }

    pub fn apply(&mut self, id: DeclarationId, arguments: &[Type], span: Span) -> Type {
        let declaration = self.declared.ty(id);
        let (name, generics) =
            (&declaration.name.text, Generic::list(declaration.generics).collect::<Vec<_>>());
        if arguments.len() != generics.len() {
            return self.fail_type(generic_count(name, generics.len(), arguments.len(), span));
        }
        if let Some(diagnostic) = self.unmet_bound(name, &generics, arguments, span) {
            return self.fail_type(diagnostic);
        }
        self.here = span;
        let ItemKind::Alias(alias) = &declaration.item.kind else {
            let ty = self.make(declaration.head.unwrap_or(Head::Error), arguments);
            if let Some(diagnostic) = self.unsupported_vector(ty, span) {
                return self.fail_type(diagnostic);
            }
            return if self.has_valid_sizes(ty) { ty } else { Type::ERROR };
        };
        let key = (id, arguments.to_vec());
        match self.caches.aliases.get(&key) {
            _ if self.halted => Type::ERROR,
            Some(&Some(ty)) => ty,
            Some(None) => self.fail_type(circular(name, span, declaration.name.span)),
            None => {
                self.caches.aliases.insert(key.clone(), None);
                let context = Context {
                    unit: declaration.unit,
                    generics: bind(&generics, arguments),
                    ..Context::default()
                };
                let ty = self.within(context, |this| this.resolve_result(Some(&alias.ty)));
                self.caches.aliases.insert(key, Some(ty));
                ty
            }
        }
    }

    pub fn parameters_for(&mut self, generics: &[Generic]) -> Vec<Type> {
        (0..generics.len() as u32).map(|index| self.make(Head::Parameter(index), &[])).collect()
    }

    /// Checks a declaration's list of generic parameters.
    pub(super) fn check_generics(&mut self, generics: &'a [ast::Generic]) {
        let mut seen = FxHashMap::default();
        for ast::Generic { name, kind } in generics {
            if let Some(first) = seen.insert(&name.text, name.span) {
                self.report_duplicate(&name.text, name.span, first);
            }
            match kind {
                GenericKind::Type { bounds } => {
                    for bound in bounds.iter().filter(|bound| !BOUNDS.contains(&bound.text.as_str())) {
                        let feature =
                            if bound.text == "shared" { Feature::Threads } else { Feature::Interfaces };
                        self.report(feature.error(bound.span));
                    }
                }
                GenericKind::Constant(ty) => {
                    if !matches!(self.resolve_type(ty), Type::INT | Type::ERROR) {
                        let message = "a constant parameter must be an `int`";
                        self.report(error(codes::BAD_DECLARATION, message, ty.span, "not `int`"));
                    }
                }
            }
        }
    }

    /// The error for the first argument that does not suit its parameter. Open ones suit all.
    pub fn unmet_bound(
        &mut self,
        of: &str,
        generics: &[Generic],
        arguments: &[Type],
        span: Span,
    ) -> Option<Diagnostic> {
        let Miss { generic, ty, wanted, .. } = self.missed_bound(generics, arguments)?;
        let message = format!("`{of}` needs {wanted}, not `{}`", self.name_of(ty));
        Some(error(codes::UNMET_BOUND, message, span, format!("`{generic}` is `{}` here", self.name_of(ty))))
    }

    pub fn missed_bound<'g>(&mut self, generics: &[Generic<'g>], arguments: &[Type]) -> Option<Miss<'g>> {
        for (generic, &ty) in generics.iter().zip(arguments) {
            if ty == Type::ERROR || self.types().is_open(ty) || self.is_stand_in(ty) {
                continue;
            }
            let is_constant = self.types().constant(ty).is_some();
            let missed = match generic.kind {
                Some(GenericKind::Constant(_)) if !is_constant => Some((None, "a constant")),
                Some(GenericKind::Type { .. }) if is_constant => Some((None, "a type")),
                Some(GenericKind::Type { bounds }) => bounds
                    .iter()
                    .find_map(|bound| Some((Some(bound.text.as_str()), self.unmet(&bound.text, ty)?))),
                _ => None,
            };
            if let Some((bound, wanted)) = missed {
                return Some(Miss { generic: &generic.name.text, ty, bound, wanted });
            }
        }
        None
    }

    fn unmet(&mut self, bound: &str, ty: Type) -> Option<&'static str> {
        let component = self.component(ty);
        let number = self.types().number(component);
        let (holds, wanted) = match bound {
            "Floating" => (number.is_some_and(Scalar::is_float), "a float or a vector of floats"),
            "Integer" => (number.is_some_and(Scalar::is_integer), "an integer or a vector of integers"),
            "Numeric" => (number.is_some(), "a number or a vector"),
            "Atomic" => (
                matches!(self.head(ty), Head::Scalar(Scalar::I32 | Scalar::U32 | Scalar::I64 | Scalar::U64)),
                "`int`, `uint`, `long` or `ulong`",
            ),
            "Cooperative" => (ty == Type::HALF || ty == Type::FLOAT, "`float16` or `float`"),
            "Real" => (ty == Type::FLOAT || ty == Type::DOUBLE, "`float` or `double`"),
            "Scalar" => (matches!(self.head(ty), Head::Scalar(_)), "a number or `bool`"),
            "Shaped" => (self.has_axes(ty), "a number, `bool`, vector or matrix, or a fixed array of them"),
            "Floats" => (
                self.has_scalars(ty, |scalars| scalars.iter().all(|&scalar| scalar == Scalar::F32)),
                "elements that hold only `float`s",
            ),
            "Trainable" if self.has_floats_in_union(ty) => {
                (false, "elements whose floats are not in a union")
            }
            "Trainable" => (
                self.has_scalars(ty, |scalars| {
                    let floats = || scalars.iter().filter(|scalar| scalar.is_float());
                    floats().next().is_some() && floats().all(|&scalar| scalar == Scalar::F32)
                }),
                "elements with a `float` to train, and no `float16` or `double`",
            ),
            "struct" => (self.types().is_inline(ty), "a value type"),
            "class" => (!self.types().is_inline(ty), "a class, array or string"),
            "unmanaged" => (
                self.layout(ty).is_plain,
                "plain data (numbers, and structs, enums and fixed arrays of them)",
            ),
            _ => (true, ""),
        };
        (!holds).then_some(wanted)
    }

    /// The type of a vector's components; any other type is its own.
    pub fn component(&mut self, ty: Type) -> Type {
        match self.types().kind(ty) {
            Some(Kind::Vector) => self.types().element(ty),
            _ if self.vector_leaf(ty).is_some() => self.types().element(ty),
            _ => ty,
        }
    }

    /// The context of the text between a declared type's braces.
    pub fn context_of_type(&self, ty: Type, declaration: &TypeDeclaration<'a>) -> Context<'a> {
        let generics: Vec<_> = Generic::list(declaration.generics).collect();
        let site = Site { span: self.types().first_use(ty), instance: self.name_of(ty).into(), depth: 1 };
        let site = (!generics.is_empty() && !self.types().is_open(ty)).then_some(site);
        Context {
            unit: declaration.unit,
            generics: bind(&generics, &self.types().arguments(ty)),
            owner: Some(ty),
            site,
        }
    }

    /// While it is being worked out, a definition holds only the fields and variants seen so far.
    pub fn definition(&mut self, ty: Type) -> Rc<Definition> {
        if let Head::Declared(kind, id) = self.head(ty)
            && !self.types().definitions.contains_key(&ty)
        {
            let declaration = self.declared.ty(id);
            self.program.types.definitions.insert(ty, Rc::default());
            self.within(self.context_of_type(ty, &declaration), |this| {
                this.define_fields(ty, &declaration);
                this.define_variants(ty, kind, &declaration);
            });
        }
        self.types().definitions.get(&ty).cloned().unwrap_or_default()
    }

    fn growing(&mut self, ty: Type) -> &mut Definition {
        Rc::make_mut(self.program.types.definitions.entry(ty).or_default())
    }

    fn define_fields(&mut self, ty: Type, declaration: &TypeDeclaration<'a>) {
        for field in declaration.fields.iter().take(self.types().indexed_length(ty).unwrap_or(usize::MAX)) {
            let field_type = match (field.ty, field.value) {
                (Some(written), _) => {
                    let ty = self.resolve_shaped(written, field.attributes);
                    self.require_sizes(ty, written.span)
                }
                (None, Some(value)) => self.check_value(value).ty,
                (None, None) => Type::ERROR,
            };
            self.growing(ty).fields.push(Field { name: field.name.text.clone(), ty: field_type });
        }
    }

    fn define_variants(&mut self, ty: Type, kind: Kind, declaration: &TypeDeclaration<'a>) {
        let mut value = 0;
        for variant in declaration.variants {
            if let Some(written) = &variant.value {
                if kind == Kind::Union {
                    let message = "only an enum without payloads may number its variants";
                    self.report(error(codes::BAD_DECLARATION, message, written.span, "remove this value"));
                } else {
                    let checked = self.check_as(written, Type::INT);
                    value = self.constant_int(&checked).unwrap_or(value);
                }
            }
            let fields = variant.fields.iter().map(|field| Field {
                name: field.name.as_ref().map(|name| name.text.clone()).unwrap_or_default(),
                ty: self.resolve_type(&field.ty),
            });
            let fields = fields.collect();
            self.growing(ty).variants.push(Variant { name: variant.name.text.clone(), value, fields });
            value = value.wrapping_add(1);
        }
    }

    /// The error for a member that is used by its own type's definition before it is declared.
    pub fn not_yet_defined(&mut self, ty: Type, span: Span) -> Expr {
        let message = format!("`{}` is defined in terms of itself", self.name_of(ty));
        self.fail(error(codes::CIRCULAR_DEFINITION, message, span, "this is not known yet"))
    }
}

pub(crate) fn generic_count(name: &str, wanted: usize, given: usize, span: Span) -> Diagnostic {
    let message = format!("`{name}` takes {}", counted(wanted, "generic argument"));
    error(codes::GENERIC_ARGUMENTS, message, span, format!("{given} given"))
}

pub(super) fn circular(name: &str, span: Span, declared: Span) -> Diagnostic {
    error(codes::CIRCULAR_DEFINITION, format!("`{name}` is defined in terms of itself"), span, "used here")
        .label(declared, "while defining this")
}
