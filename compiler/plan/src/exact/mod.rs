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

use dreamc_ir::Scalar;

/// The words of a sum are followed by one of these flags. A NaN sets both.
const POSITIVE_INFINITY: u32 = 1;
const NEGATIVE_INFINITY: u32 = 2;

/// A type of float, and its sums.
#[derive(Clone, Copy)]
struct Format {
    float: Scalar,
    /// The unsigned integer of its size.
    bits: Scalar,
    fraction_bits: u32,
    /// A sum is a two's complement integer of this many U32s, lowest first, that counts units of the
    /// least subnormal. That leaves room for 2^42 or more of the largest number.
    words: u32,
}

const FORMATS: [Format; 2] = [
    Format { float: Scalar::F32, bits: Scalar::U32, fraction_bits: 23, words: 10 },
    Format { float: Scalar::F64, bits: Scalar::U64, fraction_bits: 52, words: 68 },
];

impl Format {
    /// The U32s of scratch for each such float that the buffer has room for.
    fn stride(self) -> u32 {
        self.words + 1
    }

    fn sign_bit(self) -> i128 {
        1 << (self.bits.bits() - 1)
    }

    fn infinity(self) -> i128 {
        self.sign_bit() - (1 << self.fraction_bits)
    }
}

/// The sums of one type of float that go to one buffer.
pub(crate) struct Redirected {
    parameter: usize,
    /// A position in the plan's scratch.
    scratch: usize,
    format: Format,
}
