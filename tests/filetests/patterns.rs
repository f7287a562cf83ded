//! Finds a run of words in a line of IR.

use std::collections::HashMap;

/// What each `?name` of the patterns so far has matched.
pub type Bindings<'a> = HashMap<&'a str, &'a str>;

/// Words and single signs, without spaces, commas and primes.
pub fn tokens(text: &str) -> Vec<&str> {
    let is_sign = |letter: char| !letter.is_alphanumeric() && !"_.-#%?@$&".contains(letter);
    let pieces = text.split_inclusive(is_sign).flat_map(|piece| {
        let (word, sign) = piece.split_at(piece.trim_end_matches(is_sign).len());
        [word, sign]
    });
    pieces.filter(|token| !["", " ", ",", "'"].contains(token)).collect()
}

/// `bindings` with what the pattern adds, if it matches somewhere in `line`.
pub fn find<'a>(pattern: &'a str, line: &'a str, bindings: &Bindings<'a>) -> Option<Bindings<'a>> {
    let pattern = tokens(pattern);
    tokens(line).windows(pattern.len()).find_map(|run| {
        let mut bindings = bindings.clone();
        let matches = |(&wanted, &found): (&&'a str, &&'a str)| match wanted.as_bytes()[0] {
            b'?' => *bindings.entry(wanted).or_insert(found) == found,
            b'%' => found.rsplit_once('.').is_some_and(|(name, _)| name == wanted),
            _ => wanted == "_" || wanted == found,
        };
        pattern.iter().zip(run).all(matches).then_some(bindings)
    })
}
