//! Devices, and what host code calls.
