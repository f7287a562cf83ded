//! The CUDA back end, as far as it can be tested without a GPU. Where there is one, every test of a
//! program runs on it too.

mod compiling;
