//! The elementary functions of F32s, without branches. Each polynomial is a minimax fit, whose own error is
//! under a fifth of a unit in the last place of the result.

use super::expression::Vector;
use dreamc_ir::Unary;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

/// Beyond this, an angle needs more digits of pi than [`Angle`] has.
const LARGEST_ANGLE: f32 = 131072.0;
/// Up to this, an exponential is a normal number.
const LARGEST_EXPONENT: f32 = 86.0;

/// Adding this rounds a small number to an integer, which the sum's lowest bits then hold.
const ROUNDER: f32 = 12582912.0;

const FRAC_PI_2_PARTS: [f32; 3] = [FRAC_PI_2, -4.371139e-8, -1.7151245e-15];
/// What rounding took from the constants of these names.
const LN_2_REST: f32 = -1.9046542e-9;
const LOG2_E_REST: f32 = 1.925963e-8;

/// `(sin x - x) / x^3` and `(cos x - 1) / x^2` in `x^2`, a little beyond pi / 4.
const SIN: [f32; 3] = [-0.16666654, 0.008332104, -0.00019507474];
const COS: [f32; 4] = [-0.5, 0.041666646, -0.0013887294, 2.442943e-5];
/// `(e^x - 1 - x) / x^2` within ln 2 / 2, and `(2^x - 1) / x` within 1 / 2.
const EXP: [f32; 5] = [0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820743];
const EXP2: [f32; 6] = [LN_2, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.0001532931];
/// `(ln(1 + x) - x) / x^2`, for `1 + x` from sqrt(1 / 2) to sqrt(2).
const LOG: [f32; 9] = [
    -0.49999988,
    0.33333325,
    -0.250016,
    0.20002,
    -0.16608763,
    0.14181218,
    -0.13244687,
    0.1290852,
    -0.07622899,
];
/// `(tanh x - x) / x^3` in `x^2`, up to 0.625.
const TANH: [f32; 5] = [-0.3333328, 0.13331409, -0.053736918, 0.020629836, -0.005694468];
/// `erf x / x - 1` in `x^2` up to 1, and `ln(1 - erf x)` in `x - 1` from there to 4.
const ERF: [f32; 7] =
    [0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-5];
const ERF_TAIL: [f32; 8] = [
    -1.8496056,
    -2.638962,
    -0.84319556,
    -0.041069444,
    0.008822193,
    -0.000549959,
    -0.0005279822,
    0.0001487124,
];

/// The arguments that a formula must serve. Both forms give the same bits for a usual one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Domain {
    /// Those that are not [`is_unusual`].
    Usual,
    /// All but unusual angles.
    Whole,
}

pub(super) type Formula = for<'a, 'f> fn(Vector<'a, 'f>, Domain) -> Vector<'a, 'f>;

pub(super) fn of(op: Unary) -> Option<Formula> {
    Some(match op {
        Unary::Sin => |x, _| Angle::of(x).sin(),
        Unary::Cos => |x, _| Angle::of(x).cos(),
        Unary::Tan => |x, _| Angle::of(x).tan(),
        Unary::Exp => exp,
        Unary::Exp2 => exp2,
        Unary::Log => |x, domain| logarithm(x, domain, Split::ln),
        Unary::Log2 => |x, domain| logarithm(x, domain, Split::log2),
        Unary::Tanh => |x, domain| tanh(x.abs(), domain).flipped_by(x.to_bits()),
        Unary::TanhSlope => tanh_slope,
        Unary::Sigmoid => sigmoid,
        Unary::Softplus => softplus,
        Unary::Erf => |x, _| erf(x.abs()).flipped_by(x.to_bits()),
        _ => return None,
    })
}

pub(super) fn takes_angle(op: Unary) -> bool {
    matches!(op, Unary::Sin | Unary::Cos | Unary::Tan)
}

/// `None` if every argument is usual.
pub(super) fn is_unusual<'a, 'f>(op: Unary, x: Vector<'a, 'f>) -> Option<Vector<'a, 'f>> {
    let largest = match op {
        Unary::Erf => return None,
        Unary::Log | Unary::Log2 => return Some(x.at_least(f32::MIN_POSITIVE).at_most(f32::MAX).unequal(x)),
        _ if takes_angle(op) => LARGEST_ANGLE,
        Unary::Tanh | Unary::TanhSlope => LARGEST_EXPONENT / 2.0,
        _ => LARGEST_EXPONENT,
    };
    Some(x.splat(largest).less(x.abs()))
}

/// The size of an angle as whole quarter turns, and the sine and cosine of the rest.
struct Angle<'a, 'f> {
    whole: Vector<'a, 'f>,
    quarters: Vector<'a, 'f>,
    sin: Vector<'a, 'f>,
    cos: Vector<'a, 'f>,
}

impl<'a, 'f> Angle<'a, 'f> {
    /// By Cody and Waite's reduction.
    fn of(whole: Vector<'a, 'f>) -> Self {
        let raised = whole.abs().fma(FRAC_2_PI, ROUNDER);
        let quarters = raised - ROUNDER;
        let rest = FRAC_PI_2_PARTS.iter().fold(whole.abs(), |rest, part| quarters.fma(-part, rest));
        let square = rest * rest;
        Self {
            whole,
            quarters: raised.to_bits(),
            sin: (square * rest).fma(square.polynomial(&SIN), rest),
            cos: square.fma(square.polynomial(&COS), 1.0),
        }
    }

    /// `yes` after an odd number of quarter turns.
    fn if_odd(&self, yes: Vector<'a, 'f>, no: Vector<'a, 'f>) -> Vector<'a, 'f> {
        ((self.quarters << 31) >> 31).select(yes, no)
    }

    fn sin(&self) -> Vector<'a, 'f> {
        self.if_odd(self.cos, self.sin).flipped_by((self.quarters << 30) ^ self.whole.to_bits())
    }

    fn cos(&self) -> Vector<'a, 'f> {
        self.if_odd(self.sin, self.cos).flipped_by((self.quarters + 1) << 30)
    }

    fn tan(&self) -> Vector<'a, 'f> {
        self.sin() / self.cos()
    }
}

/// `(1 + excess) * 2^n`, where `raised` is `n + ROUNDER`.
fn scaled<'a, 'f>(excess: Vector<'a, 'f>, raised: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let power = |n: Vector<'a, 'f>| ((n + 127) << 23).as_floats();
    if domain == Domain::Usual {
        let factor = power(raised.to_bits());
        return excess.fma(factor, factor);
    }
    // Two factors reach subnormals and infinity, which one could not.
    let n = raised.to_bits() - ROUNDER.to_bits() as i32;
    let factor = power(n >> 1);
    excess.fma(factor, factor) * power(n - (n >> 1))
}

fn exp<'a, 'f>(x: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let x = if domain == Domain::Usual { x } else { x.at_least(-105.0).at_most(89.0) };
    let raised = x.fma(LOG2_E, ROUNDER);
    let whole = raised - ROUNDER;
    let rest = whole.fma(-LN_2_REST, whole.fma(-LN_2, x));
    scaled((rest * rest).fma(rest.polynomial(&EXP), rest), raised, domain)
}

fn exp2<'a, 'f>(x: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let x = if domain == Domain::Usual { x } else { x.at_least(-152.0).at_most(129.0) };
    let raised = x + ROUNDER;
    let rest = x - (raised - ROUNDER);
    scaled(rest * rest.polynomial(&EXP2), raised, domain)
}

/// `2^exponent * (1 + fraction)`, where `ln(1 + fraction)` is `fraction + fraction^2 * bend`.
struct Split<'a, 'f> {
    exponent: Vector<'a, 'f>,
    fraction: Vector<'a, 'f>,
    bend: Vector<'a, 'f>,
}

impl<'a, 'f> Split<'a, 'f> {
    /// For a positive normal number.
    fn of(x: Vector<'a, 'f>) -> Self {
        let least = FRAC_1_SQRT_2.to_bits() as i32;
        let above = x.to_bits() - least;
        let fraction = ((above & 0x7f_ffff) + least).as_floats() - 1.0;
        Self { exponent: (above >> 23).converted(), fraction, bend: fraction.polynomial(&LOG) }
    }

    fn ln(self) -> Vector<'a, 'f> {
        let Self { exponent, fraction, bend } = self;
        exponent.fma(LN_2, (fraction * fraction).fma(bend, exponent.fma(LN_2_REST, fraction)))
    }

    fn log2(self) -> Vector<'a, 'f> {
        let Self { exponent, fraction, bend } = self;
        fraction.fma(LOG2_E, fraction * (fraction * LOG2_E).fma(bend, LOG2_E_REST)) + exponent
    }
}

fn logarithm<'a, 'f>(
    x: Vector<'a, 'f>,
    domain: Domain,
    of: fn(Split<'a, 'f>) -> Vector<'a, 'f>,
) -> Vector<'a, 'f> {
    if domain == Domain::Usual {
        return of(Split::of(x));
    }
    let is_subnormal = x.less(f32::MIN_POSITIVE);
    let split = Split::of(is_subnormal.select(x * 8388608.0, x));
    let finite = of(Split { exponent: split.exponent - is_subnormal.select(23.0, 0.0), ..split });
    let not_positive = x.unequal(0.0).select(f32::NAN, f32::NEG_INFINITY);
    x.splat(0.0).less(x).select(x.less(f32::INFINITY).select(finite, x), not_positive)
}

/// For `x` without a sign, as with `erf`.
fn tanh<'a, 'f>(x: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let square = x * x;
    let far = x.splat(1.0) - x.splat(2.0) / (exp(x + x, domain) + 1.0);
    x.less(0.625).select((square * x).fma(square.polynomial(&TANH), x), far)
}

fn tanh_slope<'a, 'f>(x: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let small = exp(x.abs() * -2.0, domain);
    small * 4.0 / small.fma(small + 2.0, 1.0)
}

fn sigmoid<'a, 'f>(x: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let small = exp(-x.abs(), domain);
    x.less(0.0).select(small, 1.0) / (small + 1.0)
}

fn softplus<'a, 'f>(x: Vector<'a, 'f>, domain: Domain) -> Vector<'a, 'f> {
    let small = exp(-x.abs(), domain);
    let sum = small + 1.0;
    // The second term puts back what the sum rounded away.
    x.at_least(0.0) + (Split::of(sum).ln() + (small - (sum - 1.0)) / sum)
}

fn erf<'a, 'f>(x: Vector<'a, 'f>) -> Vector<'a, 'f> {
    let far = x.splat(1.0) - exp((x.at_most(4.0) - 1.0).polynomial(&ERF_TAIL), Domain::Usual);
    x.less(1.0).select(x.fma((x * x).polynomial(&ERF), x), far)
}
