//! Subgroup operations, done for all the active threads of a workgroup at once.
#![allow(unsafe_code)]

use dreamc_cranelift::abi::{SCALARS, SUBGROUP_OPS, SUBGROUP_SIZE};
use dreamc_ir::{Binary, Constant, Op, Scalar, SubgroupOp};

const LANES: u16 = SUBGROUP_SIZE as u16;

/// `dreamc_cranelift::abi::Service::Subgroup`.
///
/// # Safety
/// `threads` has `count` entries, at least one. `values`, and for a shuffle a separate `lanes`, have a
/// slot for each thread of the workgroup.
pub(crate) unsafe extern "C" fn subgroup_operation(
    operation: u32,
    scalar: u32,
    threads: *const u16,
    count: u32,
    values: *mut u64,
    lanes: *const u64,
) {
    let (operation, scalar) = (SUBGROUP_OPS[operation as usize], SCALARS[scalar as usize]);
    // SAFETY: the caller provides these, and no thread is above the last.
    let (threads, values, lanes) = unsafe {
        let threads = std::slice::from_raw_parts(threads, count as usize);
        let slots = usize::from(threads[threads.len() - 1]) + 1;
        let lanes =
            if operation == SubgroupOp::Shuffle { std::slice::from_raw_parts(lanes, slots) } else { &[] };
        (threads, std::slice::from_raw_parts_mut(values, slots), lanes)
    };
    for subgroup in threads.chunk_by(|a, b| a / LANES == b / LANES) {
        apply(operation, scalar, subgroup, values, lanes);
    }
}

/// Replaces the values of the active `threads` of one subgroup.
fn apply(operation: SubgroupOp, scalar: Scalar, threads: &[u16], values: &mut [u64], lanes: &[u64]) {
    let slots = threads.iter().map(|&thread| usize::from(thread));
    let operands = slots.clone().map(|slot| values[slot]);
    let reduce = |op| operands.clone().reduce(|a, b| combine(op, scalar, a, b)).unwrap_or_default();
    let result = match operation {
        SubgroupOp::Add => reduce(Binary::Add),
        SubgroupOp::Min => reduce(Binary::Min),
        SubgroupOp::Max => reduce(Binary::Max),
        SubgroupOp::All => operands.fold(1, |all, vote| all & vote),
        SubgroupOp::Any => operands.fold(0, |any, vote| any | vote),
        SubgroupOp::Ballot => {
            operands.zip(threads).fold(0, |bits, (vote, thread)| bits | vote << (thread % LANES))
        }
        SubgroupOp::BroadcastFirst => values[usize::from(threads[0])],
        SubgroupOp::PrefixAdd => {
            slots.fold(0, |sum, slot| {
                combine(Binary::Add, scalar, sum, std::mem::replace(&mut values[slot], sum))
            });
            return;
        }
        SubgroupOp::Shuffle => {
            // A lane that is inactive, or does not exist, gives zero.
            let mut by_lane = [0; LANES as usize];
            slots.clone().for_each(|slot| by_lane[slot % LANES as usize] = values[slot]);
            slots.for_each(|slot| {
                values[slot] = by_lane.get(lanes[slot] as usize).copied().unwrap_or_default()
            });
            return;
        }
    };
    slots.for_each(|slot| values[slot] = result);
}

fn combine(op: Binary, scalar: Scalar, a: u64, b: u64) -> u64 {
    match (op, scalar) {
        (Binary::Add, Scalar::F32) => (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits().into(),
        (Binary::Add, Scalar::I32 | Scalar::U32) => (a as u32).wrapping_add(b as u32).into(),
        _ => {
            let operands = [a, b].map(|bits| Constant { item: scalar.into(), bits });
            Op::Binary(op).evaluate(&operands).expect("the operands are numbers").bits
        }
    }
}
