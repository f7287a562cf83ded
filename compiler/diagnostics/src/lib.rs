//! Source text, spans and diagnostics. Internal to dreamc, with no stable API.
//!
//! A diagnostic is plain data; nothing here reads a file or prints.

mod diagnostic;
mod progress;
mod render;
mod source;

pub use diagnostic::{Code, Diagnostic, Fix, Label, Severity, has_errors};
pub use progress::{current_work, working_on};
pub use source::{FileId, Location, Origin, SourceFile, Sources, Span};
