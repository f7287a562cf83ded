//! What the tests share: the binary, the devices at hand, and programs that state their own output.
//!
//! A program states its output in `// prints: TEXT` lines. Numbers with a decimal point may be off
//! by 0.2% (of 1, if they are smaller), and all else must match. `// flags:` adds options to
//! `dreamc run`, and `// only:` lists the devices that the program's shaders target. `// long loops`
//! keeps it off drivers that stop a shader after 65535 iterations. A program that
//! must be refused marks the line with `// error: WORD`.

mod command;
mod devices;
mod diagnostics;
mod programs;
mod random;

pub use command::{Output, Scratch, dreamc, run};
pub use devices::{devices, devices_for_long_loops, gpu_devices, leave_out};
pub use diagnostics::{assert_accepted, assert_refused, compile, diagnostics};
pub use programs::{
    assert_prints, assert_prints_everywhere, assert_prints_with, directives, dream_files, files_in, for_each,
    repository,
};
pub use random::{Random, Shrinkable, setting, shrink, smaller};
