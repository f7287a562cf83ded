//! What compiled code and the runtime agree on.

/// The start of every heap object. Its elements follow at once. The empty object is address zero.
#[repr(C)]
pub struct Header {
    pub count: u64,
    /// The runtime's description of the elements.
    pub kind: *const (),
    pub length: i32,
}
