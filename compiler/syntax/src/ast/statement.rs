//! Statements.

use super::{Expr, Name, Pattern, Type};
use dreamc_diagnostics::Span;

/// Braces, or the single statement that stands in their place.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub statements: Vec<Stmt>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stmt {
    pub kind: StmtKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StmtKind {
    Let(Box<Let>),
    /// Includes assignments, and a pattern switch whose value is unused.
    Expr(Expr),
    Block(Block),
    /// `else if` is an `otherwise` that holds one `If`.
    If {
        condition: Expr,
        then: Block,
        otherwise: Option<Block>,
    },
    Loop {
        label: Option<Name>,
        kind: Box<LoopKind>,
        body: Block,
    },
    /// The switch with `case` labels.
    Switch {
        subject: Expr,
        cases: Vec<Case>,
    },
    Break(Option<Name>),
    Continue(Option<Name>),
    Return(Option<Expr>),
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Let {
    pub is_const: bool,
    /// Made of `Name`, `Wildcard` and `Tuple` only.
    pub pattern: Pattern,
    pub ty: Option<Type>,
    pub value: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LoopKind {
    While(Expr),
    DoWhile(Expr),
    /// `start` holds `Let` and `Expr` statements.
    For {
        start: Vec<Stmt>,
        condition: Option<Expr>,
        step: Vec<Expr>,
    },
    /// `pattern` is as in [`Let`].
    ForIn {
        pattern: Pattern,
        ty: Option<Type>,
        source: Expr,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    /// Empty for `default`.
    pub labels: Vec<Expr>,
    pub body: Block,
    /// Of `case 1, 2:` or `default:`.
    pub span: Span,
}
