//! F16s, two to a word.

use dreamc_ir::{Builder, Op, PairOp, Scalar, Value};

pub(super) fn pack_pairs(b: &mut Builder, halves: &[Value]) -> Vec<Value> {
    halves.chunks(2).map(|pair| b.value(Op::PackHalves, pair, Scalar::U32)).collect()
}

pub(super) fn half_of(b: &mut Builder, word: Value, half: u32) -> Value {
    b.value(Op::Pair(PairOp::Half(half)), &[word], Scalar::F16)
}

pub(super) fn halves(b: &mut Builder, words: &[Value]) -> Vec<Value> {
    words.iter().flat_map(|&word| [half_of(b, word, 0), half_of(b, word, 1)]).collect()
}
