//! Fields, properties, swizzles and indexing, and which of them can be assigned to.

use super::arguments::{Argument, Call, Callee};
use super::meaning::Meaning;
use crate::checker::{Checker, counted, error};
use crate::codes;
use crate::items::{Callable, Entry, Item};
use crate::mutation::{Root, constant_changed, root};
use crate::tree::{Expr, ExprKind, Intrinsic, LocalKind, Number};
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::Op;
use dreamc_syntax::ast::{self, ExprKind as Written, Role};

impl<'a> Checker<'a> {
    pub(super) fn with_role(&self, members: &[Entry], role: Role) -> Vec<Callable> {
        let functions = members.iter().filter_map(|member| member.item.function());
        functions.filter(|&callable| self.declared.function(callable).role == role).collect()
    }

    pub(super) fn member_value(&mut self, base: Expr, name: &ast::Name, span: Span) -> Expr {
        let meaning = self.member(base, name, false, span);
        let value = self.value_of(meaning, Type::HOLE, span);
        self.readable(value)
    }

    pub(super) fn member(
        &mut self,
        base: Expr,
        name: &ast::Name,
        is_called: bool,
        span: Span,
    ) -> Meaning<'a> {
        let ty = base.ty;
        if name.text == "length" && self.has_builtin_length(ty) {
            return Meaning::Property(self.length(base, span));
        }
        let Some(all) = self.usable_members(ty, name) else { return Meaning::Value(Expr::error(span)) };
        let members: Vec<_> = all.iter().copied().filter(|member| !self.is_static(member)).collect();
        let methods = self.with_role(&members, Role::Method);
        let field = members
            .iter()
            .find_map(|member| if let Item::Field(index) = member.item { Some(index) } else { None });
        if !methods.is_empty() && (is_called || methods.len() == members.len()) {
            return Meaning::Functions(Callee::method(methods, base));
        }
        if let Some(index) = field {
            return Meaning::Value(match self.definition(ty).fields.get(index) {
                Some(field) => base.field(index, field.ty, span),
                None => self.not_yet_defined(ty, span),
            });
        }
        if !members.is_empty() {
            return Meaning::Property(self.accessor(
                &members,
                Callee::method(Vec::new(), base),
                Vec::new(),
                span,
            ));
        }
        if name.text == "to_string" && is_called {
            return Meaning::Property(self.text_of(Expr { span, ..base }));
        }
        if !all.is_empty() {
            let diagnostic = error(
                codes::WRONG_KIND_OF_NAME,
                format!("`{}` is `static`", name.text),
                name.span,
                "used on a value",
            );
            return Meaning::Value(self.fail(diagnostic.help(format!(
                "write `{}.{}`",
                self.name_of(ty),
                name.text
            ))));
        }
        Meaning::Value(match self.swizzle(ty, &name.text) {
            Some((components, ty)) if components.len() == 1 => base.field(components[0], ty, span),
            Some((components, ty)) => Expr::new(ExprKind::Swizzle(Box::new(base), components), ty, span),
            None => self.no_member(ty, name),
        })
    }

    fn swizzle(&mut self, ty: Type, letters: &str) -> Option<(Vec<usize>, Type)> {
        if self.types().kind(ty) != Some(Kind::Vector) {
            return None;
        }
        let count = self.definition(ty).fields.len();
        let spelt_with = |alphabet: &str| {
            letters.chars().map(|letter| alphabet[..count].find(letter)).collect::<Option<Vec<_>>>()
        };
        let components = spelt_with("xyzw").or_else(|| spelt_with("rgba"))?;
        if components.len() == 1 {
            return Some((components, self.component(ty)));
        }
        let (length, component) = (components.len(), self.component(ty));
        (length <= 4).then(|| (components, self.vector_of(component, length)))
    }

    /// A property, or an indexer if there are `arguments`. `on` has no candidates yet.
    pub(super) fn accessor(
        &mut self,
        members: &[Entry],
        on: Callee,
        arguments: Vec<Argument<'a>>,
        span: Span,
    ) -> Expr {
        let (get, set) = if arguments.is_empty() {
            (Role::Getter, Role::Setter)
        } else {
            (Role::IndexGetter, Role::IndexSetter)
        };
        let (getters, setters) = (self.with_role(members, get), self.with_role(members, set));
        let stand_in = |ty| Argument::checked(Expr::zero(ty, span));
        let setter_callee = Callee { candidates: setters, owner: on.owner, ..Callee::default() };
        if getters.is_empty() {
            let callee = Callee { receiver: on.receiver, ..setter_callee };
            let arguments = arguments.into_iter().chain([stand_in(Type::NEVER)]).collect();
            let Some(mut resolved) = self.resolve(Call::new(callee, arguments, span)) else {
                return Expr::error(span);
            };
            let ty = resolved.arguments.pop().map_or(Type::ERROR, |value| value.ty);
            let setter = resolved.instance.function;
            return Expr::new(
                ExprKind::Accessor { getter: None, setter, arguments: resolved.arguments },
                ty,
                span,
            );
        }
        let Some(resolved) = self.resolve(Call::new(Callee { candidates: getters, ..on }, arguments, span))
        else {
            return Expr::error(span);
        };
        let (getter, signature) = (resolved.instance.function, &resolved.instance.signature);
        let (ty, wanted) = (signature.result, [&signature.parameters[..], &[signature.result]].concat());
        let mut store = Call::new(setter_callee, wanted.iter().map(|&ty| stand_in(ty)).collect(), span);
        let has_receiver = self.declared.function(resolved.instance.callable).has_receiver();
        let setter = store.callee.candidates.clone().into_iter().find_map(|callable| {
            let (_, generics) = self
                .score(&mut store, callable)
                .filter(|(_, generics)| generics.iter().all(|&ty| !self.types().is_open(ty)))?;
            let instance = self.instance(callable, generics, span);
            instance.function.filter(|_| {
                instance.signature.parameters == wanted
                    && self.declared.function(callable).has_receiver() == has_receiver
            })
        });
        match getter.and(setter) {
            Some(_) => {
                Expr::new(ExprKind::Accessor { getter, setter, arguments: resolved.arguments }, ty, span)
            }
            None => self.build_call(resolved, false, span),
        }
    }

    pub(super) fn readable(&mut self, value: Expr) -> Expr {
        match value.kind {
            ExprKind::Accessor { getter: None, .. } => self.fail(error(
                codes::UNKNOWN_MEMBER,
                "this can be set, but not read",
                value.span,
                "it has no getter",
            )),
            _ => value,
        }
    }

    pub(super) fn has_builtin_length(&self, ty: Type) -> bool {
        matches!(
            self.head(ty),
            Head::Array | Head::FixedArray | Head::String | Head::Buffer | Head::WorkgroupArray
        )
    }

    /// A size that the type of `owner` gives. It is a constant unless `owner` must be evaluated.
    pub(super) fn known_size(&self, size: i32, owner: Option<Expr>, span: Span) -> Expr {
        fn is_plain(value: &Expr) -> bool {
            match &value.kind {
                ExprKind::Field(base, _) => is_plain(base),
                ExprKind::Index(base, index) => is_plain(base) && is_plain(index),
                kind => matches!(kind, ExprKind::Local(_) | ExprKind::Global(_) | ExprKind::Constant(..)),
            }
        }
        Expr::int(size, span).after(Vec::from_iter(owner.filter(|owner| !is_plain(owner))))
    }

    pub(super) fn length(&mut self, sequence: Expr, span: Span) -> Expr {
        if let Some(length) = self.types().fixed_length(sequence.ty) {
            return self.known_size(length as i32, Some(sequence), span);
        }
        let op = if matches!(self.head(sequence.ty), Head::Array | Head::String) {
            Op::Length
        } else {
            Op::BufferLength
        };
        Expr::new(ExprKind::Intrinsic(Intrinsic::Whole(op), vec![sequence]), Type::INT, span)
    }

    /// Only for a sequence that has a built-in length.
    pub(super) fn element_at(&mut self, sequence: Expr, index: Expr, span: Span) -> Expr {
        let ty = if sequence.ty == Type::STRING { Type::CHAR } else { self.types().element(sequence.ty) };
        Expr::new(ExprKind::Index(Box::new(sequence), Box::new(index)), ty, span)
    }

    pub(super) fn check_index(&mut self, base: &'a ast::Expr, indices: &'a [ast::Expr], span: Span) -> Expr {
        let base = self.check_value(base);
        let part = self.indexed_part(base.ty).filter(|_| !self.has_own_indexer(base.ty));
        if let ([index], true) = (indices, part.is_some() || self.has_builtin_length(base.ty)) {
            let index = self.check(index, Type::HOLE);
            // One that is too large for an `int` turns negative, and so stays out of range.
            let index = if index.ty == Type::UINT {
                self.convert_scalar(index, Type::INT)
            } else {
                self.coerce(index, Type::INT)
            };
            return match part {
                Some(part) => self.part_at(base, index, part, span),
                None => self.element_at(base, index, span),
            };
        }
        self.indexer(base, indices.iter().map(Argument::unchecked).collect(), span)
    }

    /// Whether the user's `extend` says what an index means.
    fn has_own_indexer(&mut self, ty: Type) -> bool {
        let declared = self.functions_of(self.head(ty), "this", |_| !self.in_library());
        declared.into_iter().any(|callable| self.applies_to(callable, ty))
    }

    /// A component of a vector, or a column of a matrix.
    fn part_at(&mut self, whole: Expr, index: Expr, part: Type, span: Span) -> Expr {
        let length = self.types().indexed_length(whole.ty).unwrap_or_default();
        // Generic code may guard a literal with a test of the size.
        if let Some(Number::Integer(position)) =
            index.as_number().filter(|_| self.body.context.generics.is_empty())
            && !(0..length as i128).contains(&position)
        {
            let parts =
                counted(length, if self.types().is_matrix(whole.ty) { "column" } else { "component" });
            let message = format!("`{}` has no index {position}", self.name_of(whole.ty));
            return self.fail(error(
                codes::NOT_INDEXABLE,
                message,
                index.span,
                format!("it has {parts}, counted from 0"),
            ));
        }
        Expr::new(ExprKind::Index(Box::new(whole), Box::new(index)), part, span)
    }

    pub(super) fn call_indexer(&mut self, base: Expr, index: Expr, span: Span) -> Expr {
        self.indexer(base, vec![Argument::checked(index)], span)
    }

    fn indexer(&mut self, base: Expr, mut indices: Vec<Argument<'a>>, span: Span) -> Expr {
        let members = self.usable_members(base.ty, &ast::Name { text: "this".into(), span });
        if let Some(members) = members.as_ref().filter(|members| !members.is_empty()) {
            return self.accessor(members, Callee::method(Vec::new(), base), indices, span);
        }
        self.abandon(&mut indices);
        let diagnostic = error(
            codes::NOT_INDEXABLE,
            format!("cannot index `{}`", self.name_of(base.ty)),
            base.span,
            "indexed here",
        );
        match self.head(base.ty) {
            _ if members.is_none() => Expr::error(span),
            _ if self.has_builtin_length(base.ty) => {
                self.fail(diagnostic.help("it takes one index; for rows, write `a[i][j]`"))
            }
            _ if self.types().is_matrix(base.ty) => {
                self.fail(diagnostic.help("it takes one index; write `m[column][row]`"))
            }
            Head::Tuple => self.fail(diagnostic.help("a tuple's parts are `.0`, `.1` and so on")),
            Head::Future => self.fail(diagnostic.help("add `.await` before the index")),
            _ => self.fail(diagnostic),
        }
    }

    pub(super) fn check_tuple_field(&mut self, base: &'a ast::Expr, index: usize, span: Span) -> Expr {
        let base = self.check_value(base);
        let (head, parts) = (self.head(base.ty), self.types().arguments(base.ty));
        let label = match (head, parts.get(index)) {
            (Head::Error, _) => return base,
            _ if self.has_unknown_members(base.ty) => return Expr::error(span),
            (Head::Tuple, Some(&ty)) => return base.field(index, ty, span),
            (Head::Tuple, None) => format!("it has {}, counted from 0", counted(parts.len(), "part")),
            _ => "not a tuple".into(),
        };
        self.fail(error(
            codes::UNKNOWN_MEMBER,
            format!("`{}` has no part `.{index}`", self.name_of(base.ty)),
            span,
            label,
        ))
    }

    /// Something to assign to, or to pass by `ref`.
    pub(super) fn check_target(&mut self, written: &'a ast::Expr) -> Expr {
        let span = written.span;
        let target = match &written.kind {
            Written::Index { base, indices } => self.check_index(base, indices, span),
            _ => {
                let meaning = self.meaning(written, Type::HOLE, false);
                self.value_of(meaning, Type::HOLE, span)
            }
        };
        let named = if let Written::Name(name) = &written.kind {
            self.body.binding(&name.text).map(|binding| binding.local)
        } else {
            None
        };
        let root = named.map_or(root(self.types(), &target), Root::Local);
        let (label, help) = match (&target.kind, root) {
            _ if target.is_error() => return target,
            (_, Root::Local(id)) if self.program.locals[id].kind == LocalKind::Constant => {
                return self.fail(constant_changed(
                    &self.program.locals[id].name,
                    span,
                    self.program.locals[id].span,
                ));
            }
            (_, Root::Global(id)) if self.program.globals[id].is_const => {
                return self.fail(constant_changed(
                    &self.program.globals[id].name,
                    span,
                    self.program.globals[id].span,
                ));
            }
            (ExprKind::Index(base, _), _) if base.ty == Type::STRING => {
                ("a string cannot be changed", "build a new one")
            }
            _ if written.kind == Written::This && !self.types().is_inline(target.ty) => {
                ("this is the object itself", "assign to its fields")
            }
            (ExprKind::Swizzle(..), _) if !target.is_stored() => {
                ("this names a component twice", "name each component at most once")
            }
            (ExprKind::Constant(..) | ExprKind::Text(_), _)
                if let Written::Name(name) = &written.kind
                    && let [entry] = self.visible(&name.text)[..] =>
            {
                return self.fail(constant_changed(&name.text, span, entry.span));
            }
            (ExprKind::Constant(..) | ExprKind::Text(_), _) => {
                ("this is a constant", "use a variable declared with `let`")
            }
            (_, Root::Temporary) => (
                "this is not a variable, field or element",
                "a property needs a setter, and any other value a `let`",
            ),
            _ => return target,
        };
        self.fail(error(codes::NOT_ASSIGNABLE, "this cannot be changed", span, label).help(help))
    }
}
