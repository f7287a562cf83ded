//! Where a pass's workgroup arrays lie in shared memory.

use dreamc_ir::{Op, Value, walk};
use dreamc_plan::{Pass, Plan};

/// The most that a kernel may declare. More has to be asked for at its launch.
pub(crate) const MOST_STATIC_BYTES: u64 = 48 << 10;
/// Lets an array be read and written in the widest pieces that there are.
const LEAST_ALIGNMENT: u64 = 16;

pub(crate) struct Array {
    pub value: Value,
    /// At least 1.
    pub len: u32,
    pub alignment: u64,
    pub offset: u64,
}

pub(crate) struct WorkgroupMemory {
    pub arrays: Vec<Array>,
    bytes: u64,
}

impl WorkgroupMemory {
    pub fn of(plan: &Plan, pass: &Pass) -> Self {
        let mut found = Vec::new();
        walk(&pass.function.body.insts, &mut |inst| {
            if let Op::WorkgroupArray { len } = inst.op {
                let element = pass.function.ty(inst.results[0]).as_buffer().expect("a buffer");
                found.push((inst.results[0], len.max(1), plan.shapes.shape(element).packing()));
            }
        });
        // In this order there are no gaps that the plan has not counted.
        found.sort_by_key(|(.., packing)| std::cmp::Reverse(packing.alignment.max(LEAST_ALIGNMENT)));
        let mut bytes = 0u64;
        let arrays = found.into_iter().map(|(value, len, packing)| {
            let alignment = packing.alignment.max(LEAST_ALIGNMENT);
            let offset = bytes.next_multiple_of(alignment);
            bytes = offset + packing.stride() * u64::from(len);
            Array { value, len, alignment, offset }
        });
        Self { arrays: arrays.collect(), bytes }
    }

    pub fn dynamic_bytes(&self) -> u64 {
        if self.bytes > MOST_STATIC_BYTES { self.bytes } else { 0 }
    }
}
