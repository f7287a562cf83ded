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
    dreamc_ir::verify_module(&module, dreamc_ir::Stage::Structured).unwrap();
    let mut sources = Sources::default();
    sources.add("test.dream".into(), String::new(), Origin::User);
    Session::new(Host::new(Arc::new(module), Arc::new(sources), RunOptions::default()), None)
}

#[test]
fn a_call_that_suits_no_host_function_is_an_internal_error_each_time() {
    let mut builder = builder();
    let number = builder.i32(1);
    builder.emit(dreamc_ir::Op::Host("panic".into()), &[number], &[]);
    let mut module = Module::default();
    let function = module.functions.alloc(builder.finish(Vec::new()));
    let session = session(module);
    for _ in 0..2 {
        let diagnostic = session.call(function).unwrap_err().diagnostic().unwrap();
        assert_eq!(diagnostic.code, dreamc_diagnostics::Code::INTERNAL);
    }
}

#[test]
#[cfg(not(all(windows, target_arch = "aarch64")))]
fn a_lent_allocator_runs_on_the_threads_own_stack() {
    use crate::device::Loan;
    fn stack() -> u64 {
        let local = 0u8;
        std::ptr::from_ref(std::hint::black_box(&local)).addr() as u64
    }
    let allocate = |_| Ok((Box::new(()) as _, stack()));
    let innermost = || (Loan::allocate(4).unwrap().unwrap().1, stack());
    let nested = move || Session::with_running(|session| session.enter(innermost));
    let loan = Loan { allocate: Some(&allocate), ..Loan::default() };
    // SAFETY: no device is used.
    #[allow(unsafe_code)]
    let found = unsafe { loan.lend(|| session(Module::default()).enter(nested)) };
    let (of_allocator, of_code) = found.unwrap().unwrap().unwrap();
    assert!(of_allocator.abs_diff(stack()) < 1 << 16 && of_code.abs_diff(stack()) > 1 << 16);
}
