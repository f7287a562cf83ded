//! A pass of a plan as CUDA C++.
