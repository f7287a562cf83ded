//! Dispatch plans and reflection.
