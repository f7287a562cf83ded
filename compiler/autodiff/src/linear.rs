//! Conversions of derivatives, which are floats, or vectors or tiles of them.

use dreamc_ir::{Builder, Function, Item, Op, Scalar, Tile, TileOp, Value, Vector};

/// The type of the derivative of a value, or of a place's cells. That of a `float16` is a `float`, in
/// which small derivatives do not vanish.
pub(crate) fn derivative_type(function: &Function, value: Value) -> Item {
    match function.ty(value).item() {
        Item::Scalar(Scalar::F64) => Scalar::F64.into(),
        Item::Vector(vector) if vector.scalar == Scalar::F64 => vector.into(),
        Item::Vector(vector) => Vector { scalar: Scalar::F32, ..vector }.into(),
        Item::Tile(tile) => Tile { scalar: Scalar::F32, ..tile }.into(),
        _ => Scalar::F32.into(),
    }
}

pub(crate) fn zero_derivative(builder: &mut Builder, value: Value) -> Value {
    let ty = derivative_type(builder, value);
    builder.zero(ty)
}

pub(crate) fn convert(builder: &mut Builder, value: Value, to: Item) -> Value {
    match to {
        Item::Scalar(scalar) | Item::Vector(Vector { scalar, .. }) => {
            let converted = builder.convert(value, scalar);
            builder.splat_like(converted, to.into())
        }
        Item::Tile(_) if builder.ty(value) != to.into() => {
            builder.value(Op::Tile(TileOp::Convert), &[value], to)
        }
        _ => value,
    }
}

/// Converts to the type of `like`, or of its cells.
pub(crate) fn convert_like(builder: &mut Builder, value: Value, like: Value) -> Value {
    convert(builder, value, builder.ty(like).item())
}

pub(crate) fn widen(builder: &mut Builder, value: Value) -> Value {
    convert(builder, value, derivative_type(builder, value))
}

/// Copies between places of floats, whatever their widths.
pub(crate) fn copy_converting(builder: &mut Builder, destination: Value, source: Value) {
    builder.for_each_cell(builder.place_type(destination).len, |builder, cell| {
        let value = builder.load(source, cell);
        let value = convert_like(builder, value, destination);
        builder.store(destination, cell, value);
    });
}

pub(crate) fn load_widened(builder: &mut Builder, place: Value, cell: Value) -> Value {
    let value = builder.load(place, cell);
    widen(builder, value)
}

pub(crate) fn clear(builder: &mut Builder, place: Value) {
    let zero = builder.zero(builder.ty(place).item());
    builder.fill(place, zero);
}
