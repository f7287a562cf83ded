//! What host code and checked kernels call. `dreamc_cranelift::abi::Service` gives each signature.
//!
//! Only compiled code may call these, and a failure does not return to it.
#![allow(unsafe_code)]

use super::object::Kind;
use super::races::Touch;
use super::registry::HostFunction;
use super::{Object, Session, Stop, faults};
use dreamc_cranelift::abi::{Access, Meeting};
use dreamc_diagnostics::Diagnostic;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use super::object::destroy;

/// Does `work` for the code at `site`, which stops if that fails.
///
/// # Safety
/// The caller was called by compiled code, and holds nothing that must be dropped.
unsafe fn attempt<R>(site: u32, work: impl FnOnce(&Session) -> Result<R, Stop>) -> R {
    let outcome = Session::with_running(|session| {
        work(session).map_err(|stop| stop.placed_at(session.users_span(session.site_at(site).span)))
    });
    match outcome.expect("compiled code is running") {
        Ok(result) => result,
        // SAFETY: `work` has returned, so only the caller's frame lies above compiled code.
        Err(stop) => unsafe { Session::stop(stop) },
    }
}

pub(crate) unsafe extern "C" fn new_object(kind: &'static Kind, length: i32, site: u32) -> u64 {
    match usize::try_from(length).ok().and_then(|length| Object::zeroed(kind, length)) {
        Some(object) => object.into_address(),
        // SAFETY: this frame holds nothing.
        None => unsafe { attempt(site, |_| Err(faults::allocation(length))) },
    }
}

pub(crate) unsafe extern "C" fn call_host(function: &HostFunction, slots: *mut u64, site: u32) {
    let call = |session: &Session| {
        // SAFETY: the call was compiled only because the function admits its types.
        let call = AssertUnwindSafe(|| unsafe { function.call(&session.host, slots) });
        catch_unwind(call).unwrap_or_else(|_| {
            let span = session.users_span(session.site_at(site).span);
            Err(Diagnostic::internal(span, "the runtime failed during this call").into())
        })
    };
    // SAFETY: this frame holds nothing.
    unsafe { attempt(site, call) }
}

pub(crate) unsafe extern "C" fn fault(site: u32, a: u64, b: u64, c: u64) {
    // SAFETY: this frame holds nothing.
    unsafe { attempt(site, |session| Err(faults::describe(&session.site_at(site).fault, [a, b, c]))) }
}

pub(crate) unsafe extern "C" fn defer_nan(site: u32, a: u64, b: u64, c: u64) -> f32 {
    let defer = |session: &Session| Ok(session.deferred_nans.borrow_mut().defer(site, [a, b, c]));
    // SAFETY: this frame holds nothing.
    unsafe { attempt(site, defer) }
}

pub(crate) unsafe extern "C" fn keep_nan(nan: f32) {
    let found = Session::with_running(|session| session.deferred_nans.borrow().find(nan));
    if let Some((site, [a, b, c])) = found.flatten() {
        // SAFETY: this frame holds nothing.
        unsafe { fault(site, a, b, c) }
    }
}

pub(crate) unsafe extern "C" fn touch(site: u32, access: Access, address: u64, element: i32, bits: u64) {
    let check = |session: &Session| {
        let mut races = session.races.borrow_mut();
        let Some(races) = races.as_mut() else { return Ok(()) };
        let touch = Touch { access, thread: session.thread(), site, element, bits };
        races.touch(address, touch).map_err(|race| race.describe(session))
    };
    // SAFETY: this frame holds nothing.
    unsafe { attempt(site, check) }
}

pub(crate) extern "C" fn meet(meeting: Meeting) {
    Session::with_running(|session| session.races.borrow_mut().as_mut().map(|races| races.meet(meeting)));
}
