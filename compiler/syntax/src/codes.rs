//! The codes of diagnostics about text, syntax and the loading of files.

use dreamc_diagnostics::Code;

pub const UNEXPECTED_CHARACTER: Code = Code(100);
pub const UNTERMINATED: Code = Code(101);
pub const BAD_ESCAPE: Code = Code(102);
pub const BAD_NUMBER: Code = Code(103);
pub const BAD_CHAR: Code = Code(104);
pub const BAD_INTERPOLATION: Code = Code(105);
pub const SYNTAX: Code = Code(110);
pub const UNBALANCED: Code = Code(111);
pub const BAD_DECLARATION: Code = Code(112);
pub const MISSING_VALUE: Code = Code(113);
pub const UNSUPPORTED: Code = Code(120);
pub const TOO_DEEP: Code = Code(140);
pub const TOO_LONG: Code = Code(141);
pub const FILE_TOO_LARGE: Code = Code(142);
pub const TOO_MANY: Code = Code(143);
pub const BAD_ENCODING: Code = Code(150);
pub const IMPORT_NOT_FOUND: Code = Code(151);
pub const IMPORT_CYCLE: Code = Code(152);
