//! The standard library's source.
