//! The diagnostics that differentiation raises.

use dreamc_diagnostics::Code;

pub const NO_DERIVATIVE: Code = Code(650);
pub const UNMARKED_CALLEE: Code = Code(651);
pub const SIDE_EFFECT: Code = Code(652);
pub const THROUGH_HEAP: Code = Code(653);
pub const UNKNOWN_CALLEE: Code = Code(654);
pub const NOT_REPEATABLE: Code = Code(655);
pub const ENDLESS_ORDER: Code = Code(656);
pub const HALF_GRADIENTS: Code = Code(657);
pub const ARRAY_OF_BUFFERS: Code = Code(658);
pub const IRREVERSIBLE: Code = Code(659);
