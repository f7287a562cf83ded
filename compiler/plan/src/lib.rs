//! Turns a shader into a dispatch plan for one kind of device. Internal to dreamc, with no stable API.

pub mod codes;
mod contract;
mod plan;
mod profile;

pub use contract::{BufferUse, Contract};
pub use plan::{ArgumentBlock, ArgumentField, ArgumentSpace, Binding, GridRule, Input, Pass, Plan, Scratch};
pub use profile::{Feature, Features, Limits, Profile};
