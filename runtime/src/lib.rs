//! Devices, and what host code calls. Internal to dreamc, with no stable API.

pub mod device;
pub mod host;

use dreamc_diagnostics::Sources;
use dreamc_ir::Module;
use std::path::PathBuf;
use std::sync::Arc;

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
    /// Where to write the device time of each shader.
    pub profile: Option<PathBuf>,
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

/// Runs `main`, and returns the exit status. A panic is shown on standard error.
pub fn run_main(_module: Arc<Module>, _sources: Arc<Sources>, _options: RunOptions) -> i32 {
    eprintln!("error: this build cannot run programs");
    1
}

/// Runs each `@test` function and prints its outcome. The caller prints the summary.
pub fn run_tests(module: Arc<Module>, _sources: Arc<Sources>, _options: RunOptions) -> TestSummary {
    TestSummary { passed: 0, failed: module.tests.len() }
}
