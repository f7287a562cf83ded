//! What compiled code and the runtime agree on. Addresses are 64 bits wide.

use dreamc_diagnostics::Span;
use dreamc_ir::{Binary, GlobalId, HeapLayoutId, Scalar, SubgroupOp, Type, Unary};
use std::sync::Arc;

/// How many threads of the CPU device make a subgroup.
pub const SUBGROUP_SIZE: u32 = 32;

/// The host functions that end the program.
pub const STOPPING_FUNCTIONS: [&str; 3] = ["exit", "index_out_of_range", "panic"];

/// The host function that joins two strings. It alone takes over a reference, its first argument's, and so
/// can append in place to a string that has no other.
pub const JOINING_FUNCTION: &str = "string_concat";

/// The start of every heap object. Its elements follow at once. The empty object is address zero.
#[repr(C)]
pub struct Header {
    pub count: u64,
    /// The runtime's description of the elements.
    pub kind: *const (),
    pub length: i32,
}

/// What host code and checked kernels share with the runtime.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Control {
    /// No call is made with the stack pointer below this.
    pub stack_limit: u64,
    /// The site at which the user's code last entered the library.
    pub caller: u32,
    /// The global id of the thread that a checked kernel is running.
    pub thread: [i32; 3],
}

/// The argument for one parameter of a kernel.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Argument {
    /// A scalar's bytes, or the address of a place or of a buffer's elements.
    pub value: u64,
    /// For a buffer that is only added to: zero, or the address of this worker's own sums, eight
    /// bytes for each four of the buffer. Floats are summed as F64.
    pub sums: u64,
    /// The length of a buffer.
    pub length: i32,
}

/// A run of workgroups along x, which is all that a kernel's code takes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    pub arguments: *const Argument,
    /// Memory of the size that the kernel asks for, aligned to eight bytes, for this call alone.
    pub scratch: *mut u8,
    /// A byte that is set to end the kernel early. Only an interruptible kernel reads it.
    pub interrupt: *const bool,
    pub group_count: [i32; 3],
    pub first_group: [i32; 3],
    /// Greater than the first group's x.
    pub end_x: i32,
}

/// A C function of the runtime's. A *site* is a `u32` from [`Linker::site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// `(x) -> y`, on F32 or F64.
    Unary(Unary, Scalar),
    /// `(x, y) -> z`, on F32 or F64.
    Binary(Binary, Scalar),
    /// `(operation: u32, scalar: u32, threads: *const u16, count: u32, values: *mut u64, lanes: *const
    /// u64)`. The first two are positions in [`SUBGROUP_OPS`] and [`SCALARS`], and `threads` are the
    /// active ones, in rising order. Each one's operand in `values` is replaced by its result.
    Subgroup,
    /// `(kind, length: i32, site) -> object`.
    New,
    /// `(object)`, whose count has fallen to zero.
    Destroy,
    /// `(function, slots: *mut u64, site)`.
    CallHost,
    /// `(site, u64, u64, u64)`, with the operands that the site's [`Fault`] lists. It does not return.
    Fault,
    /// `(site, u64, u64, u64) -> f32`: notes a `NotFinite` NaN that may yet be discarded, and returns a
    /// NaN by which it can be found again.
    DeferNan,
    /// `(f32)`: a NaN was kept. Raises its fault if it came from `DeferNan`.
    KeepNan,
    /// `(site, access: u32, address: u64, element: i32, bits: u64)`: the thread at hand of a checked kernel is about
    /// to touch a cell. `access` is an [`Access`], and `bits` are what it stores.
    Touch,
    /// `(meeting: u32)`: the threads of a checked kernel are at this [`Meeting`].
    Meet,
}

/// What a thread does to a cell of a buffer or workgroup array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u32)]
pub enum Access {
    Load,
    Store,
    IntegerAtomic,
    FloatAtomic,
}

/// A point that all the threads of a workgroup pass together. Each orders all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Meeting {
    WorkgroupBarrier,
    StorageBarrier,
    Start,
}

/// Where the code of each service is.
pub type Services = fn(Service) -> u64;

pub const SUBGROUP_OPS: [SubgroupOp; 9] = {
    use SubgroupOp::*;
    [Add, Min, Max, PrefixAdd, All, Any, Ballot, Shuffle, BroadcastFirst]
};

pub const SCALARS: [Scalar; 11] = {
    use Scalar::*;
    [Bool, I8, U8, U16, I32, U32, I64, U64, F16, F32, F64]
};

/// What can go wrong at a site, and the operands that come with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Whatever the callee reports.
    InCall,
    /// `index, length`.
    Index,
    /// `index, length`. `buffer` is the user's name for it.
    BufferAccess {
        buffer: Option<Arc<str>>,
        writes: bool,
    },
    /// A field of the empty object.
    Unset,
    DivisionByZero,
    TooManySteps,
    StackOverflow,
    Interrupted,
    /// An operation that gave NaN or an infinity: that many operands, each as the bits of an F64.
    NotFinite {
        operation: &'static str,
        scalar: Scalar,
        operands: usize,
        is_derivative: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Site {
    pub span: Span,
    pub fault: Fault,
}

/// The addresses that belong to one run of a program. Each stays valid for as long as the code.
pub trait Linker {
    /// Of the [`Control`].
    fn control(&self) -> u64;

    /// Of a byte that is set to stop the program, if it can be stopped.
    fn interrupt(&self) -> Option<u64>;

    /// `None` if there is no memory for it, as with the next.
    fn global(&self, global: GlobalId) -> Option<u64>;

    /// Of an object that holds `text`.
    fn text(&self, text: &Arc<str>) -> Option<u64>;

    /// For [`Header::kind`].
    fn kind(&self, layout: HeapLayoutId) -> u64;

    /// `None` if the runtime has no function of this name and these types.
    fn host_function(&self, name: &str, params: &[Type], results: &[Type]) -> Option<u64>;

    fn site(&self, site: Site) -> u32;

    /// Whether `span` is in the user's code, and not the library's.
    fn is_users(&self, span: Span) -> bool;
}
