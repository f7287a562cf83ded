//! The codes of diagnostics about targets.

use dreamc_diagnostics::Code;

pub const PAIRED_WITH_ITSELF: Code = Code(701);
pub const MISSING_FEATURE: Code = Code(702);
pub const NESTED_TOO_DEEPLY: Code = Code(704);
pub const TOO_MUCH_THREAD_MEMORY: Code = Code(705);
pub const TARGET_NOT_LISTED: Code = Code(706);
pub const PAST_TARGET_LIMIT: Code = Code(707);
pub const RESERVED_NAME: Code = Code(710);
pub const BAD_WEIGHTS: Code = Code(711);
pub const NOT_REPEATABLE: Code = Code(720);
