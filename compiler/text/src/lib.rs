//! What it takes to write IR in any language like C. Internal to dreamc, with no stable API.

mod body;
mod expression;
mod names;
mod statements;

pub use body::Body;
pub use expression::{Binding, Expr};
pub use names::{Names, spelled};
pub use statements::{Statements, Written};
