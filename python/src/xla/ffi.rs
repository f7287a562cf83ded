//! The part of XLA's C interface for custom calls that the handler uses. jaxlib ships it as `xla/ffi/api/c_api.h`.
//!
//! A structure only ever grows at its end while the major version stays, and starts with the size that its maker knew.

use std::ffi::{c_char, c_int, c_void};

pub const MAJOR_VERSION: c_int = 0;
pub const MINOR_VERSION: c_int = 3;

pub const METADATA_EXTENSION: c_int = 1;
pub const EXECUTE_STAGE: c_int = 3;
pub const BUFFER: c_int = 1;
pub const STRING_ATTRIBUTE: c_int = 4;

pub const INVALID_ARGUMENT: c_int = 3;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const FAILED_PRECONDITION: c_int = 9;

/// Null stands for success.
pub type Error = *mut c_void;
pub type Context = *mut c_void;

#[repr(C)]
pub struct Extension {
    pub size: usize,
    pub kind: c_int,
    pub next: *mut Extension,
}

/// Most structures begin with their size and a list of extensions.
#[repr(C)]
pub struct Prefixed<T> {
    pub size: usize,
    pub extension: *mut Extension,
    pub body: T,
}

impl<T> Prefixed<T> {
    /// XLA accepts a size that counts the padding at the end.
    pub fn new(body: T) -> Self {
        Self { size: size_of::<Self>(), extension: std::ptr::null_mut(), body }
    }
}

#[repr(C)]
pub struct Version {
    pub major: c_int,
    pub minor: c_int,
}

#[repr(C)]
pub struct Metadata {
    pub size: usize,
    pub version: Prefixed<Version>,
    pub traits: u32,
}

#[repr(C)]
pub struct MetadataExtension {
    pub base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Buffer {
    pub dtype: c_int,
    pub data: *mut c_void,
    pub rank: i64,
    pub dimensions: *const i64,
}

#[repr(C)]
pub struct Bytes {
    pub start: *const u8,
    pub len: usize,
}

/// The arguments, or the results.
#[repr(C)]
pub struct Buffers {
    pub len: i64,
    pub kinds: *const c_int,
    pub buffers: *const *const Prefixed<Buffer>,
}

#[repr(C)]
pub struct Attributes {
    pub len: i64,
    pub kinds: *const c_int,
    pub names: *const *const Bytes,
    pub values: *const *const c_void,
}

#[repr(C)]
pub struct CallFrame {
    pub api: *const Prefixed<Api>,
    pub context: Context,
    pub stage: c_int,
    pub arguments: Prefixed<Buffers>,
    pub results: Prefixed<Buffers>,
    pub attributes: Prefixed<Attributes>,
}

#[repr(C)]
pub struct CreateError {
    pub message: *const c_char,
    pub code: c_int,
}

/// Asks the context for one thing.
#[repr(C)]
pub struct Get<T> {
    pub context: Context,
    pub answer: T,
}

#[repr(C)]
pub struct Allocate {
    pub context: Context,
    pub size: usize,
    pub alignment: usize,
    pub data: *mut c_void,
}

#[repr(C)]
pub struct Free {
    pub context: Context,
    pub size: usize,
    pub data: *mut c_void,
}

pub type Function<Arguments, Result = Error> = unsafe extern "C" fn(*mut Prefixed<Arguments>) -> Result;
type Unused<const COUNT: usize> = [*const c_void; COUNT];

#[repr(C)]
pub struct Api {
    pub version: Prefixed<Version>,
    _internal: Unused<1>,
    pub create_error: Function<CreateError>,
    _error_message: Unused<1>,
    pub destroy_error: Function<Error, ()>,
    _register_handler: Unused<1>,
    pub stream: Function<Get<usize>>,
    _types_and_states: Unused<4>,
    pub allocate: Function<Allocate>,
    pub free: Function<Free>,
    _threads_futures_and_runs: Unused<6>,
    pub device_ordinal: Function<Get<i32>>,
}
