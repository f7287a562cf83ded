//! Compiled code against independent references, on IR that no source program need give.

mod arithmetic;
mod counts;

use super::{Host, Session};
use crate::RunOptions;
use dreamc_diagnostics::{Origin, Sources, Span};
use dreamc_ir::{Builder, Function, Module};
use std::sync::Arc;

fn builder() -> Builder {
    Builder::new(Function::new("test", Span::default(), Origin::User))
}

fn session(module: Module) -> Session {
    dreamc_ir::verify_module(&module).unwrap();
    let mut sources = Sources::default();
    sources.add("test.dream".into(), String::new(), Origin::User);
    Session::new(Host::new(Arc::new(module), Arc::new(sources), RunOptions::default()), None)
}
