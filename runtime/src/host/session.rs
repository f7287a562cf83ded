//! One program's compiled code and the memory that it refers to, and running that code.
//!
//! Code runs on a stack of its own. A panic leaves that stack and never returns to it, so compiled
//! code needs no unwinding and no error paths. What its frames held is not released.
#![allow(unsafe_code)]

use super::faults::DeferredNans;
use super::object::Kind;
use super::stack::{self, WayOut};
use super::{Host, Object, Races, Registry, Stop};
use crate::jit::Jit;
use dreamc_cranelift::KernelSource;
use dreamc_cranelift::abi::{Control, Launch, Linker, Site};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{FunctionId, GlobalId, HeapLayout, HeapLayoutId, Module, Type};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// How deep a program may recurse. Only what it uses is ever backed by memory.
pub(super) const STACK_BYTES: usize = 256 << 20;

/// What is left below the deepest call for host functions, and the drivers that they call.
const RESERVED_STACK_BYTES: usize = 16 << 20;

thread_local! {
    /// The session whose code this thread is running, and the way out of that code.
    static RUNNING: Cell<Option<(*const Session, *const WayOut)>> = const { Cell::new(None) };
    /// The way out of the outermost such code, which leads to the thread's own stack.
    static OUTERMOST: Cell<Option<*const WayOut>> = const { Cell::new(None) };
}

/// Its code, and the scratch memory that it needs.
type CheckedKernel = (*const u8, u64);

pub(crate) struct Session {
    pub host: Host,
    pub(super) registry: Registry,
    /// Set to stop the program. Present if it may be.
    interrupt: Option<Arc<AtomicBool>>,
    control: Box<Cell<Control>>,
    /// Each is an object of one element, made when code first names it.
    globals: RefCell<FxHashMap<GlobalId, Object>>,
    texts: RefCell<FxHashMap<Arc<str>, Object>>,
    sites: RefCell<Vec<Site>>,
    kernels: RefCell<FxHashMap<(u64, usize), CheckedKernel>>,
    pub(super) deferred_nans: RefCell<DeferredNans>,
    /// Present while a checked kernel runs that may have none.
    pub races: RefCell<Option<Races>>,
    jit: RefCell<Jit>,
}

impl Session {
    pub fn new(host: Host, interrupt: Option<Arc<AtomicBool>>) -> Self {
        let mut registry = super::registry();
        host.options.extension.inspect(|register| register(&mut registry));
        Self {
            host,
            registry,
            interrupt,
            control: Box::default(),
            globals: RefCell::default(),
            texts: RefCell::default(),
            sites: RefCell::default(),
            kernels: RefCell::default(),
            deferred_nans: RefCell::default(),
            races: RefCell::default(),
            jit: RefCell::default(),
        }
    }

    /// Calls `visit` with the session whose code this thread is running, if any.
    pub fn with_running<R>(visit: impl FnOnce(&Session) -> R) -> Option<R> {
        // SAFETY: `enter` borrows the session for as long as it is recorded as running.
        RUNNING.get().map(|(session, _)| visit(unsafe { &*session }))
    }

    /// Runs `work` as if no compiled code were running. An interpreter may take any other stack for one that has overflowed.
    pub fn on_threads_stack<R>(work: impl FnOnce() -> R) -> R {
        let Some(way_out) = OUTERMOST.take() else { return work() };
        let running = RUNNING.take();
        // SAFETY: the way out lives as long as its code runs, and `work` can reach it no more.
        let outcome = unsafe { (*way_out).visit(|| catch_unwind(AssertUnwindSafe(work))) };
        OUTERMOST.set(Some(way_out));
        RUNNING.set(running);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Leaves the running code for good.
    ///
    /// # Safety
    /// Compiled code is running, and no Rust frame since it began holds anything that must be dropped.
    pub(super) unsafe fn stop(stop: Stop) -> ! {
        let (_, way_out) = RUNNING.get().expect("compiled code is running");
        // SAFETY: the way out lives as long as the stack that is running, and the caller vouches for that stack.
        unsafe { (*way_out).leave(stop) }
    }

    pub fn interrupt_flag(&self) -> Option<Arc<AtomicBool>> {
        self.interrupt.clone()
    }

    /// A hash of all that can be reached from each global that code has named.
    pub(super) fn hash_globals(&self) -> FxHashMap<GlobalId, u64> {
        self.globals.borrow().iter().map(|(&global, object)| (global, object.deep_hash())).collect()
    }

    pub(super) fn site_at(&self, number: u32) -> Site {
        self.sites.borrow()[number as usize].clone()
    }

    /// `span` if it is the user's, or else where the user's code last called the library.
    pub(super) fn users_span(&self, span: Span) -> Span {
        if self.is_users(span) { span } else { self.users_call().unwrap_or(span) }
    }

    /// Where the user's code last called the library.
    pub(super) fn users_call(&self) -> Option<Span> {
        self.sites.borrow().get(self.control.get().caller as usize).map(|site| site.span)
    }

    /// The global id of the thread that a checked kernel is running, or ran last.
    pub fn thread(&self) -> [i32; 3] {
        self.control.get().thread
    }

    /// Compiles `function` and all that it calls, unless that has been done.
    pub fn compile(&self, function: FunctionId) -> Result<*const u8, Stop> {
        Ok(self.jit.borrow_mut().function(&self.host.module, self, function)?)
    }

    /// Runs a function that takes nothing, and returns its I32 result, or 0 if it has none.
    pub fn call(&self, id: FunctionId) -> Result<i32, Stop> {
        let function = &self.host.module.functions[id];
        let results: Vec<Type> = function.result_types().collect();
        assert!(
            function.body.params.is_empty() && [Type::I32].starts_with(&results),
            "an entry point's type"
        );
        let (code, has_result) = (self.compile(id)?, !results.is_empty());
        // SAFETY: that is the code's signature, and this session keeps alive all that it refers to.
        self.enter(move || unsafe {
            if has_result {
                return std::mem::transmute::<*const u8, extern "C" fn() -> i32>(code)();
            }
            std::mem::transmute::<*const u8, extern "C" fn()>(code)();
            0
        })
    }

    /// After an entry point has ended in `outcome`: waits for the work that it left enqueued, whose fault comes first.
    pub(super) fn settle<T>(&self, outcome: Result<T, Stop>) -> Result<T, Stop> {
        if super::queue::is_settled(&self.host) {
            return outcome;
        }
        // The message of a false assertion is made by the program's code.
        let settled = self.enter(|| Self::with_running(|session| super::queue::settle(&session.host)))?;
        settled.expect("this session was running").and(outcome)
    }

    /// Compiles `source`, unless that has been done under this key.
    /// `module` is the program's, or that of a reverse shader, which has more shapes and calls nothing.
    pub fn checked_kernel(
        &self,
        module: &Module,
        key: (u64, usize),
        source: KernelSource,
    ) -> Result<CheckedKernel, Stop> {
        if let Some(&known) = self.kernels.borrow().get(&key) {
            return Ok(known);
        }
        let (entry, code) = self.jit.borrow_mut().kernel(module, Some(self), source)?;
        self.kernels.borrow_mut().insert(key, (entry, code.scratch_bytes));
        Ok((entry, code.scratch_bytes))
    }

    /// Runs a checked kernel on each row of workgroups along x, in order.
    ///
    /// # Safety
    /// `entry` is from [`Self::checked_kernel`], and `launch` has the arguments and memory that it needs.
    pub unsafe fn run_checked(&self, entry: *const u8, launch: Launch) -> Result<(), Stop> {
        self.enter(move || {
            // SAFETY: a kernel is a C function of this type.
            let kernel = unsafe { std::mem::transmute::<*const u8, extern "C" fn(&Launch)>(entry) };
            let [end_x, rows, layers] = launch.group_count;
            for z in 0..layers {
                (0..rows).for_each(|y| kernel(&Launch { first_group: [0, y, z], end_x, ..launch }));
            }
        })
    }

    /// Runs `code` on a new stack. It is `Copy` because it may never be dropped.
    pub(super) fn enter<R: 'static>(&self, code: impl FnOnce() -> R + Copy + 'static) -> Result<R, Stop> {
        // A call is checked before it is made, so there must be room below the limit for any frame.
        let frame = self.jit.borrow().largest_frame();
        let (outer, outermost, outer_control) = (RUNNING.get(), OUTERMOST.get(), self.control.get());
        let session = ptr::from_ref(self);
        let control = self.control.as_ptr();
        let outcome = stack::run(STACK_BYTES + RESERVED_STACK_BYTES + 2 * frame, move |end, way_out| {
            let stack_limit = (end + RESERVED_STACK_BYTES + frame) as u64;
            // SAFETY: the session outlives this call, and its `Cell` is lent to no one.
            unsafe { control.write(Control { stack_limit, ..outer_control }) };
            RUNNING.set(Some((session, ptr::from_ref(way_out))));
            OUTERMOST.set(outermost.or(Some(ptr::from_ref(way_out))));
            code()
        });
        RUNNING.set(outer);
        OUTERMOST.set(outermost);
        self.control.set(Control { thread: self.thread(), ..outer_control });
        outcome
    }
}

fn address_of<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

impl Linker for Session {
    fn control(&self) -> u64 {
        address_of(self.control.as_ptr())
    }

    fn interrupt(&self) -> Option<u64> {
        self.interrupt.as_ref().map(|flag| address_of(flag.as_ptr()))
    }

    fn global(&self, global: GlobalId) -> Option<u64> {
        let mut globals = self.globals.borrow_mut();
        if let Entry::Vacant(free) = globals.entry(global) {
            let layout = HeapLayout::new([self.host.module.globals[global].place]);
            free.insert(Object::zeroed(Kind::of(&layout), 1)?);
        }
        Some(address_of(globals[&global].body().cast::<u8>()))
    }

    fn text(&self, text: &Arc<str>) -> Option<u64> {
        let mut texts = self.texts.borrow_mut();
        if !texts.contains_key(text) {
            texts.insert(text.clone(), Object::text(text)?);
        }
        Some(texts[text].address())
    }

    fn kind(&self, layout: HeapLayoutId) -> u64 {
        address_of(Kind::of(self.host.module.heap_layout(layout)))
    }

    fn host_function(&self, name: &str, params: &[Type], results: &[Type]) -> Option<u64> {
        let function = self.registry.get(name).filter(|function| function.admits(params, results))?;
        Some(address_of(Rc::as_ptr(function)))
    }

    fn site(&self, site: Site) -> u32 {
        let mut sites = self.sites.borrow_mut();
        sites.push(site);
        sites.len() as u32 - 1
    }

    fn is_users(&self, span: Span) -> bool {
        self.host.sources.file(span.file).origin == Origin::User
    }
}
