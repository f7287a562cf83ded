//! What the arithmetic operations compute: the reference for folding and for every back end.

use crate::{Binary, Compare, Constant, Op, PairOp, Scalar, Unary};

impl Op {
    /// The result for constant operands; `None` if the operation is not arithmetic or would fault.
    pub fn evaluate(&self, args: &[Constant]) -> Option<Constant> {
        match (self, args) {
            (Op::Unary(op), &[x]) => op.evaluate(x),
            (Op::Binary(op), &[x, y]) => op.evaluate(x, y),
            (Op::Compare(op), &[x, y]) => op.evaluate(x, y).map(Constant::bool),
            (Op::Select, &[condition, yes, no]) => Some(if condition.as_bool()? { yes } else { no }),
            (Op::Convert(to), &[x]) => convert(x, *to),
            (Op::Bitcast(to), &[x]) => Some(Constant { item: (*to).into(), bits: x.bits }),
            (Op::PackHalves, &[low, high]) => {
                Some(Constant::integer(Scalar::U32, (high.bits << 16 | low.bits).into()))
            }
            (Op::Pair(PairOp::Half(half)), &[word]) => {
                Some(Constant { item: Scalar::F16.into(), bits: word.bits >> (16 * half) & 0xffff })
            }
            (Op::Fma, &[x, y, z]) => {
                let scalar = x.scalar()?;
                let (x, y, z) = (x.as_float()?, y.as_float()?, z.as_float()?);
                let fused = match scalar {
                    Scalar::F32 => libm::fmaf(x as f32, y as f32, z as f32).into(),
                    _ => libm::fma(x, y, z),
                };
                Some(Constant::float(scalar, fused))
            }
            // A double has the range for their squares.
            (Op::Norm, [first, ..]) if first.scalar()? == Scalar::F32 => {
                let squares = args.iter().map(|x| x.as_float().map(|x| x * x)).sum::<Option<f64>>()?;
                Some(Constant::float(Scalar::F32, squares.sqrt()))
            }
            (Op::Index { len }, &[base, index]) => {
                let (base, index, len) = (base.as_integer()?, index.as_integer()?, i128::from(*len));
                (base >= 0 && (0..len).contains(&index))
                    .then(|| Constant::integer(Scalar::I32, base * len + index))
            }
            _ => None,
        }
    }
}

impl Unary {
    /// The operation on a float, before rounding to a narrower type.
    pub fn of_float(self, x: f64) -> Option<f64> {
        Some(match self {
            Self::Negate => -x,
            Self::Abs => x.abs(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Exp => libm::exp(x),
            Self::Exp2 | Self::FastExp2 => libm::exp2(x),
            Self::Log => libm::log(x),
            Self::Log2 | Self::FastLog2 => libm::log2(x),
            Self::Log10 => libm::log10(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tan => libm::tan(x),
            Self::Asin => libm::asin(x),
            Self::Acos => libm::acos(x),
            Self::Atan => libm::atan(x),
            Self::Sinh => libm::sinh(x),
            Self::Cosh => libm::cosh(x),
            Self::Tanh => libm::tanh(x),
            Self::TanhSlope => libm::cosh(x).recip().powi(2),
            Self::Sigmoid => libm::exp(x.min(0.0)) / (1.0 + libm::exp(-x.abs())),
            Self::Softplus => x.max(0.0) + libm::log1p(libm::exp(-x.abs())),
            Self::FastReciprocal => x.recip(),
            Self::Erf => libm::erf(x),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Trunc => x.trunc(),
            Self::Detach => x,
            Self::Not | Self::CountOnes => return None,
        })
    }

    fn evaluate(self, x: Constant) -> Option<Constant> {
        let scalar = x.scalar()?;
        if let Some(x) = x.as_float() {
            return Some(Constant::float(scalar, self.of_float(x)?));
        }
        if let Some(x) = x.as_bool() {
            return (self == Self::Not).then(|| Constant::bool(!x));
        }
        let result = match self {
            Self::Negate => -x.as_integer()?,
            Self::Not => !x.as_integer()?,
            Self::Abs => x.as_integer()?.abs(),
            Self::CountOnes => x.bits.count_ones().into(),
            _ => return None,
        };
        Some(Constant::integer(scalar, result))
    }
}

impl Binary {
    /// The operation on floats, before rounding to a narrower type.
    pub fn of_floats(self, x: f64, y: f64) -> Option<f64> {
        Some(match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Scale if y == 0.0 => 0.0,
            Self::Multiply | Self::Scale => x * y,
            Self::Divide => x / y,
            Self::Remainder => x % y,
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::Pow => libm::pow(x, y),
            Self::Atan2 => libm::atan2(x, y),
            Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight => return None,
        })
    }

    fn evaluate(self, x: Constant, y: Constant) -> Option<Constant> {
        let scalar = x.scalar()?;
        if scalar.is_float() {
            return Some(Constant::float(scalar, self.of_floats(x.as_float()?, y.as_float()?)?));
        }
        let [x, y] = [x, y].map(|operand| operand.as_integer().unwrap_or(operand.bits.into()));
        let count = y as u32 & (scalar.bits() - 1);
        let result = match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x.wrapping_mul(y),
            Self::Divide => x.checked_div(y)?,
            Self::Remainder => x.checked_rem(y)?,
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::ShiftLeft => x << count,
            Self::ShiftRight => x >> count,
            Self::Pow | Self::Atan2 | Self::Scale => return None,
        };
        Some(Constant::integer(scalar, result))
    }
}

impl Compare {
    fn evaluate(self, x: Constant, y: Constant) -> Option<bool> {
        let order = match x.scalar()? {
            Scalar::Bool => x.bits.partial_cmp(&y.bits),
            scalar if scalar.is_float() => x.as_float()?.partial_cmp(&y.as_float()?),
            _ => x.as_integer()?.partial_cmp(&y.as_integer()?),
        };
        Some(order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterEqual => order.is_ge(),
        }))
    }
}

fn convert(x: Constant, to: Scalar) -> Option<Constant> {
    if let Some(x) = x.as_float() {
        if to.is_float() {
            return Some(Constant::float(to, x));
        }
        let magnitude = 1i128 << (to.bits() - u32::from(to.is_signed_integer()));
        let lowest = if to.is_signed_integer() { -magnitude } else { 0 };
        return Some(Constant::integer(to, (x as i128).clamp(lowest, magnitude - 1)));
    }
    let x = x.as_integer().or(x.as_bool().map(i128::from))?;
    Some(match to {
        // Going through a double would round a long twice.
        Scalar::F32 => Constant::float(to, (x as f32).into()),
        Scalar::F16 | Scalar::F64 => Constant::float(to, x as f64),
        _ => Constant::integer(to, x),
    })
}
