//! The IR as text, for `--emit ir` and for tests of single passes.
//!
//! ```text
//! shader [name=sum, function=@sum, workgroup_size=(64, 1, 1)]
//!
//! function @sum(%values: buffer[f32], %n: i32) {
//!   %total: f32 = repeat %n, 0.0 with (%i: i32, %so_far: f32) {
//!     %term: f32 = buffer_load %values, %i, 0
//!     %next: f32 = add %so_far, %term
//!     yield %next
//!   }
//!   buffer_store %values, 0, 0, %total
//! }
//! ```
//!
//! An instruction is one line: its results, its operation, its operands, and then its regions.
//! Operations and types are spelled as they are declared, in snake case and with their fields in
//! brackets: `index[len=4]`, `tile[load[row_major]]`. A named field is left out if it is zero, false or
//! empty. A prime, as in `multiply'`, marks the code of a derivative. A number is an I32 or an F32 unless it has a suffix,
//! as in `1_u32`. Commas are optional, and `//` starts a comment.
//!
//! The text holds functions, shaders, globals and heap layouts. It leaves out places in the source, and what a
//! module says of its host's entry points and its assertions.

mod parse;
mod print;
mod spell;
mod spellings;
mod tokens;

pub use tokens::ParseError;
