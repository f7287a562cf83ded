//! The floats of a buffer's elements, on the host.

use dreamc_ir::{Constant, Scalar, Shape};

/// The type and the offset of each float of an element, with the number of its leaf.
pub(super) fn cells(element: &Shape) -> Vec<(Scalar, usize, usize)> {
    let leaves = element.leaves().into_iter().enumerate().filter(|(_, leaf)| leaf.scalar.is_float());
    leaves
        .flat_map(|(number, leaf)| {
            (0..leaf.cells()).map(move |cell| (leaf.scalar, leaf.cell_offset(cell) as usize, number))
        })
        .collect()
}

/// The name of a union within `element` that holds floats.
pub(super) fn union_with_floats(element: &Shape) -> Option<&str> {
    match element {
        Shape::Scalar(_) | Shape::Vector(..) => None,
        Shape::Array(element, _) => union_with_floats(element),
        Shape::Struct { name, .. } if element.is_union() => {
            element.leaves().iter().any(|leaf| leaf.scalar.is_float()).then_some(name)
        }
        Shape::Struct { fields, .. } => fields.iter().find_map(|(_, field)| union_with_floats(field)),
    }
}

/// `bytes` has the device's layout.
pub(super) fn decode(element: &Shape, bytes: &[u8]) -> Vec<f64> {
    let (cells, elements) = (cells(element), bytes.chunks_exact(element.packing().stride() as usize));
    let read = |element: &[u8], scalar: Scalar, offset: usize| {
        let (mut bits, len) = ([0; 8], scalar.bytes() as usize);
        bits[..len].copy_from_slice(&element[offset..][..len]);
        Constant { item: scalar.into(), bits: u64::from_le_bytes(bits) }.as_float()
    };
    elements
        .flat_map(|it| cells.iter().filter_map(move |&(scalar, offset, _)| read(it, scalar, offset)))
        .collect()
}

/// Rounds `numbers` into the floats of `bytes`, and leaves the rest as it is.
pub(super) fn encode(element: &Shape, numbers: &[f64], bytes: &mut [u8]) {
    let (cells, elements) = (cells(element), bytes.chunks_exact_mut(element.packing().stride() as usize));
    for (element, numbers) in elements.zip(numbers.chunks(cells.len().max(1))) {
        for (&(scalar, offset, _), &number) in cells.iter().zip(numbers) {
            let (bits, len) = (Constant::float(scalar, number).bits.to_le_bytes(), scalar.bytes() as usize);
            element[offset..][..len].copy_from_slice(&bits[..len]);
        }
    }
}
