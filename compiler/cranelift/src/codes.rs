//! The codes of this crate's diagnostics.

use dreamc_diagnostics::Code;

pub const FRAME_TOO_LARGE: Code = Code(901);
pub const OUT_OF_MEMORY: Code = Code(902);
