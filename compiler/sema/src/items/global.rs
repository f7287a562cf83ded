//! Top-level variables and static fields. Each is checked when it is first needed.

use super::declare::bind;
use super::resolve::circular;
use super::*;
use crate::checker::Checker;
use crate::tree::{Differentiability, ExprKind, Global, Number};
use dreamc_syntax::ast::PatternKind;

impl<'a> Checker<'a> {
    /// A use of `name`, which `id` declares. `owner` is the type of which it is a static member.
    pub fn variable(&mut self, id: Variable, owner: Option<Type>, span: Span, declared_at: Span) -> Expr {
        let declaration = self.declared.variables[id.0];
        let arguments = match (declaration.owner, owner) {
            (Some(block), Some(owner)) => self.owner_arguments(block, declaration.unit, owner),
            _ => Vec::new(),
        };
        if let Some(owner) = owner.filter(|&owner| self.types().is_open(owner)) {
            return self.cannot_infer(owner, span);
        }
        let key = (id, arguments);
        let whole = match self.caches.variables.get(&key) {
            _ if self.halted => return Expr::error(span),
            Some(Some(value)) => value.clone(),
            Some(None) => return self.fail(circular(declaration.name, span, declaration.span)),
            None => {
                self.caches.variables.insert(key.clone(), None);
                let generics =
                    declaration.owner.map(|block| bind(&self.declared.owner(block).generics, &key.1));
                let context = Context {
                    unit: declaration.unit,
                    generics: generics.unwrap_or_default(),
                    owner,
                    site: None,
                };
                let value = self.within(context, |this| this.define_variable(declaration));
                self.caches.variables.insert(key, Some(value.clone()));
                value
            }
        };
        self.part_named(Expr { span, ..whole }, declaration.pattern, declared_at)
    }

    pub(super) fn check_variable(&mut self, id: Variable) {
        let declaration = self.declared.variables[id.0];
        match declaration.owner {
            Some(block) if !self.declared.owner(block).generics.is_empty() => {}
            block => {
                let owner = block.map(|block| self.owner_type(block, declaration.unit, &[]));
                self.variable(id, owner, declaration.span, Span::default());
            }
        }
    }

    /// The part of `let (a, b) = ..` that the name at `declared_at` stands for.
    fn part_named(&mut self, whole: Expr, pattern: Option<&ast::Pattern>, declared_at: Span) -> Expr {
        let Some(PatternKind::Tuple(parts)) = pattern.map(|pattern| &pattern.kind) else { return whole };
        let holds = |part: &ast::Pattern| part.span.range().contains(&(declared_at.start as usize));
        let (span, types) = (whole.span, self.types().arguments(whole.ty));
        match parts.iter().position(holds).filter(|&index| index < types.len()) {
            Some(index) => {
                self.part_named(whole.field(index, types[index], span), Some(&parts[index]), declared_at)
            }
            None => Expr::error(span),
        }
    }

    fn define_variable(&mut self, declaration: VariableDeclaration<'a>) -> Expr {
        let VariableDeclaration { name, span, is_const, .. } = declaration;
        let value = match declaration.value {
            Some(value) => self.initial_value(declaration.ty, value),
            None => Expr::zero(declaration.ty.map_or(Type::ERROR, |ty| self.resolve_type(ty)), span),
        };
        if let Some(pattern @ ast::Pattern { kind: PatternKind::Tuple(_), .. }) = declaration.pattern {
            self.binding_pattern(pattern, value.ty, is_const);
        }
        let ty = value.ty;
        self.note_type(name, span, ty);
        match value.kind {
            // The library's `PI` stays a literal, so that it has all the digits of the type that it meets.
            ExprKind::Constant(_, Some(Number::Float { .. }))
                if is_const && declaration.ty.is_none() && self.in_library() =>
            {
                value
            }
            ExprKind::Constant(constant, _) if is_const => Expr::constant(constant, ty, span),
            ExprKind::Text(_) if is_const => value,
            _ => {
                let initializer = self.add_generated(name.into(), span, Vec::new(), ty);
                let function = &mut self.program.functions[initializer];
                function.origin = self.units[declaration.unit].origin;
                function.differentiability = Differentiability::Unmarked;
                function.body = value.returned();
                let global = self.program.globals.alloc(Global {
                    name: name.into(),
                    span,
                    ty,
                    is_const,
                    is_written: false,
                    initializer,
                });
                Expr::new(ExprKind::Global(global), ty, span)
            }
        }
    }
}
