//! Every integration test, linked as one binary.

mod conformance;
mod cpu_device;
mod devices;
mod documents;
mod host;
mod library;
pub mod support;
mod syntax;
