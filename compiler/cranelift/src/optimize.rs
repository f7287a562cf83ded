//! The passes that only a CPU needs, in order. The translator follows what they decide.

use crate::abi::Linker;
use crate::versioning::Versioning;
use crate::{counts, if_conversion, infinities};
use dreamc_ir::{Function, Module};
use dreamc_passes::Ranges;

pub(crate) struct Optimized {
    pub function: Function,
    pub ranges: Ranges,
    /// Absent from a checked kernel.
    pub versioning: Option<Versioning>,
}

pub(crate) fn host_code(module: &Module, mut function: Function, has_vectors: bool) -> Optimized {
    if_conversion::convert_branches(&mut function);
    counts::insert_counts(&mut function);
    let ranges = Ranges::of(&function);
    Optimized { versioning: Some(Versioning::of(module, &function, &ranges, has_vectors)), function, ranges }
}

pub(crate) fn kernel(
    module: &Module,
    mut function: Function,
    size: [u32; 3],
    has_vectors: bool,
) -> Optimized {
    if_conversion::convert_branches(&mut function);
    let ranges = Ranges::of_shader(&function, size);
    Optimized { versioning: Some(Versioning::of(module, &function, &ranges, has_vectors)), function, ranges }
}

/// It runs just the operations that the program does, so that each fault is one of the program's.
pub(crate) fn checked_kernel(function: &Function, size: [u32; 3], linker: &dyn Linker) -> Optimized {
    let mut function = infinities::traced(function, linker);
    counts::in_kernel(&mut function);
    Optimized { ranges: Ranges::of_shader(&function, size), function, versioning: None }
}
