//! What the grammar's actions call to build expressions and statements.

use crate::precedence::{Infix, Operands};
use crate::report::Report;
use dreamc_diagnostics::{Diagnostic, FileId, Origin, Span};
use dreamc_syntax::ast::*;
use dreamc_syntax::format::Format;
use dreamc_syntax::{Token, codes, literal};
use std::cell::Cell;

pub struct Context<'a> {
    file: FileId,
    pub(crate) source: &'a str,
    pub(crate) origin: Origin,
    pub(crate) tokens: &'a [Token],
    pub(crate) report: Report<'a>,
    /// Where the parser last took up again after an error.
    pub(crate) resumed_at: u32,
    /// Ends the parser's input, once there are too many errors to be worth going on.
    pub(crate) gave_up: &'a Cell<bool>,
}

/// The body of a switch with labels, before it is cut into cases.
pub enum CaseEntry {
    Label(Vec<Expr>, Span),
    Statement(Stmt),
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        file: FileId,
        source: &'a str,
        origin: Origin,
        tokens: &'a [Token],
        report: Report<'a>,
        gave_up: &'a Cell<bool>,
    ) -> Self {
        Self { file, source, origin, tokens, report, resumed_at: 0, gave_up }
    }

    pub fn span(&self, start: u32, end: u32) -> Span {
        Span::new(self.file, start, end.max(start))
    }

    pub fn text(&self, span: Span) -> &'a str {
        &self.source[span.range()]
    }

    pub fn name(&self, start: u32, end: u32) -> Name {
        let span = self.span(start, end);
        Name { text: self.text(span).to_owned(), span }
    }

    pub fn expr(&self, start: u32, kind: ExprKind, end: u32) -> Expr {
        Expr { kind, span: self.span(start, end) }
    }

    pub fn statement(&self, start: u32, kind: StmtKind, end: u32) -> Stmt {
        Stmt { kind, span: self.span(start, end) }
    }

    pub fn pattern(&self, start: u32, kind: PatternKind, end: u32) -> Pattern {
        Pattern { kind, span: self.span(start, end) }
    }

    pub fn ty(&self, start: u32, kind: TypeKind, end: u32) -> Type {
        Type { kind, span: self.span(start, end) }
    }

    fn literal(&mut self, value: Result<Literal, Box<Diagnostic>>) -> ExprKind {
        value.map(ExprKind::Literal).unwrap_or_else(|error| {
            self.report.add(*error);
            ExprKind::Error
        })
    }

    pub fn number(&mut self, start: u32, end: u32) -> Expr {
        let span = self.span(start, end);
        Expr { kind: self.literal(literal::number(self.text(span), span)), span }
    }

    pub fn string(&mut self, start: u32, end: u32) -> ExprKind {
        let inside = self.span(start + 1, end - 1);
        self.literal(literal::unescape(self.text(inside), inside).map(Literal::String))
    }

    pub fn character(&mut self, start: u32, end: u32) -> ExprKind {
        let inside = self.span(start + 1, end - 1);
        self.literal(literal::character(self.text(inside), inside).map(Literal::Char))
    }

    pub fn text_piece(&mut self, start: u32, end: u32) -> Piece {
        let span = self.span(start, end);
        Piece::Text(literal::unescape(self.text(span), span).unwrap_or_else(|error| {
            self.report.add(*error);
            String::new()
        }))
    }

    pub fn format(&mut self, start: u32, end: u32) -> Format {
        let span = self.span(start + 1, end);
        Format::parse(self.text(span), span).unwrap_or_else(|error| {
            self.report.add(*error);
            Format::default()
        })
    }

    /// The operator of `+=` and its kin.
    pub fn compound(&self, start: u32) -> BinaryOp {
        match self.source.as_bytes()[start as usize] {
            b'+' => BinaryOp::Add,
            b'-' => BinaryOp::Subtract,
            b'*' => BinaryOp::Multiply,
            b'/' => BinaryOp::Divide,
            b'%' => BinaryOp::Remainder,
            b'&' => BinaryOp::BitAnd,
            b'|' => BinaryOp::BitOr,
            b'^' => BinaryOp::BitXor,
            _ => BinaryOp::ShiftLeft,
        }
    }

    /// The type of the cast that spans `(T)`.
    pub fn cast_type(&self, start: u32, end: u32) -> Box<Type> {
        let inside = self.text(self.span(start + 1, end));
        let (tokens, _) = dreamc_syntax::lex(self.file, inside);
        let span = tokens.first().map_or(self.span(0, 0), |token| token.span);
        let name = self.name(start + 1 + span.start, start + 1 + span.end);
        Box::new(Type { span: name.span, kind: TypeKind::Named { name, arguments: Vec::new() } })
    }

    pub fn tuple_field(&self, base: Expr, start: u32, end: u32) -> ExprKind {
        let index = self.text(self.span(start, end)).parse().unwrap_or(u32::MAX);
        ExprKind::TupleField { base: Box::new(base), index }
    }

    /// Arithmetic as a type argument.
    pub fn constant_type(&mut self, first: Expr, rest: Vec<(Infix, Span, Expr)>) -> Type {
        let value = Operands { first, rest }.grouped();
        Type { span: value.span, kind: TypeKind::Constant(Box::new(value)) }
    }

    pub fn labels_in_expression(&mut self, span: Span) -> ExprKind {
        let error = Diagnostic::error(codes::SYNTAX, "a switch with `case` labels has no value")
            .label(span, "it stands in an expression")
            .help("use patterns: `switch (x) { 1 | 2 => a, _ => b }`");
        self.report.add(error);
        ExprKind::Error
    }

    pub fn binding(&mut self, pattern: Pattern, ty: Option<Type>, value: Option<Expr>) -> Let {
        let value = value.unwrap_or_else(|| {
            let error = Diagnostic::error(codes::MISSING_VALUE, "a variable needs a first value")
                .label(pattern.span, "declared without one")
                .help("add `= value` before the `;`");
            self.report.add(error);
            Expr { kind: ExprKind::Error, span: pattern.span }
        });
        Let { is_const: false, pattern, ty, value }
    }
}

pub fn name_pattern(name: Name) -> PatternKind {
    if name.text == "_" { PatternKind::Wildcard } else { PatternKind::Name(name) }
}

/// The block that one statement stands for.
pub fn block_of(statement: Stmt) -> Block {
    match statement.kind {
        StmtKind::Block(block) => block,
        _ => Block { span: statement.span, statements: vec![statement] },
    }
}

pub fn expression_statement(value: Expr) -> Stmt {
    Stmt { span: value.span, kind: StmtKind::Expr(value) }
}

pub fn let_statement(binding: Let) -> Stmt {
    Stmt { span: binding.pattern.span.to(binding.value.span), kind: StmtKind::Let(Box::new(binding)) }
}

pub fn cases(entries: Vec<CaseEntry>) -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    for entry in entries {
        match (entry, cases.last_mut()) {
            (CaseEntry::Label(labels, span), _) => {
                cases.push(Case { labels, body: Block { statements: Vec::new(), span }, span });
            }
            (CaseEntry::Statement(statement), Some(case)) => {
                case.body.span = case.body.span.to(statement.span);
                case.body.statements.push(statement);
            }
            // The first label had an error.
            (CaseEntry::Statement(_), None) => {}
        }
    }
    cases
}

pub fn append<T>(mut list: Vec<T>, more: impl IntoIterator<Item = T>) -> Vec<T> {
    list.extend(more);
    list
}

/// What stands in a list for an entry that had an error, if anything does.
pub trait Recovered: Sized {
    fn recovered(span: Span) -> Option<Self>;
}

impl Recovered for Stmt {
    fn recovered(span: Span) -> Option<Self> {
        Some(Self { kind: StmtKind::Error, span })
    }
}

impl Recovered for CaseEntry {
    fn recovered(span: Span) -> Option<Self> {
        Stmt::recovered(span).map(Self::Statement)
    }
}

impl Recovered for Arm {
    fn recovered(span: Span) -> Option<Self> {
        let pattern = Pattern { kind: PatternKind::Error, span };
        Some(Self { pattern, guard: None, body: Body::Expr(Expr { kind: ExprKind::Error, span }), span })
    }
}
