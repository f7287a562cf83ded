//! Every integration test, linked as one binary.

mod api;
mod autodiff;
mod browser;
mod command_line;
mod conformance;
mod cooperative;
mod cpu_device;
mod cuda;
mod devices;
mod documents;
pub mod examples;
mod files;
mod fmt;
mod gemm;
mod gradcheck;
mod host;
mod kernels;
mod language;
mod library;
mod lsp;
mod nn;
mod numerics;
mod runtime;
mod shader_rules;
pub mod support;
mod syntax;
mod targets;
