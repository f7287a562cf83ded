//! The syntax tree.
//!
//! Primitive types (`int`, `void`) are ordinary names here. `Error` nodes stand where the parser
//! recovered from a mistake that it has already reported. Unsupported syntax is reported by the
//! parser and has no nodes.

mod expression;
mod item;
mod statement;

pub use expression::*;
pub use item::*;
pub use statement::*;

use dreamc_diagnostics::Span;

#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// Dotted names, as in `system.gpu` or `Option.Some`. Never empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub segments: Vec<Name>,
    pub span: Span,
}

impl Path {
    pub fn dotted(&self) -> String {
        self.segments.iter().map(|name| name.text.as_str()).collect::<Vec<_>>().join(".")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub kind: TypeKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TypeKind {
    /// `int`, `T`, `List<T>`. As a type argument, a bare name may also be a constant such as `N`.
    Named {
        name: Name,
        arguments: Vec<Type>,
    },
    /// `T[]`
    Array(Box<Type>),
    /// `[T; N]`
    FixedArray {
        element: Box<Type>,
        length: Box<Expr>,
    },
    /// Two or more elements.
    Tuple(Vec<Type>),
    /// `fun(A, ref B): R`
    Function {
        parameters: Vec<ParameterType>,
        result: Option<Box<Type>>,
    },
    /// Only as a type argument: the `16` of `GpuCoopVec<float, 16>`, or `N + 1`.
    Constant(Box<Expr>),
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ParameterType {
    pub by_ref: bool,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PatternKind {
    /// `_`
    Wildcard,
    /// A binding, or a variant without a payload such as `None`: only name resolution can tell.
    Name(Name),
    /// An `ExprKind::Literal`, or the negation of one.
    Literal(Box<Expr>),
    /// `low..high`, both included; each is as in `Literal`.
    Range {
        low: Box<Expr>,
        high: Box<Expr>,
    },
    Or(Vec<Pattern>),
    Tuple(Vec<Pattern>),
    /// `Some(x)`, `Option.Some(x)` or `Colour.Red`: it has a qualifier, or parentheses, or both.
    Variant {
        path: Path,
        fields: Option<Vec<Pattern>>,
    },
    Error,
}
