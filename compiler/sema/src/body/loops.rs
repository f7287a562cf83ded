//! Loops, `break` and `continue`.

use super::{OpenLoop, WrittenRange};
use crate::checker::{Checker, error, suggesting};
use crate::codes;
use crate::tree::{Arm, Expr, ExprKind, LocalKind, LoopId, Pattern};
use crate::types::{Head, Type};
use dreamc_diagnostics::Span;
use dreamc_ir::{Binary, Compare, Op};
use dreamc_syntax::ast::{self, LoopKind, Role};

/// The parts of a `for (let pattern: ty in ..) body`.
#[derive(Clone, Copy)]
struct ForIn<'a> {
    label: Option<&'a ast::Name>,
    pattern: &'a ast::Pattern,
    ty: Option<&'a ast::Type>,
    body: &'a ast::Block,
    span: Span,
}

impl<'a> Checker<'a> {
    pub(super) fn new_loop_id(&mut self) -> LoopId {
        self.caches.loops += 1;
        LoopId(self.caches.loops)
    }

    pub(super) fn open_loop(&mut self, label: Option<&'a ast::Name>, is_switch: bool) -> LoopId {
        let (id, label) = (self.new_loop_id(), label.map(|label| label.text.as_str()));
        self.body.frame().loops.push(OpenLoop { id, label, is_switch, is_left: false, is_continued: false });
        id
    }

    pub(super) fn close_loop(&mut self) -> OpenLoop<'a> {
        self.body.frame().loops.pop().expect("a loop is open")
    }

    fn loop_body(&mut self, label: Option<&'a ast::Name>, body: &'a ast::Block) -> (Expr, OpenLoop<'a>) {
        self.open_loop(label, false);
        (self.check_block(body), self.close_loop())
    }

    pub(super) fn check_jump(&mut self, label: Option<&ast::Name>, is_break: bool, span: Span) -> Expr {
        let loops = &mut self.body.frame().loops;
        let target = loops.iter_mut().rev().find(|open| match label {
            Some(label) => open.label == Some(&label.text),
            None => is_break || !open.is_switch,
        });
        if let Some(target) = target {
            *(if is_break { &mut target.is_left } else { &mut target.is_continued }) = true;
            return Expr::new(
                if is_break { ExprKind::Break(target.id) } else { ExprKind::Continue(target.id) },
                Type::NEVER,
                span,
            );
        }
        let word = if is_break { "break" } else { "continue" };
        let diagnostic = match label {
            Some(ast::Name { text, span }) => {
                let diagnostic = error(
                    codes::BAD_JUMP,
                    format!("no enclosing loop is labelled `{text}`"),
                    *span,
                    "unknown label",
                );
                suggesting(diagnostic, text, loops.iter().filter_map(|open| open.label))
            }
            None => {
                error(codes::BAD_JUMP, format!("`{word}` outside of a loop"), span, "no loop encloses this")
            }
        };
        self.fail(diagnostic)
    }

    pub(super) fn check_loop(
        &mut self,
        label: Option<&'a ast::Name>,
        kind: &'a LoopKind,
        body: &'a ast::Block,
        span: Span,
    ) -> Expr {
        let (start, condition, steps) = match kind {
            LoopKind::While(condition) | LoopKind::DoWhile(condition) => (&[][..], Some(condition), &[][..]),
            LoopKind::For { start, condition, step } => (&start[..], condition.as_ref(), &step[..]),
            LoopKind::ForIn { pattern, ty, source } => {
                return self.check_for_in(ForIn { label, pattern, ty: ty.as_ref(), body, span }, source);
            }
        };
        let start = self.check_statements(start, span);
        let condition =
            condition.map_or(Expr::bool(true, span), |condition| self.check_as(condition, Type::BOOL));
        let step = Expr::statements(steps.iter().map(|step| self.check_effect(step)).collect(), span);
        let (body, jumps) = self.loop_body(label, body);
        let tests_first = !matches!(kind, LoopKind::DoWhile(_));
        let is_endless = condition.as_constant().and_then(|constant| constant.as_bool()) == Some(true);
        let never_tests = !tests_first && body.ty == Type::NEVER && !jumps.is_continued;
        let ty = if (is_endless || never_tests) && !jumps.is_left { Type::NEVER } else { Type::VOID };
        let (condition, body, step) = (Box::new(condition), Box::new(body), Box::new(step));
        Expr::new(ExprKind::Loop { id: jumps.id, condition, tests_first, body, step }, ty, span)
            .after(vec![start])
    }

    /// The body of a `for..in`, after its pattern takes `element`.
    fn for_each(&mut self, header: ForIn<'a>, element: Expr) -> (Expr, LoopId) {
        let ty = header.ty.map_or(element.ty, |written| self.resolve_type(written));
        let element = self.coerce(element, ty);
        let pattern = self.binding_pattern(header.pattern, ty, false);
        pattern.bindings(None, &mut |local, _| self.program.locals[local].kind = LocalKind::LoopVariable);
        let (body, jumps) = self.loop_body(header.label, header.body);
        (Expr::statements(vec![element.bound_to(pattern), body], header.span), jumps.id)
    }

    fn check_for_in(&mut self, header: ForIn<'a>, source: &'a ast::Expr) -> Expr {
        let (at, span) = (source.span, header.span);
        let name =
            if let ast::PatternKind::Name(name) = &header.pattern.kind { name.text.as_str() } else { "" };
        if let ast::ExprKind::Range { start, end } = &source.kind {
            let bounds = Box::new([self.check_as(start, Type::INT), self.check_as(end, Type::INT)]);
            let variable = self.add_local(name, at, Type::INT, LocalKind::Variable);
            if !self.in_library() {
                let (ForIn { pattern, ty, .. }, context) = (header, self.body.context.clone());
                self.ranges.insert(variable, WrittenRange { pattern, ty, start, end, context });
            }
            let (body, id) = self.for_each(header, self.local(variable, at));
            return Expr::new(
                ExprKind::Range { id, variable, bounds, body: Box::new(body) },
                Type::VOID,
                span,
            );
        }
        let (source, mut steps) = (self.check_value(source), Vec::new());
        let source = self.remember(source, &mut steps);
        let head = self.head(source.ty);
        let has = |name, role| !self.functions_of(head, name, |function| function.role == role).is_empty();
        let looped = if self.has_builtin_length(source.ty) {
            let (variable, index) = self.temporary(Type::INT, at);
            let bounds = Box::new([Expr::int(0, at), self.length(source.clone(), at)]);
            let element = self.element_at(source, index, at);
            let (body, id) = self.for_each(header, element);
            Expr::new(ExprKind::Range { id, variable, bounds, body: Box::new(body) }, Type::VOID, span)
        } else if has("iterator", Role::Method) {
            let iterator = self.call_method(source, "iterator", Vec::new(), at);
            let iterator = self.remember(iterator, &mut steps);
            self.iterate(header, iterator)
        } else if has("this", Role::IndexGetter) && !self.members(head, "length").is_empty() {
            self.count_through(header, source, &mut steps)
        } else {
            self.iterate(header, source)
        };
        looped.after(steps)
    }

    /// Over anything with `length` and an indexer. The length is read before each step.
    fn count_through(&mut self, header: ForIn<'a>, source: Expr, steps: &mut Vec<Expr>) -> Expr {
        let at = source.span;
        let index = self.remember(Expr::int(0, at), steps);
        let length = self.member_value(source.clone(), &ast::Name { text: "length".into(), span: at }, at);
        let length = self.coerce(length, Type::INT);
        let condition =
            self.primitive(Op::Compare(Compare::Less), vec![index.clone(), length], Type::BOOL, at);
        let element = self.call_indexer(source, index.clone(), at);
        let next =
            self.primitive(Op::Binary(Binary::Add), vec![index.clone(), Expr::int(1, at)], Type::INT, at);
        let (body, id) = self.for_each(header, element);
        let (condition, body, step) =
            (Box::new(condition), Box::new(body), Box::new(index.assigned(next, at)));
        Expr::new(ExprKind::Loop { id, condition, tests_first: true, body, step }, Type::VOID, header.span)
    }

    /// Calls `next()` until it gives `None`.
    fn iterate(&mut self, header: ForIn<'a>, iterator: Expr) -> Expr {
        let (at, ty) = (iterator.span, iterator.ty);
        let has_next =
            !self.functions_of(self.head(ty), "next", |function| function.role == Role::Method).is_empty();
        let next = if has_next { self.call_method(iterator, "next", Vec::new(), at) } else { iterator };
        let some = self
            .variant_index(next.ty, "Some")
            .filter(|_| has_next && self.is_library_type(next.ty, "Option"));
        let Some(some) = some else {
            if self.head(next.ty) != Head::Error {
                let diagnostic = error(
                    codes::NOT_ITERABLE,
                    format!("cannot loop over `{}`", self.name_of(ty)),
                    at,
                    "not a sequence",
                );
                self.report(diagnostic.help("use a range such as `0..n`, an array, a list, or a type whose `next()` gives an `Option`"));
            }
            self.for_each(header, Expr::error(at));
            return Expr::error(at);
        };
        let (local, element) = self.temporary(self.types().element(next.ty), at);
        let (body, id) = self.for_each(header, element);
        let arms = vec![
            Arm { pattern: Pattern::Variant(some, vec![Pattern::Bind(local)]), guard: None, body },
            Arm { pattern: Pattern::Any, guard: None, body: Expr::new(ExprKind::Break(id), Type::NEVER, at) },
        ];
        let body = Box::new(Expr::new(ExprKind::Match(Box::new(next), arms), Type::VOID, at));
        let (condition, step) = (Box::new(Expr::bool(true, at)), Box::new(Expr::nothing(at)));
        Expr::new(ExprKind::Loop { id, condition, tests_first: true, body, step }, Type::VOID, header.span)
    }
}
