//! The pipeline from source to IR.
