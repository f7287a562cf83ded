//! Every integration test, linked as one binary.

mod conformance;
mod documents;
pub mod support;
mod syntax;
