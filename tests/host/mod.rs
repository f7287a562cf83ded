//! Running host code: panics, output, memory, and `dreamc test`.

mod memory;
mod panics;
mod testing;
