//! The sliding windows of convolutions and pools.

use super::Call;
use super::call::require;
use crate::Result;
use crate::size::{self, Size};
use crate::tensor::{Coordinate, MOST_CELLS, Tensor};

/// How a window moves along one axis.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub taps: Size,
    pub stride: i64,
    pub dilation: i64,
    /// The padding.
    pub before: Size,
    pub after: Size,
    /// How many windows there are.
    pub count: Size,
    /// Whether one may reach outside of the input.
    pub is_guarded: bool,
}

impl Slide {
    /// The cells from its first tap to its last.
    pub fn span(&self) -> Size {
        (self.taps - 1) * self.dilation + 1
    }
}

/// An attribute with `len` numbers, none of them below `least`.
pub(super) fn per_axis(call: &Call, name: &str, len: usize, least: i64) -> Result<Vec<i64>> {
    let values = call.ints(name).filter(|values| !values.is_empty()).map_or(vec![least; len], <[_]>::to_vec);
    let fits = values.len() == len && values.iter().all(|value| (least..=MOST_CELLS).contains(value));
    require(fits, || format!("`{name}` should be {len} numbers of at least {least}")).map(|()| values)
}

/// Those that the attributes describe, with no count yet.
pub(super) fn described(call: &Call, kernel: &[Size]) -> Result<Vec<Slide>> {
    let axes = kernel.len();
    let (strides, dilations) = (per_axis(call, "strides", axes, 1)?, per_axis(call, "dilations", axes, 1)?);
    let pads = if call.text("auto_pad", "NOTSET") == "NOTSET" {
        per_axis(call, "pads", 2 * axes, 0)?
    } else {
        vec![0; 2 * axes]
    };
    let is_as_stated = call
        .ints("kernel_shape")
        .is_none_or(|it| it.iter().copied().eq(kernel.iter().map(|size| size.value())));
    require(is_as_stated && kernel.iter().all(|size| size.value() > 0), || {
        format!("the kernel cannot be {}", size::shown(kernel))
    })?;
    let slide = |k: usize| {
        let (before, after) = (Size::of(pads[k]), Size::of(pads[axes + k]));
        Slide {
            taps: kernel[k],
            stride: strides[k],
            dilation: dilations[k],
            before,
            after,
            count: Size::ZERO,
            is_guarded: false,
        }
    };
    Ok((0..axes).map(slide).collect())
}

/// Over the axes of `x` from the third on.
pub(super) fn slides(call: &Call, x: &Tensor, kernel: &[Size]) -> Result<Vec<Slide>> {
    require(x.rank() == kernel.len() + 2, || {
        format!("a kernel of {} does not suit {}", size::shown(kernel), x.described())
    })?;
    let (mut slides, mode) = (described(call, kernel)?, call.text("auto_pad", "NOTSET"));
    for (slide, &len) in slides.iter_mut().zip(&x.shape[2..]) {
        let (span, stride) = (slide.span(), slide.stride);
        if mode.starts_with("SAME") {
            let total = if stride == 1 {
                span - 1
            } else {
                ((len.ceil_div(stride) - 1) * stride + span - len).max(0)
            };
            slide.before = if mode == "SAME_UPPER" { total.floor_div(2) } else { total.ceil_div(2) };
            (slide.after, slide.count) = (total - slide.before, len.ceil_div(stride));
        } else {
            // The constants are added up first, so that a size which stays the same keeps its symbol.
            let reach = len + (slide.before + slide.after - span + stride);
            slide.count = match call.flag("ceil_mode") {
                true => reach.ceil_div(stride).min((len + slide.before).ceil_div(stride)),
                false => reach.floor_div(stride),
            };
            require(slide.count.is_above(0), || format!("{} is smaller than the kernel", x.described()))?;
        }
        slide.is_guarded = slide.before != Size::ZERO || slide.after != Size::ZERO || call.flag("ceil_mode");
    }
    Ok(slides)
}

/// The batch and the channels of `x`, then an axis for the taps of each slide, and then one for its windows.
pub(super) fn windows(x: &Tensor, slides: &[Slide], fill: &Tensor) -> Tensor {
    let sizes = slides.iter().map(|slide| slide.taps).chain(slides.iter().map(|slide| slide.count));
    let moved = slides.iter().enumerate().map(|(k, slide)| {
        Coordinate::at(-slide.before)
            .plus(2 + k, slide.dilation)
            .plus(2 + slides.len() + k, slide.stride)
            .guarded(slide.is_guarded)
    });
    x.view(
        x.shape[..2].iter().copied().chain(sizes).collect(),
        Coordinate::identity(2).into_iter().chain(moved).collect(),
        &[fill],
    )
}
