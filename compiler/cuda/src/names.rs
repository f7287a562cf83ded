//! Turns the user's names into C++ identifiers that mean nothing else.
//!
//! A name may hide a function or a type of C or CUDA, since the kernel reaches those only through
//! `dream::` or by names with two underscores. It may not be a keyword or a macro.

use dreamc_text::Names;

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

pub(crate) fn scope() -> Names {
    Names::new("", may_be_taken)
}

/// Whether C++ or a header may have a meaning for it. Other macros look like `EOF`, `M_PIf` or
/// `cudaStreamLegacy`.
fn may_be_taken(name: &str) -> bool {
    let is_shouted = name.starts_with(|c: char| c.is_ascii_uppercase())
        && (name.contains('_') || !name.contains(|c: char| c.is_ascii_lowercase()));
    is_shouted || is_reserved(name)
}

/// Whether C++ or CUDA surely has a meaning for it.
pub fn is_reserved(name: &str) -> bool {
    name.starts_with("cuda") || RESERVED.split(' ').any(|word| word == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_recognisable_and_apart() {
        let mut names = scope();
        let wanted =
            ["x", "x", "x_1", "_x", "body.at.x", "f<int>", "double", "double", "EOF", "Body", "__", "0"];
        let given = wanted.map(|name| names.fresh(name)).join(" ");
        assert_eq!(given, "x x_1 x_1_1 x_2 body_at_x f_int double_ double_1 EOF_ Body v v0");
    }
}
