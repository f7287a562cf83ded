//! Host code that another language calls many times, on a device and buffers of its own.
#![allow(unsafe_code)]

use super::gpu::buffer_object;
use super::{Host, Object, Registry, Session, Stop, output, queue};
use crate::RunOptions;
use crate::device::{Buffer, Device, GpuError, Loan, Work, lock, on_large_stack};
use dreamc_diagnostics::Sources;
use dreamc_ir::{GlobalId, HeapLayout, Item, Module, Op, Place, walk};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How often a call looks whether its caller has interrupted it.
const NAP: Duration = Duration::from_millis(20);

/// One leaf of a routine's parameters.
pub enum Argument {
    Device(Device),
    Buffers(Vec<Buffer>),
    /// Its cells, as the host holds them.
    Bytes(Vec<u8>),
}

pub struct Call {
    pub arguments: Vec<Argument>,
    /// The buffers that it may not write to, with their names.
    pub protected: Vec<(Buffer, String)>,
    /// Whether it repeats an earlier call, and so prints nothing.
    pub is_repeat: bool,
}

/// What host functions know of the call under way. In a program that runs by itself, it stays empty.
#[derive(Default)]
pub(super) struct Caller {
    arguments: Object,
    protected: Vec<(Buffer, String)>,
    pub is_repeat: bool,
    /// The text of the `Err` that the routine returned.
    failure: Option<String>,
}

impl Caller {
    pub fn permit_write(&self, buffer: &Buffer) -> Result<(), GpuError> {
        match self.protected.iter().find(|(protected, _)| protected.overlaps(buffer)) {
            Some((_, name)) => Err(GpuError::Validation(format!("`{name}` was passed only to be read"))),
            None => Ok(()),
        }
    }

    pub fn permit(&self, device: &Device, work: &[Work]) -> Result<(), GpuError> {
        if self.protected.is_empty() {
            return Ok(());
        }
        for part in work
            .iter()
            .filter(|part| part.buffers().any(|it| self.protected.iter().any(|(own, _)| own.overlaps(it))))
        {
            let accesses = device.accesses(part)?;
            accesses.iter().filter(|it| it.1.writes()).try_for_each(|it| self.permit_write(&it.0))?;
        }
        Ok(())
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(Routine::ARGUMENTS, |host: &Host| std::mem::take(&mut host.caller.borrow_mut().arguments));
    registry.add("routine_failed", |host: &Host, text: String| host.caller.borrow_mut().failure = Some(text));
}

/// It is a function of its arguments, so a call that changes a global is an error.
pub struct Routine {
    name: String,
    /// Of the object that holds the arguments.
    pub layout: HeapLayout,
    /// What it does that a second run may not, as [`Registry::impure`] words it.
    pub impurity: Option<&'static str>,
    state: Mutex<State>,
}

struct State {
    session: Session,
    /// What the globals held when they were first set.
    first_globals: Option<FxHashMap<GlobalId, u64>>,
    /// Whether they hold that still.
    is_ready: bool,
}

// SAFETY: between calls, only a session refers to its objects and its code, so they move together.
unsafe impl Send for State {}

impl Routine {
    /// The host function from which `main` gets the arguments, as one object with a field for each leaf.
    pub const ARGUMENTS: &str = "routine_arguments";

    /// The `main` of `module` calls the routine.
    pub fn new(
        name: &str,
        module: Arc<Module>,
        sources: Arc<Sources>,
        layout: HeapLayout,
        options: RunOptions,
    ) -> Result<Self, GpuError> {
        let state = on_large_stack(name, || {
            let session = Session::new(Host::new(module.clone(), sources, options), Some(Arc::default()));
            let compiled = module.host_roots().try_for_each(|root| session.compile(root).map(drop));
            compiled.map_err(|stop| stopped(name, &stop, &session.host))?;
            Ok(State { session, first_globals: None, is_ready: false })
        })?;
        Ok(Self { name: name.into(), layout, impurity: impurity(&state.session), state: Mutex::new(state) })
    }

    /// It waits for the work that the routine enqueues only if that has assertions.
    pub fn call(&self, call: Call) -> Result<(), GpuError> {
        let state = &mut *lock(&self.state);
        let own = state.session.interrupt_flag().expect("the session has one");
        own.store(false, Ordering::Relaxed);
        match Loan::with(|loan| loan.interrupt.cloned()) {
            Some(callers) => relaying(&callers, &own, || self.call_in(state, call)),
            None => self.call_in(state, call),
        }
    }

    fn call_in(&self, state: &mut State, call: Call) -> Result<(), GpuError> {
        let name = &self.name;
        let (session, host) = (&state.session, &state.session.host);
        let stopped = |stop| stopped(name, &stop, host);
        let changed = |first: &FxHashMap<GlobalId, u64>| {
            let changed = session.hash_globals().into_iter().filter(|(global, hash)| first[global] != *hash);
            changed.map(|(global, _)| &host.module.globals[global].name).min()
        };
        if !state.is_ready {
            host.module
                .initializer
                .map_or(Ok(0), |initializer| session.call(initializer))
                .map_err(stopped)?;
            if let Some(global) = changed(state.first_globals.get_or_insert_with(|| session.hash_globals())) {
                return Err(GpuError::Validation(format!(
                    "an earlier call of `{name}` changed `{global}`, whose first value is lost; load the module again"
                )));
            }
        }
        let (outcome, failure) = Object::confine_natives(|| {
            let outcome = self.enter(session, call);
            let failure = host.caller.take().failure.into_iter().chain(host.finish()).next();
            host.reset();
            (outcome.and(output::flush()), failure)
        });
        let changed = state.first_globals.as_ref().and_then(changed);
        state.is_ready = changed.is_none();
        outcome.map_err(stopped)?;
        match (failure, changed) {
            (Some(text), _) => Err(GpuError::Validation(format!("`{name}` failed: {text}"))),
            (None, Some(global)) => Err(GpuError::Validation(format!(
                "`{name}` changed the global `{global}`, but may depend only on its arguments; \
                 pass that state, or a seed for random numbers, as one"
            ))),
            (None, None) => Ok(()),
        }
    }

    fn enter(&self, session: &Session, Call { arguments, protected, is_repeat }: Call) -> Result<(), Stop> {
        let fields = arguments.into_iter().map(|argument| match argument {
            Argument::Device(device) => {
                // The class `GpuDevice` has one field, its handle.
                let class = HeapLayout::new([Place { item: Item::Object, len: 1 }]);
                let handle = (Vec::new(), vec![Object::native(device, 0)]);
                Some((Vec::new(), vec![Object::record(&class, vec![handle])?]))
            }
            Argument::Buffers(buffers) => {
                Some((Vec::new(), buffers.into_iter().map(buffer_object).collect()))
            }
            Argument::Bytes(bytes) => Some((bytes, Vec::new())),
        });
        let arguments = fields.collect::<Option<_>>().and_then(|fields| Object::record(&self.layout, fields));
        let arguments = arguments.ok_or_else(Stop::out_of_memory)?;
        session.host.caller.replace(Caller { arguments, protected, is_repeat, failure: None });
        let outcome = session.call(session.host.module.main.expect("a routine has a start")).map(drop);
        if queue::has_reports(&session.host) { session.settle(outcome) } else { outcome }
    }
}

fn impurity(session: &Session) -> Option<&'static str> {
    let (module, mut found) = (&session.host.module, None);
    for function in module.reachable(module.main) {
        walk(&module.functions[function].body.insts, &mut |inst| {
            if let Op::Host(name) = &inst.op {
                found = found.or(session.registry.impurity(name));
            }
        });
    }
    found
}

/// Sets `to` if `from` is set while `work` runs. Compiled code watches one flag, but each call may come with another.
fn relaying<T>(from: &AtomicBool, to: &AtomicBool, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        // Without the thread, the call only runs to its end.
        _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            while ended.recv_timeout(NAP) == Err(RecvTimeoutError::Timeout) {
                to.store(from.load(Ordering::Relaxed), Ordering::Relaxed);
            }
        });
        work()
    })
}

fn stopped(name: &str, stop: &Stop, host: &Host) -> GpuError {
    GpuError::Validation(match (stop.diagnostic(), stop) {
        (Some(diagnostic), _) => diagnostic.render(&host.sources, false).trim_end().into(),
        (None, Stop::Exit(status)) => format!("`{name}` exited with status {status}"),
        (None, _) => format!("`{name}` was interrupted"),
    })
}
