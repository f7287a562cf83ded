//! Tokens, the lexer and the syntax tree.
