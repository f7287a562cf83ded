//! Turns the user's names into identifiers that mean nothing else.

use rustc_hash::{FxHashMap, FxHashSet};

const MOST_WORDS: usize = 32;

/// The identifiers that one scope has given out.
pub struct Names {
    prefix: String,
    is_reserved: Box<dyn Fn(&str) -> bool>,
    taken: FxHashSet<String>,
    /// The last number that was added to each stem.
    numbers: FxHashMap<String, u32>,
}

impl Names {
    /// Each will start with `prefix`. One that the language reserves gets an underscore after it.
    pub fn new(prefix: &str, is_reserved: impl Fn(&str) -> bool + 'static) -> Self {
        let (taken, numbers) = Default::default();
        Self { prefix: prefix.into(), is_reserved: Box::new(is_reserved), taken, numbers }
    }

    /// An identifier that it gave, as the stem of another.
    pub fn without_prefix<'n>(&self, identifier: &'n str) -> &'n str {
        identifier.strip_prefix(&self.prefix).unwrap_or(identifier)
    }

    pub fn reserve(&mut self, identifier: &str) {
        self.taken.insert(identifier.into());
    }

    pub fn fresh(&mut self, wanted: &str) -> String {
        let mut stem = format!("{}{}", self.prefix, spelled(wanted));
        // C++ keeps for itself the names that start with an underscore and a capital.
        if stem.starts_with('_') {
            stem[1..2].make_ascii_lowercase();
        }
        let mut name = stem.clone();
        loop {
            if (self.is_reserved)(&name) {
                name.push('_');
            }
            if self.taken.insert(name.clone()) {
                return name;
            }
            let number = self.numbers.entry(stem.clone()).or_default();
            *number += 1;
            name = format!("{stem}_{number}");
        }
    }
}

/// Starting with a letter, and with no underscore doubled or at the end.
pub fn spelled(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let text = words.take(MOST_WORDS).collect::<Vec<_>>().join("_");
    if text.starts_with(|c: char| c.is_ascii_alphabetic()) { text } else { format!("v{text}") }
}
