//! Marks the words whose part only the tree can tell.

use crate::words::{Brace, Entry, Role, Word};
use dreamc_diagnostics::Span;
use dreamc_syntax::Kind;
use dreamc_syntax::ast::{self, ExprKind, ItemKind, LoopKind, MemberKind, StmtKind, TypeKind};

pub fn mark(words: &mut [Word], file: &ast::File) {
    let mut marker = Marker { words };
    if let Some(line) = &file.module {
        marker.start(line.span, Role::Starts(Entry::Heading));
        marker.attributes(&line.attributes, true);
    }
    for import in &file.imports {
        marker.start(import.span, Role::Starts(Entry::Heading));
    }
    file.items.iter().for_each(|item| marker.item(item));
    // What is no operator encloses types.
    for word in words.iter_mut().filter(|word| !matches!(word.role, Role::Infix | Role::Joined)) {
        match word.kind {
            Kind::Less => word.kind = Kind::TypesOpen,
            Kind::Greater | Kind::GreaterJoined => word.kind = Kind::TypesClose,
            _ => {}
        }
    }
}

struct Marker<'w, 'a> {
    words: &'w mut [Word<'a>],
}

impl Marker<'_, '_> {
    /// The first word at or after `offset`.
    fn at(&self, offset: u32) -> usize {
        self.words.partition_point(|word| word.start < offset)
    }

    fn start(&mut self, span: Span, role: Role) {
        let mut index = self.at(span.start);
        // The parser drops these words, and so they lie outside the span.
        if index > 0 && matches!(self.words[index - 1].text, "unchecked" | "unmanaged" | "borrow") {
            let is_dropped = self.words[index - 1].role == Role::Plain
                && (index < 2 || matches!(self.words[index - 2].text, ";" | "{" | "}"));
            index -= usize::from(is_dropped);
        }
        self.words[index].role = role;
    }

    /// Marks the operator that stands between two operands.
    fn infix(&mut self, left: &ast::Expr, right: &ast::Expr) {
        let (first, end) = (self.at(left.span.end), self.at(right.span.start));
        for index in first..end {
            self.words[index].role = if index == first { Role::Infix } else { Role::Joined };
        }
    }

    fn attributes(&mut self, attributes: &[ast::Attribute], needs_line: bool) {
        for attribute in attributes {
            self.expressions(&attribute.arguments);
            let next = self.at(attribute.span.end);
            self.words[next].role = Role::AfterAttribute { needs_line };
        }
    }

    fn item(&mut self, item: &ast::Item) {
        self.start(item.span, Role::Starts(Entry::Declaration));
        self.attributes(&item.attributes, true);
        match &item.kind {
            ItemKind::Function(function) => self.function(function),
            ItemKind::Global(binding) => self.binding(binding),
            ItemKind::Struct(record) | ItemKind::Class(record) => {
                self.generics(&record.generics);
                self.parameters(record.header.as_deref().unwrap_or_default());
                self.members(&record.members);
            }
            ItemKind::Enum(declaration) => {
                self.generics(&declaration.generics);
                for variant in &declaration.variants {
                    self.start(variant.span, Role::Starts(Entry::Listed));
                    self.types(variant.fields.iter().map(|field| &field.ty));
                    self.expressions(&variant.value);
                }
                self.members(&declaration.members);
            }
            ItemKind::Extend(extend) => {
                self.generics(&extend.generics);
                self.start(extend.target.span, Role::Spaced);
                self.ty(&extend.target);
                self.members(&extend.members);
            }
            ItemKind::Alias(alias) => {
                self.generics(&alias.generics);
                self.ty(&alias.ty);
            }
            ItemKind::Error => {}
        }
    }

    fn members(&mut self, members: &[ast::Member]) {
        for member in members {
            self.start(member.span, Role::Starts(Entry::Declaration));
            self.attributes(&member.attributes, !matches!(member.kind, MemberKind::Field(_)));
            match &member.kind {
                MemberKind::Field(field) => {
                    self.types(&field.ty);
                    self.expressions(&field.value);
                }
                MemberKind::Function(_, function) => self.function(function),
                MemberKind::Error => {}
            }
        }
    }

    fn function(&mut self, function: &ast::Function) {
        // An operator's symbol is spaced like any other name.
        let (first, end) = (self.at(function.name.span.start), self.at(function.name.span.end));
        for index in first..end {
            self.words[index].kind = Kind::Name;
            if index > first {
                self.words[index].role = Role::Joined;
            }
        }
        self.generics(&function.generics);
        self.parameters(&function.parameters);
        self.types(&function.result);
        function.body.iter().for_each(|body| self.statements(body));
    }

    fn generics(&mut self, generics: &[ast::Generic]) {
        for generic in generics {
            if let ast::GenericKind::Constant(ty) = &generic.kind {
                self.ty(ty);
            }
        }
    }

    fn parameters(&mut self, parameters: &[ast::Parameter]) {
        for parameter in parameters {
            self.expressions(parameter.attributes.iter().flat_map(|attribute| &attribute.arguments));
            self.ty(&parameter.ty);
            self.expressions(&parameter.default);
        }
    }

    fn types<'t>(&mut self, types: impl IntoIterator<Item = &'t ast::Type>) {
        types.into_iter().for_each(|ty| self.ty(ty));
    }

    fn ty(&mut self, ty: &ast::Type) {
        match &ty.kind {
            TypeKind::Named { arguments: parts, .. } | TypeKind::Tuple(parts) => self.types(parts),
            TypeKind::Array(element) => self.ty(element),
            TypeKind::FixedArray { element, length } => {
                self.ty(element);
                self.expression(length);
            }
            TypeKind::Function { parameters, result } => {
                self.types(parameters.iter().map(|parameter| &parameter.ty).chain(result.as_deref()));
            }
            TypeKind::Constant(_) | TypeKind::Error => {}
        }
    }

    fn binding(&mut self, binding: &ast::Let) {
        self.types(&binding.ty);
        self.expression(&binding.value);
    }

    fn statements(&mut self, block: &ast::Block) {
        block.statements.iter().for_each(|statement| self.entry(statement, Role::Starts(Entry::Statement)));
    }

    /// A lone `;` stays with what it follows.
    fn entry(&mut self, statement: &ast::Stmt, role: Role) {
        if self.words[self.at(statement.span.start)].kind != Kind::Semicolon {
            self.start(statement.span, role);
        }
        self.statement(statement);
    }

    /// Braces of this kind, or the one statement in their place.
    fn body(&mut self, block: &ast::Block, brace: Brace, role: Role) {
        let first = self.at(block.span.start);
        if self.words[first].kind == Kind::BraceOpen {
            self.words[first].brace = brace;
            self.statements(block);
        } else {
            block.statements.iter().for_each(|statement| self.entry(statement, role));
        }
    }

    /// Marks the keyword that follows `block` in the statement that starts at `owner`.
    fn continues(&mut self, block: &ast::Block, owner: usize) {
        let keyword = self.at(block.span.end);
        self.words[keyword].role = Role::Continues(owner);
    }

    fn statement(&mut self, statement: &ast::Stmt) {
        let first = self.at(statement.span.start);
        match &statement.kind {
            StmtKind::Let(binding) => self.binding(binding),
            StmtKind::Expr(value) | StmtKind::Return(Some(value)) => self.expression(value),
            StmtKind::Block(block) => self.statements(block),
            StmtKind::If { .. } => self.branches(statement, first),
            StmtKind::Loop { kind, body, .. } => {
                match &**kind {
                    LoopKind::While(condition) => self.expression(condition),
                    LoopKind::DoWhile(condition) => {
                        self.continues(body, first);
                        self.expression(condition);
                    }
                    LoopKind::For { start, condition, step } => {
                        start.iter().for_each(|statement| self.statement(statement));
                        self.expressions(condition.iter().chain(step));
                    }
                    LoopKind::ForIn { ty, source, .. } => {
                        self.types(ty);
                        self.expression(source);
                    }
                }
                self.body(body, Brace::Statement, Role::Body);
            }
            StmtKind::Switch { subject, cases } => {
                self.expression(subject);
                for case in cases {
                    self.start(case.span, Role::Starts(Entry::CaseLabel));
                    self.expressions(&case.labels);
                    let entry = Entry::CaseStatement { is_alone: case.body.statements.len() == 1 };
                    case.body
                        .statements
                        .iter()
                        .for_each(|statement| self.entry(statement, Role::Starts(entry)));
                }
            }
            StmtKind::Return(None) | StmtKind::Break(_) | StmtKind::Continue(_) | StmtKind::Error => {}
        }
    }

    fn branches(&mut self, mut statement: &ast::Stmt, first: usize) {
        while let StmtKind::If { condition, then, otherwise } = &statement.kind {
            self.expression(condition);
            self.body(then, Brace::Branch(first), Role::Body);
            let Some(otherwise) = otherwise else { return };
            self.continues(then, first);
            match &otherwise.statements[..] {
                [chained] if self.words[self.at(otherwise.span.start)].kind == Kind::If => {
                    self.start(chained.span, Role::Spaced);
                    statement = chained;
                }
                _ => return self.body(otherwise, Brace::Branch(first), Role::Body),
            }
        }
    }

    fn expressions<'e>(&mut self, expressions: impl IntoIterator<Item = &'e ast::Expr>) {
        expressions.into_iter().for_each(|expression| self.expression(expression));
    }

    fn expression(&mut self, expression: &ast::Expr) {
        use ExprKind::*;
        match &expression.kind {
            // An interpolated string is kept as it is.
            Literal(_) | Interpolation(_) | Name(_) | This | Error => {}
            Tuple(parts) | Array(parts) => self.expressions(parts),
            Repeat { value: left, count: right } | Range { start: left, end: right } => {
                self.expressions([&**left, right]);
            }
            Member { base: inner, .. }
            | TupleField { base: inner, .. }
            | Unary { operand: inner, .. }
            | Cast { operand: inner, .. }
            | Step { target: inner, .. }
            | Await(inner)
            | Try(inner)
            | NameOf(inner)
            | TypeOf(inner) => self.expression(inner),
            Instantiate { base, arguments } => {
                self.expression(base);
                self.types(arguments);
            }
            Call { callee, arguments } => {
                self.expression(callee);
                self.expressions(arguments.iter().map(|argument| &argument.value));
            }
            Index { base, indices } => {
                self.expression(base);
                self.expressions(indices);
            }
            Binary { left, right, .. }
            | Coalesce { option: left, fallback: right }
            | Assign { target: left, value: right, .. } => {
                self.infix(left, right);
                self.expressions([&**left, right]);
            }
            Conditional { condition, then, otherwise } => {
                self.infix(condition, then);
                self.infix(then, otherwise);
                self.expressions([&**condition, then, otherwise]);
            }
            Lambda(lambda) => {
                self.types(
                    lambda.parameters.iter().flat_map(|parameter| &parameter.ty).chain(&lambda.result),
                );
                self.after_arrow(&lambda.body, Brace::Operand);
            }
            Switch { subject, arms } => {
                self.expression(subject);
                let opener = self.at(subject.span.end);
                self.words[opener].brace = Brace::Operand;
                for arm in arms {
                    self.start(arm.span, Role::Starts(Entry::Listed));
                    self.expressions(&arm.guard);
                    self.after_arrow(&arm.body, Brace::Statement);
                }
            }
            SizeOf(ty) | AlignOf(ty) => self.ty(ty),
        }
    }

    fn after_arrow(&mut self, body: &ast::Body, brace: Brace) {
        match body {
            ast::Body::Expr(value) => self.expression(value),
            ast::Body::Block(block) => self.body(block, brace, Role::Plain),
        }
    }
}
