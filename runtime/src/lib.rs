//! Devices, and what host code calls. Internal to dreamc, with no stable API.

mod cache;
mod cpu;
mod cuda;
pub mod device;
mod gpu;
pub mod host;
mod jit;
pub mod tape;

pub use cuda::Nvrtc;
pub use device::devices;
pub use host::{run_main, run_tests};

use std::path::PathBuf;

/// How to run a program.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// What `System.args` holds.
    pub args: Vec<String>,
    /// What `GpuBackend.Auto` means, as `--device` spells it.
    pub device: Option<String>,
    /// Makes falling back to a CPU an error.
    pub require_gpu: bool,
    /// Runs shaders on the CPU device, and stops at the first bad access or new NaN.
    pub checked: bool,
    /// Makes every result repeatable to the bit.
    pub exact: bool,
    /// Where to report the times of each shader.
    pub profile: Option<ProfileOutput>,
    /// Adds the host functions of crates that are built on this one.
    pub extension: Option<fn(&mut host::Registry)>,
}

#[derive(Clone, Debug)]
pub enum ProfileOutput {
    /// On standard error.
    Table,
    Json(PathBuf),
}

/// How many tests passed and failed. It displays as `N passed, N failed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TestSummary {
    pub passed: usize,
    pub failed: usize,
}

impl std::ops::AddAssign for TestSummary {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
    }
}

impl std::fmt::Display for TestSummary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)
    }
}
