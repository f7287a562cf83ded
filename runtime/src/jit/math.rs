//! The float functions that have no instruction. They are the system's, which are the fastest.
#![allow(unsafe_code)]

use dreamc_ir::{Binary, Scalar, Unary};

/// The address of the C library's function on F32 or F64, which compiled code calls directly.
macro_rules! from_c {
    ($scalar:expr, $single:ident, $double:ident, ($($arg:ident),*)) => {{
        // SAFETY: C defines them with these types, and the standard library links them.
        unsafe extern "C" {
            fn $single($($arg: f32),*) -> f32;
            fn $double($($arg: f64),*) -> f64;
        }
        if $scalar == Scalar::F32 { $single as *const () } else { $double as *const () }
    }};
}

/// The same for a function that C lacks.
macro_rules! written {
    ($scalar:expr, |$x:ident| $body:expr) => {{
        extern "C" fn single($x: f32) -> f32 {
            $body
        }
        extern "C" fn double($x: f64) -> f64 {
            $body
        }
        if $scalar == Scalar::F32 { single as *const () } else { double as *const () }
    }};
}

pub(super) fn unary(op: Unary, scalar: Scalar) -> *const () {
    match op {
        Unary::Exp => from_c!(scalar, expf, exp, (x)),
        Unary::Exp2 => from_c!(scalar, exp2f, exp2, (x)),
        Unary::Log => from_c!(scalar, logf, log, (x)),
        Unary::Log2 => from_c!(scalar, log2f, log2, (x)),
        Unary::Log10 => from_c!(scalar, log10f, log10, (x)),
        Unary::Sin => from_c!(scalar, sinf, sin, (x)),
        Unary::Cos => from_c!(scalar, cosf, cos, (x)),
        Unary::Tan => from_c!(scalar, tanf, tan, (x)),
        Unary::Asin => from_c!(scalar, asinf, asin, (x)),
        Unary::Acos => from_c!(scalar, acosf, acos, (x)),
        Unary::Atan => from_c!(scalar, atanf, atan, (x)),
        Unary::Sinh => from_c!(scalar, sinhf, sinh, (x)),
        Unary::Cosh => from_c!(scalar, coshf, cosh, (x)),
        Unary::Tanh => from_c!(scalar, tanhf, tanh, (x)),
        Unary::TanhSlope => written!(scalar, |x| x.cosh().recip().powi(2)),
        Unary::Sigmoid => written!(scalar, |x| {
            let small = (-x.abs()).exp();
            (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
        }),
        Unary::Softplus => written!(scalar, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        Unary::Erf => from_c!(scalar, erff, erf, (x)),
        _ => unreachable!("`{}` is translated to instructions", op.name()),
    }
}

pub(super) fn binary(op: Binary, scalar: Scalar) -> *const () {
    match op {
        Binary::Remainder => from_c!(scalar, fmodf, fmod, (x, y)),
        Binary::Pow => from_c!(scalar, powf, pow, (x, y)),
        Binary::Atan2 => from_c!(scalar, atan2f, atan2, (y, x)),
        _ => unreachable!("`{}` is translated to instructions", op.name()),
    }
}
