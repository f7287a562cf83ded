//! Expressions.

use super::{Block, Name, Pattern, Type};
use dreamc_diagnostics::Span;

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

/// Parentheses leave no node: they only widen the span of what they hold.
#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    /// `$"a{b}c"`
    Interpolation(Vec<Piece>),
    Name(Name),
    This,
    /// Two or more elements.
    Tuple(Vec<Expr>),
    /// `[a, b]`
    Array(Vec<Expr>),
    /// `[value; count]`
    Repeat {
        value: Box<Expr>,
        count: Box<Expr>,
    },
    Member {
        base: Box<Expr>,
        name: Name,
    },
    /// `t.0`
    TupleField {
        base: Box<Expr>,
        index: u32,
    },
    /// The `f<T>` of `f<T>(x)`, `a.f<T>(x)` or `List<T>.of(x)`; `base` is a `Name` or a `Member`.
    Instantiate {
        base: Box<Expr>,
        arguments: Vec<Type>,
    },
    Call {
        callee: Box<Expr>,
        arguments: Vec<Argument>,
    },
    /// There is at least one index; only a user's indexer takes more.
    Index {
        base: Box<Expr>,
        indices: Vec<Expr>,
    },
    /// `e.await`, or the older `await e`.
    Await(Box<Expr>),
    /// `e?`
    Try(Box<Expr>),
    Unary {
        op: UnaryOp,
        operand: Box<Expr>,
    },
    Cast {
        ty: Box<Type>,
        operand: Box<Expr>,
    },
    Binary {
        op: BinaryOp,
        op_span: Span,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// `option ?? fallback`
    Coalesce {
        option: Box<Expr>,
        fallback: Box<Expr>,
    },
    /// `start..end`
    Range {
        start: Box<Expr>,
        end: Box<Expr>,
    },
    Conditional {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// `target = value`, or `target op= value`.
    Assign {
        op: Option<BinaryOp>,
        target: Box<Expr>,
        value: Box<Expr>,
    },
    /// `++` (`op` is `Add`) or `--` (`Subtract`). The prefix form gives the new value.
    Step {
        op: BinaryOp,
        is_prefix: bool,
        target: Box<Expr>,
    },
    Lambda(Box<Lambda>),
    /// The switch with patterns.
    Switch {
        subject: Box<Expr>,
        arms: Vec<Arm>,
    },
    SizeOf(Box<Type>),
    AlignOf(Box<Type>),
    NameOf(Box<Expr>),
    TypeOf(Box<Expr>),
    Error,
}

/// Whether a number fits its type is for the checker to say, since `-2147483648` is a negation.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Bool(bool),
    Integer {
        value: u64,
        suffix: Option<IntegerSuffix>,
        is_decimal: bool,
    },
    /// The text rounded once to each width. `2f` and `1d` are floats too.
    Float {
        double: f64,
        single: f32,
        suffix: Option<FloatSuffix>,
    },
    Char(char),
    String(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntegerSuffix {
    Byte,
    Uint,
    Long,
    Ulong,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatSuffix {
    Half,
    Float,
    Double,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// `{value}`, or with a format, `{value:.3}`.
    Hole {
        value: Expr,
        format: Option<crate::format::Format>,
    },
}

/// `value`, `ref value` or `name: value`.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub name: Option<Name>,
    pub by_ref: bool,
    pub value: Expr,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lambda {
    pub is_async: bool,
    pub parameters: Vec<LambdaParameter>,
    pub result: Option<Type>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LambdaParameter {
    pub by_ref: bool,
    pub name: Name,
    pub ty: Option<Type>,
}

/// What follows `=>`.
#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Expr(Expr),
    Block(Block),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Body,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Negate,
    Plus,
    Not,
    Complement,
}

impl UnaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Negate => "-",
            Self::Plus => "+",
            Self::Not => "!",
            Self::Complement => "~",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    BitAnd,
    BitXor,
    BitOr,
    Remainder,
    Multiply,
    Divide,
    Add,
    Subtract,
    ShiftLeft,
    ShiftRight,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    And,
    Or,
}

impl BinaryOp {
    /// How tightly it binds. Operators of one level group from the left.
    pub fn level(self) -> u8 {
        match self {
            Self::BitAnd => 90,
            Self::BitXor => 85,
            Self::BitOr => 80,
            Self::Remainder => 55,
            Self::Multiply | Self::Divide => 50,
            Self::Add | Self::Subtract => 40,
            Self::ShiftLeft | Self::ShiftRight => 35,
            Self::Less
            | Self::LessEqual
            | Self::Greater
            | Self::GreaterEqual
            | Self::Equal
            | Self::NotEqual => 25,
            Self::And => 20,
            Self::Or => 10,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::BitAnd => "&",
            Self::BitXor => "^",
            Self::BitOr => "|",
            Self::Remainder => "%",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Add => "+",
            Self::Subtract => "-",
            Self::ShiftLeft => "<<",
            Self::ShiftRight => ">>",
            Self::Less => "<",
            Self::LessEqual => "<=",
            Self::Greater => ">",
            Self::GreaterEqual => ">=",
            Self::Equal => "==",
            Self::NotEqual => "!=",
            Self::And => "&&",
            Self::Or => "||",
        }
    }
}
