//! Transformations and analyses of the IR. Internal to dreamc, with no stable API.
//!
//! Every pass keeps a function's results *and its derivatives*, so that any of them may run before
//! differentiation. None reassociates float arithmetic.

mod buffer_arrays;
mod buffer_choice;
mod buffer_uses;
pub mod codes;
mod copies;
mod counted;
mod dead_code;
mod hoist;
mod inline;
mod optimize;
mod places;
mod promote;
mod ranges;
mod scalarize;
mod scopes;
mod simplify;
mod staying;
mod structurize;
mod uniformity;
mod unroll;
mod vectorize;
mod workgroup_arrays;

pub use buffer_arrays::resolve_buffer_arrays;
pub use buffer_choice::resolve_buffer_choices;
pub use buffer_uses::{BufferUses, written_buffers};
pub use copies::propagate_copies;
pub use counted::count_loops;
pub use dead_code::{Liveness, prune, remove_dead_code};
pub use hoist::hoist_invariants;
pub use inline::inline_calls;
pub use optimize::{Settings, optimize, optimize_with};
pub use places::Places;
pub use promote::promote;
pub use ranges::{Range, Ranges};
pub use scalarize::{expand_layer, has_vectors, scalarize, scalarize_parameters, split_accesses};
pub use scopes::repair_scopes;
pub use simplify::simplify;
pub use staying::{Counter, Staying};
pub use structurize::structurize;
pub use uniformity::{Scope, Uniformity, Varying, is_convergent};
pub use unroll::{unroll_loops, weight};
pub use vectorize::vectorize_loops;
pub use workgroup_arrays::{clear_workgroup_arrays, hoist_workgroup_arrays};
