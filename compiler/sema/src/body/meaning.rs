//! What a name, or a chain of names, stands for.

use super::arguments::Callee;
use crate::checker::{Checker, error, suggesting};
use crate::codes;
use crate::items::{Entry, Item, generic_count, text_argument};
use crate::tree::Expr;
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::TextureKind;
use dreamc_syntax::ast::{self, ExprKind as Written, Role};
use dreamc_syntax::foreign::MODULES;
use dreamc_syntax::unsupported::Feature;

pub(super) enum Meaning<'a> {
    Value(Expr),
    /// A value that may also be followed by `()`, as older programs do with `length`.
    Property(Expr),
    /// It has holes where generic arguments were left out.
    Type(Type),
    Functions(Callee),
    Variant(Type, usize),
    /// `GpuDiff.name`
    Differentiation(&'a ast::Name),
    /// `GpuShaders.name`, and its three functions.
    Shader(Callee),
    Dispatch(Callee),
    Enqueue(Callee),
    Encode(Callee),
}

impl<'a> Checker<'a> {
    /// Where a type has both, `is_called` picks its method rather than its field.
    pub(super) fn meaning(&mut self, written: &'a ast::Expr, expected: Type, is_called: bool) -> Meaning<'a> {
        let meaning = self.unnoted_meaning(written, expected, is_called);
        if let Written::Name(name) | Written::Member { name, .. } = &written.kind {
            self.note_meaning(name, &meaning);
        }
        meaning
    }

    fn unnoted_meaning(&mut self, written: &'a ast::Expr, expected: Type, is_called: bool) -> Meaning<'a> {
        let span = written.span;
        self.here = span;
        match &written.kind {
            Written::Name(name) => self.meaning_of_name(name, expected),
            Written::Instantiate { base, arguments } => {
                let meaning = self.meaning(base, expected, is_called);
                let arguments = arguments.iter().map(|written| {
                    let argument = self.resolve_argument(written);
                    self.require_sizes(argument, written.span)
                });
                let arguments = arguments.collect();
                self.instantiate(meaning, base, arguments, span)
            }
            Written::Member { base, name } if let Some(diagnostic) = self.in_foreign_module(base, name) => {
                Meaning::Value(self.fail(diagnostic))
            }
            Written::Member { base, name } => match self.meaning(base, Type::HOLE, false) {
                Meaning::Type(ty) => {
                    self.offer_members(name.span, |this| this.static_offers(ty));
                    self.note_owner(&name.text, name.span, Some(ty));
                    self.static_member(ty, name, span)
                }
                Meaning::Shader(shader) if name.text == "dispatch" => Meaning::Dispatch(shader),
                Meaning::Shader(shader) if name.text == "enqueue" => Meaning::Enqueue(shader),
                Meaning::Shader(shader) if name.text == "encode" => Meaning::Encode(shader),
                Meaning::Shader(_) => {
                    self.offer_members(name.span, Self::shader_offers);
                    let diagnostic = error(
                        codes::UNKNOWN_MEMBER,
                        format!("a shader has no `{}`", name.text),
                        name.span,
                        "unknown",
                    );
                    Meaning::Value(self.fail(diagnostic.help("use `dispatch`, `enqueue` or `encode`")))
                }
                other => {
                    let value = self.value_of(other, Type::HOLE, base.span);
                    let value = self.readable(value);
                    let value = self.settle(value);
                    self.offer_members(name.span, |this| this.member_offers(value.ty));
                    self.note_owner(&name.text, name.span, Some(value.ty));
                    self.member(value, name, is_called, span)
                }
            },
            _ => Meaning::Value(self.check(written, Type::HOLE)),
        }
    }

    /// The error for `np.dot` and its like, if Dream has another spelling.
    fn in_foreign_module(&self, mut base: &ast::Expr, name: &ast::Name) -> Option<Diagnostic> {
        if let Written::Member { base: outer, .. } = &base.kind {
            base = outer;
        }
        let Written::Name(module) = &base.kind else { return None };
        let text = module.text.as_str();
        if !MODULES.contains(&text) || self.names_something(text) {
            return None;
        }
        let diagnostic =
            error(codes::UNKNOWN_NAME, format!("cannot find the name `{text}`"), module.span, "not found");
        Some(diagnostic.help(self.foreign_name(&name.text)?))
    }

    fn names_something(&self, name: &str) -> bool {
        self.body.binding(name).is_some()
            || self.generic_named(name).is_some()
            || !self.visible(name).is_empty()
            || !self.enums_with_variant(name).is_empty()
            || self.body.context.owner.is_some_and(|owner| !self.members(self.head(owner), name).is_empty())
    }

    pub fn named_value(&mut self, name: &'a ast::Name) -> Expr {
        let meaning = self.meaning_of_name(name, Type::HOLE);
        self.value_of(meaning, Type::HOLE, name.span)
    }

    fn meaning_of_name(&mut self, name: &'a ast::Name, expected: Type) -> Meaning<'a> {
        let (text, span) = (name.text.as_str(), name.span);
        self.offer_names(span, |this| this.names_in_sight(expected));
        if let Some(variable) = self.use_variable(text, span) {
            return Meaning::Value(variable);
        }
        if let Some(ty) = self.generic_named(text).or_else(|| Type::primitive(text)) {
            self.body.met_unknown_size |= self.types().is_open(ty);
            return match self.types().constant(ty) {
                Some(value) => Meaning::Value(Expr::int(value, span)),
                None if self.types().is_open(ty) => Meaning::Value(Expr::error(span)),
                None => Meaning::Type(ty),
            };
        }
        let items = self.find(name);
        let is_shadowed = matches!(items.first(), Some(Item::Variable(_) | Item::Function(_)));
        if let Some(index) = self.variant_index(expected, text).filter(|_| !is_shadowed) {
            return Meaning::Variant(expected, index);
        }
        let owner = self.body.context.owner;
        let is_static_member = owner.is_some_and(|owner| {
            self.members(self.head(owner), text).iter().any(|entry| self.is_static(entry))
        });
        match (items.first(), owner) {
            (Some(&Item::Variable(id)), _) => {
                let declared_at = self.visible(text)[0].span;
                Meaning::Value(self.variable(id, None, span, declared_at))
            }
            (Some(&Item::Type(id)), _) => Meaning::Type(self.apply_holes(id)),
            (Some(Item::Function(_)), _) => {
                Meaning::Functions(Callee::free(items.iter().filter_map(|item| item.function()).collect()))
            }
            (_, Some(owner)) if is_static_member => self.static_member(owner, name, span),
            _ => self.bare_variant(name),
        }
    }

    fn bare_variant(&mut self, name: &ast::Name) -> Meaning<'a> {
        let (text, span) = (name.text.as_str(), name.span);
        let diagnostic = match self.enums_with_variant(text)[..] {
            [id] => {
                let ty = self.apply_holes(id);
                return self
                    .variant_index(ty, text)
                    .map_or(Meaning::Value(Expr::error(span)), |index| Meaning::Variant(ty, index));
            }
            [first, second, ..] => {
                let (first, second) =
                    (&self.declared.ty(first).name.text, &self.declared.ty(second).name.text);
                error(
                    codes::AMBIGUOUS_NAME,
                    format!("more than one enum has a variant `{text}`"),
                    span,
                    "ambiguous",
                )
                .help(format!("write `{first}.{text}` or `{second}.{text}`"))
            }
            [] => {
                let diagnostic = self.unknown_name(codes::UNKNOWN_NAME, "name", name, &self.body.names());
                let is_member = self
                    .body
                    .context
                    .owner
                    .is_some_and(|owner| !self.members(self.head(owner), text).is_empty());
                match text {
                    _ if is_member => diagnostic.help(format!("write `this.{text}`")),
                    "null" | "nullptr" | "NULL" | "nil" => {
                        diagnostic.help("Dream has no null: use an `Option`")
                    }
                    _ => diagnostic,
                }
            }
        };
        Meaning::Value(self.fail(diagnostic))
    }

    fn instantiate(
        &mut self,
        meaning: Meaning<'a>,
        base: &ast::Expr,
        arguments: Vec<Type>,
        span: Span,
    ) -> Meaning<'a> {
        let name = match &base.kind {
            Written::Name(name) | Written::Member { name, .. } => name.text.as_str(),
            _ => "this",
        };
        let declared = self.visible(name).first().map(|entry| entry.item);
        match (meaning, declared) {
            _ if arguments.contains(&Type::ERROR) => Meaning::Value(Expr::error(span)),
            (Meaning::Functions(callee), _) => Meaning::Functions(Callee { explicit: arguments, ..callee }),
            (Meaning::Shader(callee), _) => Meaning::Shader(Callee { explicit: arguments, ..callee }),
            (Meaning::Dispatch(callee), _) => Meaning::Dispatch(Callee { explicit: arguments, ..callee }),
            (Meaning::Enqueue(callee), _) => Meaning::Enqueue(Callee { explicit: arguments, ..callee }),
            (Meaning::Encode(callee), _) => Meaning::Encode(Callee { explicit: arguments, ..callee }),
            (Meaning::Type(_), Some(Item::Type(id))) => {
                let (id, arguments) = self.with_omitted_sizes(id, &arguments, false);
                Meaning::Type(self.apply(id, &arguments, span))
            }
            (Meaning::Variant(ty, index), _) => match self.head(ty) {
                Head::Declared(_, id) => Meaning::Variant(self.apply(id, &arguments, span), index),
                _ => Meaning::Value(Expr::error(span)),
            },
            (Meaning::Value(value), _) if value.is_error() => Meaning::Value(value),
            _ => Meaning::Value(self.fail(generic_count(name, 0, arguments.len(), span))),
        }
    }

    pub(super) fn value_of(&mut self, meaning: Meaning<'a>, expected: Type, span: Span) -> Expr {
        let (message, help) = match meaning {
            Meaning::Value(value) | Meaning::Property(value) => return value,
            Meaning::Functions(callee) => return self.function_value(callee, expected, span),
            Meaning::Variant(ty, index) => return self.check_variant(ty, index, Vec::new(), expected, span),
            Meaning::Type(Type::ERROR) => return Expr::error(span),
            Meaning::Type(ty) => (
                format!("expected a value, found the type `{}`", self.name_of(ty)),
                "call its constructor, or name one of its members",
            ),
            Meaning::Shader(_) => ("a shader is not a value".into(), "add `.dispatch(..)` or `.encode(..)`"),
            Meaning::Differentiation(_) | Meaning::Dispatch(_) | Meaning::Enqueue(_) | Meaning::Encode(_) => {
                ("this function is not called".into(), "add its arguments in parentheses")
            }
        };
        self.fail(error(codes::WRONG_KIND_OF_NAME, message, span, "not a value").help(help))
    }

    pub(super) fn is_static(&self, member: &Entry) -> bool {
        match member.item {
            Item::Function(id) => !self.declared.function(id).has_receiver(),
            Item::Field(_) => false,
            _ => true,
        }
    }

    fn static_member(&mut self, ty: Type, name: &'a ast::Name, span: Span) -> Meaning<'a> {
        if let Head::Declared(Kind::Class, id) = self.head(ty) {
            let declaration = self.declared.ty(id);
            match text_argument(&declaration.item.attributes, "intrinsic") {
                Some("differentiation") => return Meaning::Differentiation(name),
                Some("shaders") => return self.shader_named(name),
                _ => {}
            }
        }
        let Some(mut members) = self.usable_members(ty, name) else {
            return Meaning::Value(Expr::error(span));
        };
        // A constant that a program adds to a type keeps its value when the library gains one of that name.
        members.sort_by_key(|it| (!self.is_static(it), self.is_library(it.unit) != self.in_library()));
        match members.first().map(|member| member.item) {
            Some(Item::Variant(index)) => Meaning::Variant(ty, index),
            Some(Item::Variable(id)) => Meaning::Value(self.variable(id, Some(ty), span, name.span)),
            Some(Item::Function(id)) if self.declared.function(id).role == Role::Method => {
                Meaning::Functions(Callee::of_type(self.with_role(&members, Role::Method), ty))
            }
            Some(_) if self.is_static(&members[0]) => {
                Meaning::Property(self.accessor(&members, Callee::of_type(Vec::new(), ty), Vec::new(), span))
            }
            Some(_) => {
                let message = format!("`{}` is not `static`", name.text);
                Meaning::Value(
                    self.fail(
                        error(codes::WRONG_KIND_OF_NAME, message, span, "this names the type")
                            .help("use it on a value of that type"),
                    ),
                )
            }
            None => Meaning::Value(self.no_member(ty, name)),
        }
    }

    /// The members called `name` that apply to `ty`. It reports if all of them are hidden.
    pub(super) fn usable_members(&mut self, ty: Type, name: &ast::Name) -> Option<Vec<Entry>> {
        let head = self.head(ty);
        let mut members = self.members(head, &name.text).to_vec();
        members.retain(|member| self.has_member(ty, member.item));
        let (usable, hidden): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|member| self.may_use(head, member));
        self.note_entries(&name.text, name.span, if usable.is_empty() { &hidden } else { &usable });
        match hidden.first() {
            _ if ty == Type::ERROR => None,
            Some(member) if usable.is_empty() => {
                self.refuse(self.hidden(name, member, &format!("`{}`", self.name_of(ty))))
            }
            _ => Some(usable),
        }
    }

    pub(super) fn no_member(&mut self, ty: Type, name: &ast::Name) -> Expr {
        let (text, head) = (name.text.as_str(), self.head(ty));
        // With stand-ins, a member that exists may apply to the real arguments.
        if self.has_unknown_members(ty)
            || self.notes.is_some() && self.has_stand_ins(ty) && !self.members(head, text).is_empty()
        {
            return Expr::error(name.span);
        }
        if text == "apply" && self.is_library_type(ty, "GpuMlpWeights") {
            if self.caches.has_unsized_field {
                return Expr::error(name.span);
            }
            let message = "`apply` needs the sizes of the layer";
            let diagnostic = error(codes::UNKNOWN_MEMBER, message, name.span, "this layer's type has none");
            return self.fail(diagnostic.help(
                "apply it in a shader, with `@coop_shape(inputs, outputs)` on the field or parameter that holds it",
            ));
        }
        let is_library =
            !matches!(head, Head::Declared(_, id) if !self.is_library(self.declared.ty(id).unit));
        if let Some(feature) = Feature::of_name(text).filter(|_| is_library) {
            return self.fail(feature.error(name.span));
        }
        if is_library {
            let owner = self.types().name(ty).chars().take_while(|&letter| letter != '<').collect();
            self.lacking_types.insert(name.span, owner);
        }
        let diagnostic = error(
            codes::UNKNOWN_MEMBER,
            format!("`{}` has no member `{text}`", self.name_of(ty)),
            name.span,
            "unknown member",
        );
        let is_wrapper = self.is_library_type(ty, "Option") || self.is_library_type(ty, "Result");
        let names = self.member_names(ty);
        let foreign = self.foreign_member(ty, text).filter(|_| is_library);
        self.fail(match head {
            Head::Future => diagnostic.help("add `.await` before it"),
            _ if is_wrapper && !self.members(self.head(self.types().element(ty)), text).is_empty() => {
                diagnostic.help("take the value out first, with `?`, `unwrap()` or a `switch`")
            }
            _ if let Some(kind) = self.texture_kind(ty).filter(|_| text.starts_with("sample")) => diagnostic
                .help(match kind {
                    TextureKind::Sampled => {
                        "a compute shader must name the mip level: `sample_level(sampler, uv, 0)`"
                    }
                    TextureKind::Storage => {
                        "pass `as_texture()` of it to a later dispatch, which can sample that"
                    }
                }),
            _ if let Some(help) = foreign => diagnostic.help(help),
            _ => suggesting(
                diagnostic,
                text,
                names.into_iter().chain(self.has_builtin_length(ty).then_some("length")),
            ),
        })
    }
}
