//! The sizes past which a program is refused.

/// Generic functions that instantiate one another, and types within types.
pub const INSTANTIATION_DEPTH: u32 = 64;
/// Instances of generic functions; and, counted apart, distinct types.
pub const INSTANCES: usize = 100_000;
/// Structs within structs, and declarations that need other declarations to be checked first.
pub const DEFINITION_DEPTH: u32 = 256;
/// The fields of one value, nested ones included. A fixed array counts as one element.
pub const FIELDS: usize = 8192;
/// The numbers in one value, with every element of its fixed arrays.
pub const CELLS: u64 = 1 << 18;
/// The numbers on each side of a `bit_cast`, which has code for each.
pub const CAST_CELLS: u32 = 1 << 14;
/// The buffers in one parameter of a shader.
pub const BUFFERS: u32 = 512;
pub const WORKGROUP_ARRAY_BYTES: u64 = 1 << 20;
/// The length of a cooperative vector, and so each side of a layer.
pub const VECTOR_LENGTH: u32 = 4096;
pub const TILE_SIDE: u32 = 256;
pub const WORKGROUP_THREADS: u64 = 1024;
/// The steps spent on showing that one `switch` is exhaustive.
pub const EXHAUSTIVENESS_STEPS: usize = 1_000_000;
