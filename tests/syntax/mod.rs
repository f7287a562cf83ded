//! From bytes to trees: what is said about text that is not a program, and the limits on text that is.

mod errors;
mod files;
mod limits;
pub mod mutations;
