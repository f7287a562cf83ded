//! What shaders and host code may do.
