//! Identifiers for code in a host's language.

use std::collections::HashSet;

/// Gives out identifiers that differ from each other, and from the language's own.
pub struct Names(HashSet<String>);

impl Names {
    /// `reserved` lists words, with spaces between.
    pub fn avoiding(reserved: &str) -> Self {
        Self(reserved.split_whitespace().map(Into::into).collect())
    }

    /// `wanted` in letters, digits and underscores, with more underscores after it if it is taken.
    pub fn claim(&mut self, wanted: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let words: Vec<&str> = wanted.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let mut name = words.join("_");
        if !name.starts_with(|c: char| is_plain(c) && !c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}
