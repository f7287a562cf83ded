//! The float functions that have no instruction. They are the system's, which are the fastest.

use dreamc_ir::{Binary, Scalar, Unary};

/// The address of a C function on F32 or F64, whose body is `$single` or `$double`.
macro_rules! at_width {
    ($scalar:expr, |$($arg:ident),*| $body:expr) => {
        at_width!($scalar, |$($arg),*| $body, $body)
    };
    ($scalar:expr, |$($arg:ident),*| $single:expr, $double:expr) => {{
        extern "C" fn single($($arg: f32),*) -> f32 {
            $single
        }
        extern "C" fn double($($arg: f64),*) -> f64 {
            $double
        }
        if $scalar == Scalar::F32 { single as *const () } else { double as *const () }
    }};
}

pub(super) fn unary(op: Unary, scalar: Scalar) -> *const () {
    match op {
        Unary::Exp => at_width!(scalar, |x| x.exp()),
        Unary::Exp2 => at_width!(scalar, |x| x.exp2()),
        Unary::Log => at_width!(scalar, |x| x.ln()),
        Unary::Log2 => at_width!(scalar, |x| x.log2()),
        Unary::Log10 => at_width!(scalar, |x| x.log10()),
        Unary::Sin => at_width!(scalar, |x| x.sin()),
        Unary::Cos => at_width!(scalar, |x| x.cos()),
        Unary::Tan => at_width!(scalar, |x| x.tan()),
        Unary::Asin => at_width!(scalar, |x| x.asin()),
        Unary::Acos => at_width!(scalar, |x| x.acos()),
        Unary::Atan => at_width!(scalar, |x| x.atan()),
        Unary::Sinh => at_width!(scalar, |x| x.sinh()),
        Unary::Cosh => at_width!(scalar, |x| x.cosh()),
        Unary::Tanh => at_width!(scalar, |x| x.tanh()),
        Unary::Erf => at_width!(scalar, |x| libm::erff(x), libm::erf(x)),
        _ => unreachable!("`{}` is translated to instructions", op.name()),
    }
}

pub(super) fn binary(op: Binary, scalar: Scalar) -> *const () {
    match op {
        Binary::Remainder => at_width!(scalar, |x, y| x % y),
        Binary::Pow => at_width!(scalar, |x, y| x.powf(y)),
        Binary::Atan2 => at_width!(scalar, |y, x| y.atan2(x)),
        _ => unreachable!("`{}` is translated to instructions", op.name()),
    }
}
