//! Gathers all that a model uses and dreamc lacks, so that one message lists it.

use dreamc_formats::listed;
use std::collections::BTreeMap;

/// For each thing, the names of what uses it.
#[derive(Default)]
pub(super) struct Unsupported(BTreeMap<String, Vec<String>>);

impl Unsupported {
    pub fn add(&mut self, thing: String, user: &str) {
        let users = self.0.entry(thing).or_default();
        if users.last().is_none_or(|last| last != user) {
            users.push(user.into());
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let line = |(thing, users): (&String, &Vec<String>)| {
            format!("\n  {thing}, in {}", listed(users.iter().map(String::as_str)))
        };
        match self.0.is_empty() {
            true => Ok(()),
            false => Err(format!("dreamc does not support:{}", String::from_iter(self.0.iter().map(line)))),
        }
    }
}
