//! Checked programs to IR.
