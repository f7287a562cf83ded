//! Lays out Dream source.
