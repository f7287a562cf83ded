//! Seeded random kernels. None has a race, so each has one right result.

mod control;
mod expressions;
mod gradients;
mod operations;
mod places;
mod statements;
mod threads;

use super::tree::{Dispatch, Function, Kernel, Role};
use super::variables::{BUFFERS, Length};
use crate::support::Random;
use operations::Type;

#[rustfmt::skip]
const SHAPES: [[usize; 3]; 10] = [
    [1, 1, 1], [3, 1, 1], [8, 1, 1], [32, 1, 1], [33, 1, 1], [64, 1, 1], [100, 1, 1], [256, 1, 1], [4, 4, 1], [5, 3, 2],
];

/// A loop around the code that is being made.
#[derive(Clone)]
struct Enclosing {
    counter: String,
    /// No thread may leave a loop that could hold a barrier.
    may_leave: bool,
}

/// Each kernel uses only some features, since one such as a barrier rules out many of the compiler's steps.
struct Generator<'a> {
    random: &'a mut Random,
    shape: [usize; 3],
    is_exact: bool,
    has_barriers: bool,
    /// Whether places in buffers and workgroup arrays are used like variables, and passed by `ref`.
    has_refs: bool,
    /// The size of a subgroup, if it uses them.
    lanes: Option<usize>,
    functions: Vec<Function>,
    role: Role,
    /// The length of `fs`.
    cells: usize,
    loops: Vec<Enclosing>,
    loops_made: usize,
}

/// One way to make a `T`, with how likely it is. It is ruled out by a weight of 0.
type Choice<'a, G, T> = (usize, &'a dyn Fn(&mut G) -> T);

/// A weight that holds only under a condition.
fn when(condition: bool, weight: usize) -> usize {
    if condition { weight } else { 0 }
}

impl Generator<'_> {
    fn choose<T>(&mut self, choices: &[Choice<Self, T>]) -> T {
        let tickets: Vec<_> = choices.iter().flat_map(|&(weight, make)| vec![make; weight]).collect();
        self.random.pick(&tickets)(self)
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.random.below(100) < percent
    }

    /// The position of a random function with this role, among those made so far.
    fn callee(&mut self, role: Role) -> usize {
        let positions: Vec<_> =
            (0..self.functions.len()).filter(|&k| self.functions[k].role == role).collect();
        self.random.pick(&positions)
    }

    fn has(&self, role: Role) -> bool {
        self.functions.iter().any(|function| function.role == role)
    }

    fn function(&mut self, role: Role) {
        self.role = role;
        // A long array goes to a scratch buffer. Reversing a loop may copy its arrays at each step.
        self.cells = self.random.pick(&[1, 3, 4, 7, 16, 40, if role.is_differentiable() { 5 } else { 2500 }]);
        let (body, result) = match role {
            Role::Shader => ([self.block(3, true), self.block(3, true), self.last_stores()].concat(), None),
            Role::Helper => (self.block(2, false), Some(self.summary(Type::Int))),
            Role::Objective => {
                ([self.block(2, false), self.block(2, false)].concat(), Some(self.summary(Type::Float)))
            }
            Role::Term => (self.block(1, false), Some(self.summary(Type::Float))),
        };
        self.functions.push(Function { role, cells: self.cells, body, result });
    }

    fn dispatch(&mut self) -> Dispatch {
        let (random, size) = (&mut *self.random, self.shape.iter().product::<usize>());
        let many = 1 + random.pick(&[90, 90, 300]) / size;
        let groups = [random.pick(&[1, 2, 3, many]), random.pick(&[1, 1, 2]), random.pick(&[1, 1, 1, 2])];
        let threads = groups.iter().product::<usize>() * size;
        let mut lengths: Vec<usize> = Vec::new();
        for buffer in &BUFFERS {
            lengths.push(match buffer.needed(threads) {
                Some(length) if buffer.name == "out" => length - random.pick(&[0, 0, 3, 6]),
                Some(length) => length,
                None if buffer.length == Length::Paired => lengths[0],
                None => random.pick(&[1, 5, 48, 100, threads, threads + 1, 4096, 5000]),
            });
        }
        Dispatch { groups, lengths, n: random.pick(&[0, 1, 3, 5, 6]) }
    }
}

impl Kernel {
    /// Whether the kernel of this seed runs in exact mode, and so does nothing that the mode refuses.
    pub fn is_exact(seed: u64) -> bool {
        seed % 3 == 2
    }

    /// `lanes` is the size of the device's subgroups, if it has any.
    pub fn generate(seed: u64, random: &mut Random, lanes: Option<usize>) -> Self {
        let shape = random.pick(&SHAPES);
        let [has_barriers, has_refs, has_subgroups, has_gradients] =
            [30, 35, 20, 35].map(|percent| random.below(100) < percent);
        let mut generator = Generator {
            random,
            shape,
            is_exact: Self::is_exact(seed),
            has_barriers,
            has_refs,
            lanes: lanes.filter(|_| has_subgroups && shape[1] == 1),
            functions: Vec::new(),
            role: Role::Shader,
            cells: 0,
            loops: Vec::new(),
            loops_made: 0,
        };
        let dispatches = vec![generator.dispatch(), generator.dispatch()];
        let (helpers, terms) = (generator.random.below(3), generator.random.below(2));
        let roles = [
            (Role::Helper, helpers),
            (Role::Term, when(has_gradients, terms)),
            (Role::Objective, when(has_gradients, 1)),
            (Role::Shader, 1),
        ];
        for role in roles.into_iter().flat_map(|(role, count)| vec![role; count]) {
            generator.function(role);
        }
        Self { seed, shape, functions: generator.functions, dispatches }
    }
}
