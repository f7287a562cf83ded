//! The CUDA back end. Where there is an NVIDIA GPU, every other test of a program runs on it too.

pub mod compiling;
mod running;
