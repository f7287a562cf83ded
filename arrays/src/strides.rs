//! What an array's shape and strides say of where its numbers lie.

/// Whether the axes from `first` on leave no gaps, and are in row-major order.
pub fn is_contiguous_from(shape: &[usize], strides: &[usize], first: usize) -> bool {
    let mut axes = shape.iter().zip(strides).skip(first).rev();
    axes.try_fold(1, |next, (&len, &stride)| (len == 1 || stride == next).then(|| next * len)).is_some()
}

/// How many numbers there are from its first to its last.
pub fn span(shape: &[usize], strides: &[usize]) -> usize {
    let reach = shape.iter().zip(strides).map(|(&len, &stride)| len.saturating_sub(1).saturating_mul(stride));
    if shape.contains(&0) { 0 } else { reach.fold(1, usize::saturating_add) }
}
