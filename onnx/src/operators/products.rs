//! Matrix products.

use super::Lowering::One;
use super::{Call, Operator, operator};
use crate::element::OnnxElement;
use crate::tensor::Tensor;
use crate::{Element, Result};

fn gemm(call: &mut Call) -> Result<Tensor> {
    let factor =
        |x: Tensor, name: &str| if call.flag(name) && x.rank() > 1 { x.transposed() } else { x }.widened();
    let (a, b) = (call.input(0)?, call.ranked(1, 2..=2)?);
    let (element, product) = (a.element, factor(a, "transA").matmul(&factor(b, "transB"), call.target));
    let (alpha, beta) = (call.float("alpha", 1.0), call.float("beta", 1.0));
    let is_whole = element.is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0;
    let scaled = |x: Tensor, by: f64| match (if is_whole { x.widened() } else { x.cast(Element::F64) }, by) {
        (x, 1.0) => x,
        (x, _) => x * by,
    };
    let (shape, y) = (product.shape.clone(), scaled(product, alpha));
    let addend = call.optional(2).filter(|_| beta != 0.0).map(|c| scaled(c, beta).broadcast(&shape));
    Ok(addend.map_or(y.clone(), |addend| y + addend).cast(element))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("Gemm", 7, 3, "alpha:float beta:float transA transB", One(gemm)),
    operator("MatMul", 1, 2, "", One(|call| Ok(call.input(0)?.matmul(&call.input(1)?, call.target)))),
];
