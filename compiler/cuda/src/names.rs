//! Turns the user's names into C++ identifiers that mean nothing else.
//!
//! A name may hide a function or a type of C or CUDA, since the kernel reaches those only through
//! `dream::` or by names with two underscores. It may not be a keyword or a macro.

use rustc_hash::{FxHashMap, FxHashSet};

const MOST_WORDS: usize = 32;

/// Keywords, the macros in lower case that nvcc's headers define, and what kernels name directly.
const RESERVED: &str = "\
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t \
    class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue \
    decltype default delete do double dynamic_cast else enum explicit export extern false float for friend \
    goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private \
    protected public register reinterpret_cast requires restrict return short signed sizeof static \
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid \
    typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq \
    assert cdecl environ errno i386 linux math_errhandling offsetof stderr stdin stdout unix \
    blockDim blockIdx gridDim threadIdx warpSize dream";

/// The identifiers that one scope has given out.
#[derive(Default)]
pub(crate) struct Names {
    taken: FxHashSet<String>,
    /// The last number that was added to each stem.
    numbers: FxHashMap<String, u32>,
}

impl Names {
    pub fn reserve(&mut self, identifier: &str) {
        self.taken.insert(identifier.into());
    }

    pub fn fresh(&mut self, wanted: &str) -> String {
        let stem = spelled(wanted);
        let mut name = if may_be_taken(&stem) { format!("{stem}_") } else { stem.clone() };
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(stem.clone()).or_default();
            *number += 1;
            name = format!("{stem}_{number}");
            if may_be_taken(&name) {
                name.push('_');
            }
        }
        name
    }
}

/// Whether C++ or a header may have a meaning for it. Other macros look like `EOF`, `M_PIf` or
/// `cudaStreamLegacy`.
fn may_be_taken(name: &str) -> bool {
    let is_shouted = name.starts_with(|c: char| c.is_ascii_uppercase())
        && (name.contains('_') || !name.contains(|c: char| c.is_ascii_lowercase()));
    is_shouted || name.starts_with("cuda") || RESERVED.split(' ').any(|word| word == name)
}

/// Starting with a letter, and with no underscore doubled or at the end.
pub(crate) fn spelled(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let text = words.take(MOST_WORDS).collect::<Vec<_>>().join("_");
    if text.starts_with(|c: char| c.is_ascii_alphabetic()) { text } else { format!("v{text}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_recognisable_and_apart() {
        let mut names = Names::default();
        let wanted =
            ["x", "x", "x_1", "_x", "body.at.x", "f<int>", "double", "double", "EOF", "Body", "__", "0"];
        let given = wanted.map(|name| names.fresh(name)).join(" ");
        assert_eq!(given, "x x_1 x_1_1 x_2 body_at_x f_int double_ double_1 EOF_ Body v v0");
    }
}
