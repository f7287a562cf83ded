//! Operators that reduce windows, or whole pictures.

use super::Lowering::{Many, One};
use super::call::require;
use super::windows::{Slide, described, per_axis, slides, windows};
use super::{Call, Operator, operator};
use crate::size::Size;
use crate::tensor::{Combine, Tensor};
use crate::{Element, Result};

fn kernel(call: &Call, x: &Tensor) -> Result<Vec<Size>> {
    require(x.rank() > 2 && call.ints("kernel_shape").is_some(), || {
        format!("it has no kernel that suits {}", x.described())
    })?;
    Ok(per_axis(call, "kernel_shape", x.rank() - 2, 1)?.into_iter().map(Size::of).collect())
}

/// With the taps of each window as the third axis.
fn taps(x: &Tensor, slides: &[Slide], combine: Combine) -> Tensor {
    windows(x, slides, &Tensor::scalar(x.element, combine.identity(x.element))).merge(2..2 + slides.len())
}

fn pooled(x: &Tensor, slides: &[Slide], combine: Combine) -> Tensor {
    taps(x, slides, combine).reduce(combine, &[2]).squeeze(2)
}

fn max_pool(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let slides = slides(call, &x, &kernel(call, &x)?)?;
    let mut outputs = vec![pooled(&x, &slides, Combine::Greatest)];
    if call.wants(1) {
        let mut order = Vec::from_iter(0..x.rank());
        order[2..].sort_by_key(|&axis| if call.flag("storage_order") { x.rank() - axis } else { axis });
        let cells = Tensor::iota(x.count())
            .reshape(order.iter().map(|&axis| x.shape[axis]).collect())
            .permute(&order);
        // Padding ties with the least value, but its cell is the greatest integer.
        let is_best = taps(&x, &slides, Combine::Greatest).equals(outputs[0].unsqueeze(2));
        let is_nan = taps(&x.is_nan(), &slides, Combine::Greatest);
        let (cells, none) = (taps(&cells, &slides, Combine::Least), Size::of(i32::MAX.into()));
        let first = (!cells.equals(none) & (is_best | is_nan)).position_of(Combine::Greatest, 2, false);
        outputs.push(cells.take_along(2, &first).squeeze(2).cast(Element::I64));
    }
    Ok(outputs)
}

fn average_pool(call: &mut Call) -> Result<Tensor> {
    let x = call.floats()?;
    let (slides, wide) = (slides(call, &x, &kernel(call, &x)?)?, x.widened());
    let counts_padding = call.flag("count_include_pad");
    let is_disputed = |(slide, &len): (&Slide, &Size)| {
        let end = (slide.count - 1) * slide.stride + slide.span();
        counts_padding && slide.dilation > 1 && end.is_above(len + slide.before + slide.after)
    };
    require(!slides.iter().zip(&x.shape[2..]).any(is_disputed), || {
        "a dilated window reaches past the padding, and ONNX and ONNX Runtime count its cells differently"
            .into()
    })?;
    let counted = slides
        .iter()
        .map(|&slide| Slide { before: if counts_padding { Size::ZERO } else { slide.before }, ..slide });
    let sizes = slides
        .iter()
        .zip(&x.shape[2..])
        .map(|(it, &len)| if counts_padding { len + (it.before + it.after) } else { len });
    let ones = Tensor::filled(wide.element, &Vec::from_iter([Size::ONE; 2].into_iter().chain(sizes)), 1.0);
    Ok((pooled(&wide, &slides, Combine::Sum) / pooled(&ones, &Vec::from_iter(counted), Combine::Sum))
        .cast(x.element))
}

fn norm_pool(call: &mut Call, sum: impl FnOnce(&Call, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let (x, p) = (call.floats()?, call.int("p", 2) as f64);
    Ok(sum(call, &x.widened().abs().powf(p))?.powf(1.0 / p).cast(x.element))
}

fn picture_axes(x: &Tensor) -> Vec<usize> {
    (2..x.rank()).collect()
}

fn max_unpool(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let slides = described(call, &kernel(call, &x)?)?;
    let sizes = slides
        .iter()
        .zip(&x.shape[2..])
        .map(|(it, &len)| (len - 1) * it.stride + it.taps - it.before - it.after);
    let shape = if call.optional(2).is_some() {
        call.sizes(2)?
    } else {
        x.shape[..2].iter().copied().chain(sizes).collect()
    };
    let zeros = Tensor::filled(x.element, &shape, 0.0);
    Ok(zeros.scatter(&call.indices(&call.input(1)?.reshape(x.shape.clone()), zeros.count())?, &x, None))
}

macro_rules! pool {
    ($own:literal) => {
        concat!("auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER ceil_mode dilations:ints kernel_shape:ints pads:ints strides:ints ", $own)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("AveragePool", 1, 1, pool!("count_include_pad"), One(average_pool)),
    operator("GlobalAveragePool", 1, 1, "", One(|call| call.floats().map(|x| x.mean(&picture_axes(&x))))),
    operator("GlobalLpPool", 2, 1, "p", One(|call| norm_pool(call, |_, x| Ok(x.sum(&picture_axes(x)))))),
    operator(
        "GlobalMaxPool",
        1,
        1,
        "",
        One(|call| call.floats().map(|x| x.reduce(Combine::Greatest, &picture_axes(&x)))),
    ),
    operator(
        "LpPool",
        2,
        1,
        pool!("p"),
        One(|call| {
            norm_pool(call, |call, x| Ok(pooled(x, &slides(call, x, &kernel(call, x)?)?, Combine::Sum)))
        }),
    ),
    operator("MaxPool", 1, 1, pool!("storage_order"), Many(2, max_pool)),
    operator("MaxUnpool", 9, 3, "kernel_shape:ints pads:ints strides:ints", One(max_unpool)),
];
