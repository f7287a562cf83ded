//! The codes of diagnostics about shader rules.

use dreamc_diagnostics::Code;

pub const HOST_ONLY: Code = Code(500);
pub const SHADER_ONLY: Code = Code(501);
pub const RECURSION: Code = Code(502);
pub const READONLY: Code = Code(510);
pub const DIVERGENT_BARRIER: Code = Code(511);
pub const ARRAY_OF_BUFFERS: Code = Code(512);
pub const NOT_IN_EVERY_STAGE: Code = Code(513);
pub const WORKGROUP_MEMORY: Code = Code(520);
pub const ARRAY_TOO_LARGE: Code = Code(521);
pub const PRINTING_LEFT_OUT: Code = Code(530);
pub const PRINTING_HAS_EFFECTS: Code = Code(531);
