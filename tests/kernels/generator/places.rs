//! Random indices, many of them out of range, and the places that they pick.

use super::operations::{
    Type, cell, combine, hidden, id, int, linear, masked, quotient, remainder, variable,
};
use super::{Generator, when};
use crate::kernels::tree::{Expression, Place, Role, code};
use crate::kernels::variables::PARTS;

/// The struct in `array` that a thread shares with its neighbours, and which scalar of it is its own.
pub fn shared_struct(array: &'static str) -> (Place, Expression) {
    let thread = id(if array == "team" { "l" } else { "g" });
    (cell(array, quotient(Type::Int, thread.clone(), PARTS as i64)), remainder(thread, PARTS as i64))
}

impl Generator<'_> {
    /// The counter of a loop around this code, or else `n`.
    pub fn counter(&mut self) -> Expression {
        if self.loops.is_empty() {
            return id("n");
        }
        let depth = self.random.below(self.loops.len());
        code(&self.loops[depth].counter, move |thread| thread.counters[depth].get().into())
    }

    pub fn index(&mut self) -> Expression {
        match self.random.below(8) {
            0 => int(self.random.below(5) as i64),
            1 => self.counter(),
            2 => id("g"),
            3 => self.expression(Type::Int, 1),
            4 => masked(self.expression(Type::Int, 1), self.random.pick(&[1, 3, 7, 63, 8191])),
            5 => remainder(self.expression(Type::Int, 1), self.random.pick(&[3, 5, 48, 100])),
            6 => {
                let (x, factor) =
                    (id(self.random.pick(&["g", "x", "n", "w"])), self.random.pick(&[1, 2, 3, -1, 1 << 30]));
                combine(Type::Int, linear(x, factor, self.counter()), -1, int(self.random.below(3) as i64))
            }
            _ => quotient(Type::Int, id(self.random.pick(&["g", "x", "l"])), self.random.pick(&[2, 8, 32])),
        }
    }

    fn element(&mut self, array: Place, length: usize, stride: usize, is_simple: bool) -> Place {
        let index = if is_simple { int(self.random.below(length) as i64) } else { hidden(self.index()) };
        array.at(index, length, stride)
    }

    /// An element of `ss`.
    pub fn row(&mut self, is_simple: bool) -> Place {
        self.element(variable("ss"), 2, PARTS, is_simple)
    }

    /// One of the four elements of `out` that are for a thread's own use.
    pub fn own_slot(&mut self, is_simple: bool) -> Place {
        let k = if is_simple { int(self.random.below(4) as i64) } else { masked(self.index(), 3) };
        cell("out", linear(id("g"), 8, k))
    }

    /// Somewhere that only this thread writes. A simple one has no random index.
    pub fn place(&mut self, ty: Type, is_simple: bool) -> Place {
        let in_shader = self.has_refs && self.role == Role::Shader;
        let own_part = |array| {
            let (whole, part) = shared_struct(array);
            whole.field('b').at(combine(Type::Int, part, -1, int(2)), 3, 1)
        };
        match ty {
            Type::Uint => variable(self.random.pick(&["u0", "u1"])),
            Type::Float => self.choose(&[
                (1, &|this| variable(this.random.pick(&["f0", "f1"]))),
                (1, &|_| variable("s").field('f')),
                (1, &|this| variable("v").field(this.random.pick(&['x', 'y', 'z']))),
                (1, &|this| this.element(variable("fs"), this.cells, 1, is_simple)),
                (when(self.role.is_differentiable(), 1), &|this| this.row(is_simple).field('f')),
                (when(in_shader, 1), &|_| cell("fout", linear(id("g"), 2, int(0)))),
            ]),
            Type::Int => self.choose(&[
                (2, &|this| variable(this.random.pick(&["i0", "i1"]))),
                (1, &|_| variable("s").field('a')),
                (1, &|this| this.element(variable("ns"), 5, 1, is_simple)),
                (1, &|this| this.element(variable("s").field('b'), 3, 1, is_simple)),
                (1, &|this| {
                    let row = this.row(is_simple);
                    this.element(row.field('b'), 3, 1, is_simple)
                }),
                (when(self.has_refs && !self.role.is_differentiable(), 2), &|this| this.own_slot(is_simple)),
                (when(in_shader, 1), &|_| own_part("parts")),
                (when(in_shader && self.has_barriers, 1), &|_| own_part("team")),
                (when(in_shader && self.has_barriers, 1), &|_| cell("shared", id("l"))),
            ]),
        }
    }
}
