//! Operators that treat each cell by itself.

use super::Lowering::{Many, Map, One};
use super::call::{refuse, require};
use super::{ANY, Call, Operator, operator};
use crate::element::OnnxElement;
use crate::size::Size;
use crate::tensor::{Function, Op, Tensor};
use crate::{Element, Result};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

fn pair(call: &Call) -> Result<(Tensor, Tensor)> {
    Ok((call.input(0)?, call.input(1)?))
}

/// The default `alpha` and `beta` of an activation that a recurrent operator may name too.
pub(super) fn parameters(name: &str) -> &'static [f64] {
    match name {
        "LeakyRelu" => &[0.01],
        "ThresholdedRelu" | "Elu" | "Celu" | "Swish" => &[1.0],
        "HardSigmoid" => &[0.2, 0.5],
        "Affine" => &[1.0, 0.0],
        "ScaledTanh" => &[1.0, 1.0],
        _ => &[],
    }
}

pub(super) fn activate(name: &str, x: &Tensor, [alpha, beta]: [f64; 2]) -> Tensor {
    let below = |value: Tensor| x.unless(&x.at_most(0.0), value);
    match name {
        "Relu" => x.unless(&x.at_most(0.0), 0.0),
        "LeakyRelu" => below(x * alpha),
        "ThresholdedRelu" => x.unless(&x.at_most(alpha), 0.0),
        "Elu" => below(x.unary(Function::Expm1) * alpha),
        "Celu" => below((x / alpha).unary(Function::Expm1) * alpha),
        "Tanh" => x.tanh(),
        "ScaledTanh" => (x * beta).tanh() * alpha,
        "Affine" => x * alpha + beta,
        "Sigmoid" => x.sigmoid(),
        "HardSigmoid" => (x * alpha + beta).max(0.0).min(1.0),
        "HardSwish" => x * (x * (1.0 / 6.0) + 0.5).max(0.0).min(1.0),
        "Swish" => x * (x * alpha).sigmoid(),
        "Softsign" => x / (x.abs() + 1.0),
        "Softplus" => x.unary(Function::Softplus),
        "Mish" => x * x.unary(Function::Softplus).tanh(),
        _ => unreachable!("`{name}` is in no table"),
    }
}

/// Computes in `float` for `float16`.
fn widely(x: &Tensor, compute: impl FnOnce(&Tensor) -> Tensor) -> Result<Tensor> {
    Ok(compute(&x.widened()).cast(x.element))
}

fn activation(call: &mut Call) -> Result<Tensor> {
    let (name, defaults) = (call.name(), parameters(call.name()));
    let given = [0, 1].map(|k| call.float(["alpha", "beta"][k], defaults.get(k).copied().unwrap_or(0.0)));
    widely(&if name == "Relu" { call.input(0) } else { call.floats() }?, |x| activate(name, x, given))
}

fn gelu(call: &Call, x: &Tensor) -> Tensor {
    let step = match call.text("approximate", "none") {
        "tanh" => ((x + x.powf(3.0) * 0.044715) * FRAC_2_PI.sqrt()).tanh(),
        _ => (x * FRAC_1_SQRT_2).unary(Function::Erf),
    };
    x * 0.5 * (step + 1.0)
}

fn gated(call: &mut Call) -> Result<Tensor> {
    let values = call.input(1)?.widened();
    widely(&call.floats()?, |gate| match call.name() {
        "GeGLU" => gelu(call, gate) * values,
        _ => activate("Swish", gate, [call.float("alpha", 1.0), 0.0]) * values,
    })
}

fn selu(call: &mut Call) -> Result<Tensor> {
    let (alpha, gamma) = (call.float("alpha", 1.6732631921768188), call.float("gamma", 1.0507010221481323));
    widely(&call.floats()?, |x| activate("Elu", x, [alpha, 0.0]) * gamma)
}

fn shrink(call: &mut Call) -> Result<Tensor> {
    let (input, bias, limit) = (call.input(0)?, call.float("bias", 0.0), call.float("lambd", 0.5));
    let x = if input.element.is_float() { input.widened() } else { input.cast(Element::F64) };
    Ok((&x + bias).when(&x.below(-limit), (&x - bias).unless(&x.at_most(limit), 0.0)).cast(input.element))
}

fn variadic(call: &Call, function: Function) -> Result<Tensor> {
    let inputs = call.all_inputs()?;
    Ok(inputs[1..]
        .iter()
        .fold(inputs[0].widened(), |all, next| all.binary(function, next.widened()))
        .cast(inputs[0].element))
}

/// Its dividend and its divisor, which for integers may not be zero.
fn division(call: &mut Call) -> Result<(Tensor, Tensor)> {
    let (a, b) = pair(call)?;
    if b.element.is_integer() {
        call.forbid(&b.equals(0.0), || "an integer is divided by zero".into())?;
    }
    Ok((a, b))
}

fn power(call: &mut Call) -> Result<Tensor> {
    let (base, exponent) = pair(call)?;
    let single =
        exponent.known.as_deref().filter(|it| it.len() == 1 && it[0].is_fixed() && exponent.op == Op::Known);
    if base.element.is_float() {
        return widely(&base, |base| match single {
            Some(number) => base.powf(number[0].float()).with_rank(exponent.rank()),
            None => base.binary(Function::Power, exponent.cast(base.element)),
        });
    }
    let whole = base.binary(Function::Power, exponent.cast(base.element));
    if !exponent.element.is_float() {
        return Ok(whole);
    }
    let exponent = exponent.widened();
    let rounded = base.cast(exponent.element).binary(Function::Power, &exponent).cast(base.element);
    Ok(whole.when(&(exponent.unary(Function::Floor).equals(&exponent) & exponent.at_least(0.0)), rounded))
}

fn shift(call: &mut Call) -> Result<Tensor> {
    let (x, count) = pair(call)?;
    let (bits, is_left) = (8.0 * x.element.bytes() as f64, call.text("direction", "") == "LEFT");
    require(is_left || call.text("direction", "") == "RIGHT", || "`direction` is missing".into())?;
    let shifted = x.binary(if is_left { Function::ShiftLeft } else { Function::ShiftRight }, &count);
    let emptied = if is_left || !x.element.is_signed_integer() {
        &x * 0.0
    } else {
        x.binary(Function::ShiftRight, bits - 1.0)
    };
    Ok(shifted.when(&(count.at_least(0.0) & count.below(bits)), emptied))
}

fn sign(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    Ok((x.above(0.0).cast(x.element) - x.below(0.0).cast(x.element)).unless(&x.is_nan(), x.detach()))
}

fn is_infinite(call: &mut Call) -> Result<Tensor> {
    let (x, no) = (call.floats()?, Tensor::scalar(Element::Bool, 0.0));
    let side = |name, value| if call.int(name, 1) != 0 { x.equals(value) } else { no.broadcast(&x.shape) };
    Ok(side("detect_positive", f64::INFINITY) | side("detect_negative", f64::NEG_INFINITY))
}

fn clip(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let bound = |position, name| {
        call.optional(position).or(call.float_if_any(name).map(|it| Tensor::scalar(x.element, it)))
    };
    let raised = bound(1, "min").map_or(x.clone(), |low| x.max(low.reshape(Vec::new())));
    Ok(bound(2, "max").map_or(raised.clone(), |high| raised.min(high.reshape(Vec::new()))))
}

fn bit_cast(call: &mut Call) -> Result<Tensor> {
    let (x, Some(to)) = (call.input(0)?, call.element("to")) else { return refuse("`to` is missing") };
    match (x.element, to) {
        (from, _) if from == to => Ok(x),
        (from, _) if from.bytes() != to.bytes() || from == Element::F16 || to == Element::F16 => {
            refuse(format!("dreamc cannot take the bits of {} as {}", from.dtype(), to.dtype()))
        }
        (Element::Bool, _) | (_, Element::Bool) => Ok(x.cast(to)),
        _ => Ok(Tensor::new(to, x.shape.clone(), Op::Map(Function::BitCast), &[&x])),
    }
}

fn dropout(call: &mut Call) -> Result<Vec<Tensor>> {
    let is_training = call.number(2)?.is_some_and(|it| it.float() != 0.0);
    if is_training && call.number(1)?.is_none_or(|ratio| ratio.float() != 0.0) {
        return refuse("it is in training mode, whose random numbers dreamc does not support");
    }
    let x = call.input(0)?;
    Ok(vec![
        x.clone(),
        Tensor::filled(if call.node.opset < 10 { x.element } else { Element::Bool }, &x.shape, 1.0),
    ])
}

const CAST: &str = "to:type saturate round_mode:text";

fn mean(call: &mut Call) -> Result<Tensor> {
    let element = call.floats()?.element;
    call.inputs.iter_mut().flatten().for_each(|input| *input = input.widened());
    Ok((variadic(call, Function::Add)? / Size::of(call.inputs.len() as i64)).cast(element))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("Abs", 6, 1, "", Map(Function::Abs)),
    operator("Acos", 7, 1, "", Map(Function::Acos)),
    operator("Acosh", 9, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Acosh)))),
    operator("Add", 7, 2, "", Map(Function::Add)),
    operator("And", 7, 2, "", Map(Function::And)),
    operator("Asin", 7, 1, "", Map(Function::Asin)),
    operator("Asinh", 9, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Asinh)))),
    operator("Atan", 7, 1, "", Map(Function::Atan)),
    operator("Atanh", 9, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Atanh)))),
    operator("BitCast", 26, 1, "to:type", One(bit_cast)),
    operator("BitShift", 11, 2, "direction=LEFT|RIGHT", One(shift)),
    operator("BitwiseAnd", 18, 2, "", Map(Function::And)),
    operator("BitwiseNot", 18, 1, "", Map(Function::Not)),
    operator("BitwiseOr", 18, 2, "", Map(Function::Or)),
    operator("BitwiseXor", 18, 2, "", Map(Function::Xor)),
    operator(
        "Cast",
        6,
        1,
        CAST,
        One(|call| call.element("to").map_or(refuse("`to` is missing"), |to| Ok(call.input(0)?.cast(to)))),
    ),
    operator("CastLike", 15, 2, CAST, One(|call| pair(call).map(|(x, like)| x.cast(like.element)))),
    operator("Ceil", 6, 1, "", Map(Function::Ceil)),
    operator("Celu", 12, 1, "alpha:float", One(activation)),
    operator("Clip", 6, 3, "min:float max:float", One(clip)),
    operator("Cos", 7, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Cos)))),
    operator("Cosh", 9, 1, "", Map(Function::Cosh)),
    operator("Div", 7, 2, "", One(|call| division(call).map(|(a, b)| a / b))),
    operator("Dropout", 7, 3, "ratio:float seed", Many(2, dropout)),
    operator("Elu", 6, 1, "alpha:float", One(activation)),
    operator("Equal", 7, 2, "", Map(Function::Equal)),
    operator("Erf", 9, 1, "", Map(Function::Erf)),
    operator("Exp", 6, 1, "", Map(Function::Exp)),
    operator("Expm1", 29, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Expm1)))),
    operator("Floor", 6, 1, "", Map(Function::Floor)),
    operator("GeGLU", 29, 2, "approximate=none|tanh", One(gated)),
    operator("Gelu", 20, 1, "approximate=none|tanh", One(|call| widely(&call.floats()?, |x| gelu(call, x)))),
    operator("Greater", 7, 2, "", One(|call| pair(call).map(|(a, b)| a.above(b)))),
    operator("GreaterOrEqual", 12, 2, "", One(|call| pair(call).map(|(a, b)| a.at_least(b)))),
    operator("HardSigmoid", 6, 1, "alpha:float beta:float", One(activation)),
    operator("HardSwish", 14, 1, "", One(activation)),
    operator("Identity", 1, 1, "", One(|call| call.input(0))),
    operator("IsInf", 10, 1, "detect_negative detect_positive", One(is_infinite)),
    operator("IsNaN", 9, 1, "", One(|call| Ok(call.floats()?.is_nan()))),
    operator("LeakyRelu", 6, 1, "alpha:float", One(activation)),
    operator("Less", 7, 2, "", Map(Function::Less)),
    operator("LessOrEqual", 12, 2, "", Map(Function::LessOrEqual)),
    operator("Log", 6, 1, "", Map(Function::Log)),
    operator("Log1p", 29, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Log1p)))),
    operator("Max", 6, ANY, "", One(|call| variadic(call, Function::Greatest))),
    operator("Mean", 6, ANY, "", One(mean)),
    operator("Min", 6, ANY, "", One(|call| variadic(call, Function::Least))),
    operator("Mish", 18, 1, "", One(activation)),
    operator(
        "Mod",
        10,
        2,
        "fmod",
        One(|call| {
            division(call)
                .map(|(a, b)| if call.flag("fmod") { a.binary(Function::Remainder, b) } else { a.modulo(b) })
        }),
    ),
    operator("Mul", 7, 2, "", Map(Function::Multiply)),
    operator("Neg", 6, 1, "", Map(Function::Negate)),
    operator("Not", 1, 1, "", Map(Function::Not)),
    operator("Or", 7, 2, "", Map(Function::Or)),
    operator(
        "PRelu",
        7,
        2,
        "",
        One(|call| pair(call).map(|(x, slope)| x.unless(&x.at_most(0.0), &x * slope))),
    ),
    operator("Pow", 7, 2, "", One(power)),
    operator("Reciprocal", 6, 1, "", One(|call| Ok(1.0 / &call.floats()?))),
    operator("Relu", 6, 1, "", One(activation)),
    operator("Round", 11, 1, "", Map(Function::Round)),
    operator("Selu", 6, 1, "alpha:float gamma:float", One(selu)),
    operator("Shrink", 9, 1, "bias:float lambd:float", One(shrink)),
    operator("Sigmoid", 6, 1, "", Map(Function::Sigmoid)),
    operator("Sign", 9, 1, "", One(sign)),
    operator("Sin", 7, 1, "", One(|call| widely(&call.input(0)?, |x| x.unary(Function::Sin)))),
    operator("Sinh", 9, 1, "", Map(Function::Sinh)),
    operator("Softplus", 1, 1, "", Map(Function::Softplus)),
    operator("Softsign", 1, 1, "", One(activation)),
    operator("Sqrt", 6, 1, "", Map(Function::Sqrt)),
    operator("Sub", 7, 2, "", Map(Function::Subtract)),
    operator("Sum", 6, ANY, "", One(|call| variadic(call, Function::Add))),
    operator("SwiGLU", 28, 2, "alpha:float", One(gated)),
    operator("Swish", 24, 1, "alpha:float", One(activation)),
    operator("Tan", 7, 1, "", Map(Function::Tan)),
    operator("Tanh", 6, 1, "", Map(Function::Tanh)),
    operator("ThresholdedRelu", 10, 1, "alpha:float", One(activation)),
    operator("Where", 9, 3, "", Map(Function::Select)),
    operator("Xor", 7, 2, "", Map(Function::Xor)),
];
