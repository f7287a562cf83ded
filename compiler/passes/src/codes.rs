//! The diagnostics that passes raise.

use dreamc_diagnostics::Code;

pub const TOO_LARGE_AFTER_INLINING: Code = Code(801);
pub const ARRAY_OUTLIVES_STEP: Code = Code(802);
