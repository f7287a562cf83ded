//! Translates the IR to Cranelift's, for host code and the CPU device. Internal to dreamc, with no
//! stable API.

pub mod abi;
