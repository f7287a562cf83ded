//! Buffers of one dispatch that share memory.

use super::{Access, Buffer, Device, GpuError, Launch, Work};
use dreamc_plan::Contract;

pub(super) enum Overlap {
    /// The buffer at this position overlaps an earlier one, and the shader only adds to both.
    OfSums(usize),
    Refused(String),
}

/// Checks the buffers against each other, and returns the parameters that may stand for one another.
pub(super) fn check_buffers(contract: &Contract, buffers: &[Buffer]) -> Result<Vec<(usize, usize)>, Overlap> {
    let name = |buffer: usize| &contract.names[contract.buffers[buffer].parameter];
    for &(values, gradients) in &contract.pairs {
        let (wanted, found) = (buffers[values].len(), buffers[gradients].len());
        if wanted != found {
            let (values, gradients) = (name(values), name(gradients));
            return Err(Overlap::Refused(format!(
                "`{values}` has {wanted} elements, but its derivatives `{gradients}` have {found}"
            )));
        }
    }
    let is_used = |&position: &usize| contract.buffers[position].access != Access::Length;
    let mut aliases = Vec::new();
    for again in (0..buffers.len()).filter(is_used) {
        let (later, mut twin) = (&contract.buffers[again], None);
        for first in (0..again).filter(|&first| buffers[first].overlaps(&buffers[again])).filter(is_used) {
            let usage = &contract.buffers[first];
            if !buffers[first].is_same_view(&buffers[again]) {
                return Err(match (usage.access, later.access) {
                    (Access::Read, Access::Read) => continue,
                    (Access::Add, Access::Add) => Overlap::OfSums(again),
                    _ => Overlap::Refused(format!(
                        "the slices passed as `{}` and `{}` overlap, and the shader writes to `{}`",
                        name(first),
                        name(again),
                        name(if later.access.writes() { again } else { first })
                    )),
                });
            }
            let fault = if usage.readonly != later.readonly {
                "only one of them is read-only"
            // Sums meet in any order, so those of two parameters simply add up.
            } else if (usage.atomic || later.atomic) && !(usage.only_summed && later.only_summed) {
                "one of them receives atomics or gradients"
            // Only parameters of one type can stand for one another.
            } else if !usage.readonly && usage.element != later.element {
                "they write to it as different types"
            } else {
                twin = twin.or((!later.readonly).then_some((usage.parameter, later.parameter)));
                continue;
            };
            let (first, again) = (name(first), name(again));
            return Err(Overlap::Refused(format!(
                "one buffer is passed as both `{first}` and `{again}`, and {fault}"
            )));
        }
        aliases.extend(twin);
    }
    Ok(aliases)
}

impl Device {
    /// Does what `launch` does, with the sums for its buffer at `position` gathered elsewhere and added afterwards.
    pub(super) fn with_own_sums(&self, launch: &Launch, position: usize) -> Result<[Work; 3], GpuError> {
        let mut launch = launch.clone();
        let (element, len) = (launch.buffers[position].element().clone(), launch.buffers[position].len());
        let terms = self.allocate_dirty(&element, len)?;
        let sums = std::mem::replace(&mut launch.buffers[position], terms.clone());
        // No smaller scalar has atomics.
        let add = self.addition_of("add_sums", |scalar| scalar.bytes() >= 4, &sums, &terms)?;
        Ok([
            Work::Clear { buffer: terms, offset: 0, count: len as i64 },
            Work::Launch(launch),
            Work::Launch(add),
        ])
    }
}
