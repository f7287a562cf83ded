//! Tokens, the lexer and the syntax tree. Internal to dreamc, with no stable API.
//!
//! A tree is a plain value that describes one file's text. It knows nothing of what names mean.

pub mod ast;
pub mod unsupported;
