//! Exact mode: the same bits on every run, for one device and driver.
//!
//! Only atomics make a shader without races depend on timing. Those whose order can be seen are
//! refused. Float additions are kept out of the float buffer: each launched workgroup's private sums
//! are formed in a fixed order as always, and then they, and all scattered terms, are added to wide
//! integers, where order does not matter. A last pass rounds each integer once.

mod accumulate;
mod refusal;
mod round;

pub(crate) use accumulate::redirect_additions;
pub use refusal::unrepeatable;
pub(crate) use round::rounding_pass;

/// A sum is a two's complement integer of this many U32s, lowest first, that counts units of 2^-149.
/// The largest float takes 277 bits, which leaves room for 2^42 of them.
const WORDS: u32 = 10;

/// The words of a sum are followed by one of these flags. A NaN sets both.
const POSITIVE_INFINITY: u32 = 1;
const NEGATIVE_INFINITY: u32 = 2;

/// The U32s of scratch for each four bytes of the buffer.
const STRIDE: u32 = WORDS + 1;

const FRACTION_BITS: u32 = 23;
const INFINITY_BITS: u32 = 0x7f80_0000;
const SIGN_BIT: u32 = 0x8000_0000;
