//! Translates the IR to Cranelift's, for host code and the CPU device. Internal to dreamc, with no
//! stable API.
//!
//! The runtime hands over the addresses of what it provides ([`abi`]). They become constants in host code, and
//! relocations in a kernel, whose code may be kept in a [`Store`]. Nothing here runs code or follows an address.

pub mod abi;
pub mod codes;
mod compiler;
mod counts;
mod if_conversion;
mod infinities;
mod kernel_analysis;
mod lanes;
mod maths;
mod optimize;
mod stored;
mod translate;
mod versioning;

pub use compiler::{Compiler, KernelCode, KernelSource};
pub use counts::insert_counts;
pub use kernel_analysis::SumKind;
pub use stored::{Store, address_of_symbol};
