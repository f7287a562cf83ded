//! Every integration test, linked as one binary.

mod conformance;
mod devices;
mod documents;
pub mod support;
mod syntax;
