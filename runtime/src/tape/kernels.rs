//! The tape's own shaders, which work on the floats of gradient buffers.

use crate::device::{Buffer, GpuError, Launch};
use dreamc_ir::{AtomicOp, Binary, Compare, Op, Scalar, Type};

/// Adds 1 to each float of `sums`.
pub(super) fn seed(sums: &Buffer) -> Result<Launch, GpuError> {
    let element = sums.element();
    sums.device().for_elements("tape.seed", &[sums], |shader| {
        let sums = shader.output("sums", element);
        shader.for_cells(sums, element, Scalar::is_float, |b, cell| {
            let old = cell.load(b, sums);
            let sum = b.binary_with(Binary::Add, old, 1.0);
            cell.store(b, sums, sum);
        });
    })
}

/// Raises `found[0]` to `number` if a float is zero `after`, and was not `before`. An empty `after` is all zeros.
pub(super) fn find_taken(
    before: &Buffer,
    after: &Buffer,
    found: &Buffer,
    number: i32,
) -> Result<Launch, GpuError> {
    let (device, element) = (before.device(), before.element());
    let mut launch = device.for_elements("tape.find_taken", &[before, after, found], |shader| {
        let (before, after) = (shader.input("before", element), shader.input("after", element));
        let (found, number) = (shader.output("found", found.element()), shader.integer("number"));
        shader.for_cells(before, element, Scalar::is_float, |b, cell| {
            let (old, new) = (cell.load(b, before), cell.load(b, after));
            let was_there = b.compare_with(Compare::NotEqual, old, 0.0);
            let is_gone = b.compare_with(Compare::Equal, new, 0.0);
            let is_taken = b.binary(Binary::And, was_there, is_gone);
            b.when(is_taken, |b| {
                let (op, zero) = (Op::Atomic { op: AtomicOp::Max, leaf: 0, in_range: false }, b.i32(0));
                b.value(op, &[found, zero, zero, number], Type::I32);
            });
        });
    })?;
    let offset = device.contract(&launch.module, 0)?.layout.fields[launch.buffers.len()].offset;
    launch.values[offset as usize..][..4].copy_from_slice(&number.to_le_bytes());
    Ok(launch)
}
