//! Tokens, the lexer and the syntax tree. Internal to dreamc, with no stable API.
//!
//! A tree is a plain value that describes one file's text. It knows nothing of what names mean.

pub mod ast;
mod characters;
pub mod codes;
pub mod foreign;
pub mod format;
mod lexer;
pub mod literal;
mod token;
pub mod unsupported;

pub use lexer::{lex, lex_parts};
pub use token::{KEYWORDS, Kind, Token};
