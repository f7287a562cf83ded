//! Writes a pass of a plan as CUDA C++. Internal to dreamc, with no stable API.
//!
//! The source includes no header, so NVRTC and nvcc both take it as it is. The plan has already given
//! every operation its defined result; what is left to do here is to stay clear of what C++ leaves
//! undefined.

mod arithmetic;
mod control;
mod images;
mod library;
mod memory;
mod names;
mod profile;
mod stream;
mod subgroup;
mod tile;
mod types;
mod warpgroup;
mod workgroup;
mod writer;

pub use names::is_reserved;
pub use profile::{
    OLDEST_ARCHITECTURE, WARPGROUP_ARCHITECTURE, architecture_of, device_profile, portable_profile,
};

use dreamc_diagnostics::Diagnostic;
use dreamc_plan::{Pass, Plan};

/// A whole `.cu` file with one kernel, whose name is [`entry_point`].
///
/// The kernel takes a device pointer for each of the pass's bindings, a texture object for each of its sampled images,
/// and then its argument block, unless that is empty: by value if its space is `Immediate`, and otherwise by pointer.
pub fn source(plan: &Plan, pass: &Pass) -> Result<String, Diagnostic> {
    writer::Writer::new(plan, pass).finish()
}

/// The kernel's `extern "C"` name. Its ending keeps it apart from all functions of C and CUDA.
pub fn entry_point(pass: &Pass) -> String {
    format!("{}_kernel", dreamc_text::spelled(&pass.name))
}

/// The dynamic shared memory to launch the kernel with. It is 0 within the portable profile's limits.
pub fn dynamic_shared_bytes(plan: &Plan, pass: &Pass) -> u64 {
    workgroup::WorkgroupMemory::of(plan, pass).dynamic_bytes()
}
