//! What the generators of random programs share: their numbers, their settings, and shrinking.

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        let mut random = Self(seed);
        Self(random.next())
    }

    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

/// The number in the environment variable `name`.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// A statement that can be deleted from its program, and leave a valid one.
pub trait Shrinkable: Clone {
    fn blocks(&mut self) -> Vec<&mut Vec<Self>>;

    /// Whether any of its blocks may take its place.
    fn is_branch(&self) -> bool;
}

/// Each block that has one statement fewer, at any depth, or one branch replaced by an arm.
pub fn smaller<S: Shrinkable>(statements: &[S]) -> Vec<Vec<S>> {
    let mut found = Vec::new();
    for (k, statement) in statements.iter().enumerate() {
        let mut replace = |with: &[S]| found.push([&statements[..k], with, &statements[k + 1..]].concat());
        replace(&[]);
        if statement.is_branch() {
            statement.clone().blocks().into_iter().for_each(|arm| replace(arm));
        }
        for (position, block) in statement.clone().blocks().into_iter().enumerate() {
            for block in smaller(block) {
                let mut changed = statement.clone();
                *changed.blocks()[position] = block;
                replace(&[changed]);
            }
        }
    }
    found
}

/// Steps from `program` to smaller relatives for as long as they have a fault too.
pub fn shrink<P, F>(
    (mut program, mut fault): (P, F),
    relatives: impl Fn(&P) -> Vec<P>,
    fault_of: impl Fn(&P) -> Option<F>,
) -> (P, F) {
    let mut position = 0;
    while let Some(candidate) = relatives(&program).into_iter().nth(position) {
        match fault_of(&candidate) {
            Some(found) => (program, fault) = (candidate, found),
            None => position += 1,
        }
    }
    (program, fault)
}
