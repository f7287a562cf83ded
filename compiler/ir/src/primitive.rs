//! The table of scalar primitives: each one's name, and the scalars that it takes.
//!
//! Operands and result share one type, except that comparisons yield `Bool`. Integers wrap. Every
//! float operation rounds to its own type.

use crate::Scalar;

fn float(scalar: Scalar) -> bool {
    scalar.is_float()
}

fn single(scalar: Scalar) -> bool {
    scalar == Scalar::F32
}

fn integer(scalar: Scalar) -> bool {
    scalar.is_integer()
}

fn number(scalar: Scalar) -> bool {
    scalar != Scalar::Bool
}

fn bits(scalar: Scalar) -> bool {
    !scalar.is_float()
}

fn any(_: Scalar) -> bool {
    true
}

macro_rules! primitives {
    ($table:ident { $($(#[$doc:meta])* $variant:ident $name:literal $accepts:ident,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $table {
            $($(#[$doc])* $variant,)*
        }

        impl $table {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in printed IR, and in the standard library's `@intrinsic`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|op| op.name() == name)
            }

            pub fn accepts(self, scalar: Scalar) -> bool {
                match self {
                    $(Self::$variant => $accepts(scalar),)*
                }
            }
        }
    };
}

primitives!(Unary {
    Negate "negate" number,
    /// Logical on `Bool`, bitwise on integers.
    Not "not" bits,
    Abs "abs" number,
    Sqrt "sqrt" float,
    Rsqrt "rsqrt" float,
    Exp "exp" float,
    Exp2 "exp2" float,
    Log "log" float,
    Log2 "log2" float,
    Log10 "log10" float,
    Sin "sin" float,
    Cos "cos" float,
    Tan "tan" float,
    Asin "asin" float,
    Acos "acos" float,
    Atan "atan" float,
    Sinh "sinh" float,
    Cosh "cosh" float,
    /// Of a large argument: its limit, never NaN.
    Tanh "tanh" float,
    /// `1 - tanh(x)^2`, without the cancellation.
    TanhSlope "tanh_slope" float,
    Sigmoid "sigmoid" float,
    Softplus "softplus" float,
    Erf "erf" float,
    /// These three are single instructions of a GPU, which may take a subnormal for zero. Made by plans.
    FastExp2 "fast_exp2" single,
    FastLog2 "fast_log2" single,
    FastReciprocal "fast_reciprocal" single,
    Floor "floor" float,
    Ceil "ceil" float,
    /// Ties go to even.
    Round "round" float,
    Trunc "trunc" float,
    CountOnes "count_ones" integer,
    /// The operand without its derivative. Of a place or buffer: a view whose reads and writes
    /// are detached. Gone once differentiation is over.
    Detach "detach" float,
});

primitives!(Binary {
    Add "add" number,
    Subtract "subtract" number,
    Multiply "multiply" number,
    /// Integers round toward zero, and `MIN / -1` wraps. An integer `x / 0` faults, giving `x`.
    Divide "divide" number,
    /// Has the dividend's sign. An integer `x % 0` faults, giving 0.
    Remainder "remainder" number,
    /// If one operand is NaN, the other.
    Min "min" number,
    /// If one operand is NaN, the other.
    Max "max" number,
    And "and" bits,
    Or "or" bits,
    Xor "xor" bits,
    /// The count is masked to the type's width.
    ShiftLeft "shift_left" integer,
    /// The count is masked to the type's width. Arithmetic for signed types.
    ShiftRight "shift_right" integer,
    /// As in C, for negative bases and for zeros too.
    Pow "pow" float,
    /// `atan2(y, x)`.
    Atan2 "atan2" float,
    /// `slope * change`, but zero if `change` is zero, even when `slope` is infinite or NaN. It
    /// exists only during differentiation.
    Scale "scale" float,
});

primitives!(Compare {
    Equal "equal" any,
    /// True if an operand is NaN; all other comparisons are false then.
    NotEqual "not_equal" any,
    Less "less" number,
    LessEqual "less_equal" number,
    Greater "greater" number,
    GreaterEqual "greater_equal" number,
});

impl Binary {
    pub fn is_commutative(self) -> bool {
        use Binary::*;
        matches!(self, Add | Multiply | Min | Max | And | Or | Xor)
    }
}

impl Compare {
    /// The comparison that holds with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Less => Self::Greater,
            Self::LessEqual => Self::GreaterEqual,
            Self::Greater => Self::Less,
            Self::GreaterEqual => Self::LessEqual,
        }
    }

    /// The opposite comparison, for operands that cannot be NaN.
    pub fn inverted(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::GreaterEqual,
            Self::LessEqual => Self::Greater,
            Self::Greater => Self::LessEqual,
            Self::GreaterEqual => Self::Less,
        }
    }
}
