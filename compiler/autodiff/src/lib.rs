//! Forward and backward derivatives. Internal to dreamc, with no stable API.
//!
//! Each primitive has one forward rule, a linear map from each operand's tangent to the result's.
//! Forward mode applies those maps, and backward mode applies their transposes in reverse order. Both
//! write ordinary IR, so derivatives nest and the usual passes clean up after them.
//!
//! The steps, in order: [`check`] the module, [`seal`] each function, expand each request with a
//! [`Differentiator`], and then [`lower_remnants`]. A tape later asks [`reverse_shader`] for what it needs.

mod activity;
mod backward;
mod check;
pub mod codes;
mod derive;
mod detach;
mod encoded;
mod forward;
mod kinks;
mod lanes;
mod layers;
mod linear;
mod norm;
mod opaque;
mod prepare;
mod report;
mod rules;
mod shaders;
mod subgroups;
mod subject;
mod textures;
mod tiles;

pub use check::{check, picks_float};
pub use derive::Differentiator;
pub use detach::{lower_remnants, seal};
pub use opaque::has_custom_derivative;
pub use report::{Kept, LoopReport, Report, ShaderReport, Strategy};
pub use shaders::{
    Gradients, Log, Reverse, Wanted, custom_flows, forward_shader, gradient_shape, reverse_shader,
};
pub use textures::filter_by_arithmetic;
