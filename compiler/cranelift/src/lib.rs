//! IR to Cranelift.
