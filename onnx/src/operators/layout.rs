//! Operators that rearrange, cut and join tensors, whatever their values.

use super::Lowering::{Many, One};
use super::call::{axes_of, axis_of, refuse, require};
use super::sources::diagonals;
use super::{ANY, Call, Operator, operator};
use crate::size::{self, Size};
use crate::tensor::{Coordinate, MOST_AXES, MOST_CELLS, Tensor, common_shape};
use crate::{Element, Error, Result};

fn reshape(call: &mut Call) -> Result<Tensor> {
    let (x, mut shape) = (call.input(0)?, call.sizes(1)?);
    for (size, &old) in shape.iter_mut().zip(&x.shape).filter(|_| !call.flag("allowzero")) {
        *size = if *size != old && size.equals(0) { old } else { *size };
    }
    if let Some(free) = shape.iter().position(|size| size.equals(-1)) {
        shape[free] = Size::ONE;
        let others = size::product(&shape);
        // An empty axis that is copied still lets the others decide.
        let found =
            x.count().exact_div(others).or_else(|| others.is_above(0).then(|| x.count().floor_div(others)));
        shape[free] = found.unwrap_or(Size::of(-1));
    }
    Ok(x.reshape(shape))
}

fn flatten(call: &mut Call) -> Result<Tensor> {
    let (x, axis) = (call.input(0)?, call.int("axis", 1));
    let axis = if axis == x.rank() as i64 { x.rank() } else { axis_of(axis, x.rank())? };
    Ok(x.reshape(vec![size::product(&x.shape[..axis]), size::product(&x.shape[axis..])]))
}

fn squeeze(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let axes = call.listed("axes", 1)?.map(|axes| axes_of(&axes, x.rank())).transpose()?;
    let is_dropped =
        |axis: &usize| axes.as_ref().map_or(x.shape[*axis].equals(1), |axes| axes.contains(axis));
    let are_single = (0..x.rank()).filter(is_dropped).all(|axis| x.shape[axis].equals(1));
    require(are_single, || format!("{} is longer than 1 along an axis to drop", x.described()))?;
    Ok(x.reshape((0..x.rank()).filter(|axis| !is_dropped(axis)).map(|axis| x.shape[axis]).collect()))
}

fn unsqueeze(call: &mut Call) -> Result<Tensor> {
    let (x, Some(axes)) = (call.input(0)?, call.listed("axes", 1)?) else {
        return refuse("the axes are missing");
    };
    let (mut axes, mut shape) = (axes_of(&axes, x.rank() + axes.len())?, x.shape.clone());
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Size::ONE));
    Ok(x.reshape(shape))
}

fn transpose(call: &mut Call) -> Result<Tensor> {
    let x = call.input(0)?;
    let order =
        call.ints("perm").map_or(Ok((0..x.rank()).rev().collect()), |order| axes_of(order, x.rank()))?;
    require(order.len() == x.rank(), || format!("`perm` should name all axes of {}", x.described()))
        .map(|()| x.permute(&order))
}

fn expand(call: &mut Call) -> Result<Tensor> {
    let (x, shape) = (call.input(0)?, call.sizes(1)?);
    Ok(x.broadcast(&common_shape(&[&x.shape, &shape]).map_err(Error::Node)?))
}

fn tile(call: &mut Call) -> Result<Tensor> {
    let (x, repeats) = (call.input(0)?, call.sizes(1)?);
    require(repeats.len() == x.rank(), || format!("it needs a count for each axis of {}", x.described()))?;
    let pairs = || repeats.iter().copied().zip(x.shape.iter().copied());
    let single = x.reshape(pairs().flat_map(|(_, size)| [Size::ONE, size]).collect());
    Ok(single
        .broadcast(&Vec::from_iter(pairs().flat_map(<[_; 2]>::from)))
        .reshape(pairs().map(|(a, b)| a * b).collect()))
}

fn concat(call: &mut Call) -> Result<Tensor> {
    let parts = call.all_inputs()?;
    let axis = call.axis(1, parts[0].rank())?;
    match parts.iter().find(|part| part.rank() != parts[0].rank()) {
        Some(part) => refuse(format!("{} and {} cannot be joined", parts[0].described(), part.described())),
        None => Ok(Tensor::concat(&parts, axis)),
    }
}

fn split(call: &mut Call) -> Result<Vec<Tensor>> {
    let x = call.input(0)?;
    let axis = call.axis(0, x.rank())?;
    let (whole, count) = (x.shape[axis], call.int("num_outputs", call.node.outputs.len() as i64));
    let lens = match (call.optional(1), call.ints("split")) {
        (Some(_), _) => call.sizes(1)?,
        (None, Some(lens)) => lens.iter().copied().map(Size::of).collect(),
        (None, None) => {
            require(count > 0, || format!("it cannot make {count} parts"))?;
            call.tracer.spend(count)?;
            let most = whole.ceil_div(count);
            (1..=count).map(|k| if k < count { most } else { whole - most * (count - 1) }).collect()
        }
    };
    let adds_up = lens.iter().all(|len| !len.is_above(whole) && !len.is_below(0))
        && lens.iter().fold(Size::ZERO, |sum, &len| sum + len).equals(whole);
    require(adds_up, || {
        let shown = size::shown(&lens[..lens.len().min(MOST_AXES)]);
        format!(
            "the {} parts, which begin {shown}, do not make up axis {axis} of {}",
            lens.len(),
            x.described()
        )
    })?;
    let mut end = Size::ZERO;
    let part = |&len: &Size| {
        let start = end;
        end = start + len;
        x.slice(axis, start, len)
    };
    Ok(lens.iter().take(call.node.outputs.len()).map(part).collect())
}

fn slice(call: &mut Call) -> Result<Tensor> {
    let (x, starts, ends) = (call.input(0)?, call.sizes(1)?, call.sizes(2)?);
    let axes = axes_of(&call.listed("", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()), x.rank())?;
    let steps = if call.optional(4).is_some() { call.sizes(4)? } else { vec![Size::ONE; starts.len()] };
    let fits = [starts.len(), ends.len(), steps.len()] == [axes.len(); 3]
        && steps.iter().all(|step| step.value() != 0);
    require(fits, || "it needs a start, an end and a step other than 0 for each axis".into())?;
    let (mut shape, mut coordinates) = (x.shape.clone(), Coordinate::identity(x.rank()));
    for (k, &axis) in axes.iter().enumerate() {
        let (size, is_forward) = (x.shape[axis], steps[k].value() > 0);
        let step = if steps[k].value().unsigned_abs() > MOST_CELLS as u64 {
            Size::of(steps[k].value().signum() * MOST_CELLS)
        } else {
            steps[k]
        };
        let (last, least_end) = if is_forward { (size, Size::ZERO) } else { (size - 1, -Size::ONE) };
        let bounded = |bound: Size, least: Size| match bound.fixed() {
            Some(0) if is_forward => bound,
            Some(MOST_CELLS..) => last,
            Some(far) if far <= -MOST_CELLS => least.min(last),
            _ if bound.is_below(0) => (bound + size).max(least).min(last),
            _ => bound.min(last),
        };
        let (start, end) = (bounded(starts[k], Size::ZERO), bounded(ends[k], least_end));
        let len = if is_forward { (end - start).ceil_div(step) } else { (start - end).ceil_div(-step) };
        shape[axis] = if len == size { len } else { len.max(0) };
        coordinates[axis] = Coordinate::at(start).plus(axis, step);
    }
    Ok(x.view(shape, coordinates, &[]))
}

fn pad(call: &mut Call) -> Result<Tensor> {
    let mut x = call.input(0)?;
    let pads = call
        .ints("pads")
        .map_or_else(|| call.sizes(1), |pads| Ok(pads.iter().copied().map(Size::of).collect()))?;
    let axes = axes_of(&call.listed("", 3)?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    let fits = pads.len() == 2 * axes.len()
        && pads.iter().all(|pad| size::holds([*pad], |[pad]| pad.unsigned_abs() <= MOST_CELLS as u64));
    require(fits, || format!("the pads {} do not suit {}", size::shown(&pads), x.described()))?;
    let given =
        call.optional(2).filter(|fill| fill.count() != Size::ZERO).map(|fill| fill.reshape(Vec::new()));
    let (fill, mode) = (
        given.unwrap_or_else(|| Tensor::scalar(x.element, call.float("value", 0.0))),
        call.text("mode", "constant"),
    );
    for (k, &axis) in
        axes.iter().enumerate().filter(|&(k, _)| [pads[k], pads[k + axes.len()]] != [Size::ZERO; 2])
    {
        let (before, after) = (pads[k], pads[k + axes.len()]);
        let len = x.shape[axis] + (before + after);
        if mode == "constant" {
            x = x.pad(axis, before, len, &fill);
            continue;
        }
        let kept = x.slice(axis, (-before).max(0), x.shape[axis] + before.min(0) + after.min(0));
        let (size, places) = (kept.shape[axis], Tensor::iota(len) - before.max(0));
        require(size.is_above(0) || len.equals(0), || {
            format!("{} has nothing to repeat along axis {axis}", x.described())
        })?;
        let indices = match mode {
            "edge" => places.max(0.0).min(size - 1),
            "wrap" => places.modulo(size),
            _ => {
                let period = (size * 2 - 2).max(1);
                let phase = places.modulo(period);
                phase.min(-&phase + period)
            }
        };
        x = kept.take(axis, &indices);
    }
    Ok(x)
}

fn center_crop_pad(call: &mut Call) -> Result<Tensor> {
    let (x, sizes) = (call.input(0)?, call.sizes(1)?);
    let axes = call.ints("axes").map_or(Ok((0..x.rank()).collect()), |axes| axes_of(axes, x.rank()))?;
    require(axes.len() == sizes.len(), || "it needs a size for each axis".into())?;
    Ok(axes.into_iter().zip(sizes).fold(x, |x, (axis, len)| {
        let growth = len - x.shape[axis];
        let before = growth.max(0).floor_div(2) - (-growth).max(0).floor_div(2);
        x.pad(axis, before, len, &Tensor::scalar(x.element, 0.0))
    }))
}

fn depth_to_space(call: &mut Call) -> Result<Tensor> {
    let (x, block) = (call.ranked(0, 4..=4)?, call.positive("blocksize")?);
    let depth = x.shape[1].floor_div(block * block);
    let blocks = match call.text("mode", "DCR") {
        "DCR" => x.regroup(1..2, &[block, block, depth]).permute(&[0, 3, 4, 1, 5, 2]),
        _ => x.regroup(1..2, &[depth, block, block]).permute(&[0, 1, 4, 2, 5, 3]),
    };
    Ok(blocks.merge(4..6).merge(2..4))
}

fn space_to_depth(call: &mut Call) -> Result<Tensor> {
    let (x, block) = (call.ranked(0, 4..=4)?, call.positive("blocksize")?);
    let blocks = x.regroup(2..4, &[x.shape[2].floor_div(block), block, x.shape[3].floor_div(block), block]);
    Ok(blocks
        .permute(if call.text("mode", "DCR") == "DCR" { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] })
        .merge(1..4))
}

fn triangle(call: &mut Call) -> Result<Tensor> {
    let x = call.ranked(0, 2..)?;
    let bound = call.optional(1).map_or(Tensor::scalar(Element::I32, 0.0), |k| {
        k.reshape(Vec::new()).max(Size::of(-MOST_CELLS)).min(Size::of(MOST_CELLS)).cast(Element::I32)
    });
    let diagonals = diagonals(&x.shape);
    Ok(x.when(
        &if call.int("upper", 1) != 0 { diagonals.at_least(bound) } else { diagonals.at_most(bound) },
        0.0,
    ))
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("CenterCropPad", 18, 2, "axes:ints", One(center_crop_pad)),
    operator("Concat", 4, ANY, "axis", One(concat)),
    operator("DepthToSpace", 1, 1, "blocksize mode=DCR|CRD", One(depth_to_space)),
    operator("Expand", 8, 2, "", One(expand)),
    operator("Flatten", 1, 1, "axis", One(flatten)),
    operator("Pad", 2, 4, "mode=constant|edge|reflect|wrap pads:ints value:float", One(pad)),
    operator("Reshape", 5, 2, "allowzero", One(reshape)),
    operator("Slice", 10, 5, "", One(slice)),
    operator("SpaceToDepth", 1, 1, "blocksize mode=DCR|CRD", One(space_to_depth)),
    operator("Split", 2, 2, "axis num_outputs split:ints", Many(ANY, split)),
    operator("Squeeze", 1, 2, "axes:ints", One(squeeze)),
    operator("Tile", 6, 2, "", One(tile)),
    operator("Transpose", 1, 1, "perm:ints", One(transpose)),
    operator("Trilu", 14, 2, "upper", One(triangle)),
    operator("Unsqueeze", 1, 2, "axes:ints", One(unsqueeze)),
];
