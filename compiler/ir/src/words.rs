//! Scalars of any type in a buffer of 32-bit words.

use crate::{Binary, Builder, Compare, Scalar, Value};

impl Builder {
    /// A scalar as I32s: two for one of 64 bits, and otherwise one.
    pub fn split_into_words(&mut self, value: Value) -> Vec<Value> {
        match self.ty(value).as_scalar().expect("a number") {
            Scalar::I64 | Scalar::U64 | Scalar::F64 => {
                let low = self.bitcast(value, Scalar::U64);
                let high = self.binary_with(Binary::ShiftRight, low, 32.0);
                [low, high].map(|half| self.convert(half, Scalar::I32)).into()
            }
            Scalar::F16 | Scalar::F32 => {
                let single = self.convert(value, Scalar::F32);
                vec![self.bitcast(single, Scalar::I32)]
            }
            _ => vec![self.convert(value, Scalar::I32)],
        }
    }

    /// The inverse of [`Self::split_into_words`].
    pub fn join_words(&mut self, scalar: Scalar, words: &[Value]) -> Value {
        match scalar {
            Scalar::I64 | Scalar::U64 | Scalar::F64 => {
                let [low, high] = [words[0], words[1]].map(|word| {
                    let unsigned = self.convert(word, Scalar::U32);
                    self.convert(unsigned, Scalar::U64)
                });
                let high = self.binary_with(Binary::ShiftLeft, high, 32.0);
                let bits = self.binary(Binary::Or, low, high);
                self.bitcast(bits, scalar)
            }
            Scalar::F16 | Scalar::F32 => {
                let single = self.bitcast(words[0], Scalar::F32);
                self.convert(single, scalar)
            }
            Scalar::Bool => self.compare_with(Compare::NotEqual, words[0], 0.0),
            _ => self.convert(words[0], scalar),
        }
    }
}
