//! The language server. Internal to dreamc, with no stable API.
//!
//! Requests are answered in order, from a *survey*: the compiler's front end, run past every error.
//! Diagnostics come from the whole compiler, on a thread of their own, so a slow shader delays no answer.

mod capabilities;
mod completion;
mod describe;
mod diagnostics;
mod fixes;
mod formatting;
mod library;
mod navigation;
mod outline;
mod server;
mod text;
mod transport;
mod workspace;

pub use server::serve;
