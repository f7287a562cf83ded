//! The `dreamc` crate, as a Rust program uses it.

mod compiling;
mod exact;
mod queue;
mod running;
mod sharing;

/// What `dreamc::build` makes of `shaders.dream`. A test keeps it so.
mod shaders {
    include!("shaders.generated.rs");
}

use dreamc::{Device, DeviceOptions, ErrorKind, GpuError};

fn open(name: &str, exact: bool) -> Device {
    Device::open(&DeviceOptions::default().device(name).exact(exact)).unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T, GpuError>, kind: ErrorKind, cause: &str) {
    let error = result.err().expect("it fails");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}
