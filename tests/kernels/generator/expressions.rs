//! Random expressions. Floats are small whole numbers, so that their arithmetic is exact.

use super::gradients::FIRST_CELL;
use super::operations::{
    Type, cell, constant, float, id, int, integer, masked, plain, quotient, remainder, sum, variable,
};
use super::{Generator, when};
use crate::kernels::memory::Number;
use crate::kernels::tree::{Expression, code};

type Comparison = (&'static str, fn(&f64, &f64) -> bool);
type IntegerOperation = (&'static str, fn([i64; 2]) -> i64);
type FloatOperation = (&'static str, fn([f64; 2]) -> (f64, [f64; 2]));

const COMPARISONS: [Comparison; 6] = [
    ("(X < Y)", f64::lt),
    ("(X <= Y)", f64::le),
    ("(X > Y)", f64::gt),
    ("(X >= Y)", f64::ge),
    ("(X == Y)", f64::eq),
    ("(X != Y)", f64::ne),
];

/// `T` stands for the type. A division by a zero that the compiler can see would be refused.
const INTEGER_OPERATIONS: [IntegerOperation; 12] = [
    ("(X + Y)", |[x, y]| x + y),
    ("(X - Y)", |[x, y]| x - y),
    ("(X * Y)", |[x, y]| x.wrapping_mul(y)),
    ("(X / (Y + (T)z))", |[x, y]| x.checked_div(y).unwrap_or(x)),
    ("(X % (Y + (T)z))", |[x, y]| x.checked_rem(y).unwrap_or(0)),
    ("(X & Y)", |[x, y]| x & y),
    ("(X | Y)", |[x, y]| x | y),
    ("(X ^ Y)", |[x, y]| x ^ y),
    ("(X << Y)", |[x, y]| x << (y & 31)),
    ("(X >> Y)", |[x, y]| x >> (y & 31)),
    ("GpuMath.min(X, Y)", |[x, y]| x.min(y)),
    ("GpuMath.max(X, Y)", |[x, y]| x.max(y)),
];

const FLOAT_OPERATIONS: [FloatOperation; 6] = [
    ("(X + Y)", |[x, y]| (x + y, [1.0, 1.0])),
    ("(X - Y)", |[x, y]| (x - y, [1.0, -1.0])),
    ("(X * Y)", |[x, y]| (x * y, [y, x])),
    ("(X * Y)", |[x, y]| (x * y, [y, x])),
    ("GpuMath.min(X, Y)", |[x, y]| (x.min(y), [share(y - x), share(x - y)])),
    ("GpuMath.max(X, Y)", |[x, y]| (x.max(y), [share(x - y), share(y - x)])),
];

/// The part of a derivative that goes to a side which wins by `lead`.
fn share(lead: f64) -> f64 {
    if lead == 0.0 { 0.5 } else { f64::from(lead > 0.0) }
}

/// A `float` from -8 to 8.
pub fn small_float(integer: Expression) -> Expression {
    plain("((float)X)", [remainder(integer, 9)], |[x]| x)
}

impl Generator<'_> {
    pub fn condition(&mut self, depth: i32) -> Expression {
        if depth > 0 && self.chance(30) {
            let operands = [self.condition(depth - 1), self.condition(depth - 1)];
            return match self.chance(50) {
                true => integer(Type::Int, "(X && Y)", operands, |[x, y]| x & y),
                false => integer(Type::Int, "(X || !Y)", operands, |[x, y]| x | (1 - y)),
            };
        }
        let (template, holds) = self.random.pick(&COMPARISONS);
        let ty = self.random.pick(&[Type::Int, Type::Int, Type::Uint, Type::Float]);
        let operands = match self.chance(40) {
            true => [masked(self.expression(Type::Int, depth - 1), 3), int(1)],
            false => self.operands(ty, depth),
        };
        plain(template, operands, move |[x, y]| holds(&x, &y).into())
    }

    fn operands<const N: usize>(&mut self, ty: Type, depth: i32) -> [Expression; N] {
        [(); N].map(|()| self.expression(ty, depth - 1))
    }

    pub fn expression(&mut self, ty: Type, depth: i32) -> Expression {
        if depth <= 0 || self.chance(15) {
            return self.leaf(ty, depth);
        }
        if self.chance(10) {
            let (condition, [x, y]) = (self.condition(depth - 1), self.operands(ty, depth));
            return code(format!("({} ? {} : {})", condition.text, x.text, y.text), move |thread| {
                if condition.value(thread) == 1.0 { (x.run)(thread) } else { (y.run)(thread) }
            });
        }
        if ty == Type::Float { self.float(depth) } else { self.integer(ty, depth) }
    }

    fn leaf(&mut self, ty: Type, depth: i32) -> Expression {
        if depth > -2 && self.chance(50) {
            return self
                .place(ty, depth < 0 || self.role.is_differentiable() && ty == Type::Float && depth == 0)
                .read();
        }
        match ty {
            Type::Float => {
                let value = self.random.below(9) as f64 - 4.0;
                constant(format!("({value:?})"), value)
            }
            Type::Uint => {
                let value = self.random.pick(&[0, 1, 3, 31, 33, 1 << 31, u32::MAX, 2654435761]);
                constant(format!("{value}u"), value.into())
            }
            Type::Int => self.choose(&[
                (24, &|this| id(this.random.pick(&["g", "x", "y", "l", "w", "n"]))),
                (4, &|this| int(this.random.below(13) as i64 - 3)),
                (3, &|this| int(this.random.pick(&[31, 32, i32::MAX.into()]))),
                (1, &|_| constant("(-2147483647 - 1)", i32::MIN.into())),
                (8 * self.loops.len(), &Self::counter),
            ]),
        }
    }

    fn integer(&mut self, ty: Type, depth: i32) -> Expression {
        let (signed, other) = if ty == Type::Int { (1, Type::Uint) } else { (0, Type::Int) };
        self.choose(&[
            (7, &|this| {
                let (template, f) = this.random.pick(&INTEGER_OPERATIONS);
                integer(ty, &template.replace('T', ty.text()), this.operands(ty, depth), f)
            }),
            (1, &|this| quotient(ty, this.expression(ty, depth - 1), 7)),
            (1, &|this| integer(ty, &format!("(({})X)", ty.text()), this.operands(other, depth), |[x]| x)),
            (signed, &|this| cell("src", this.index()).read()),
            (signed, &|this| integer(ty, "((int)X)", this.operands(Type::Float, depth), |[x]| x)),
            (signed, &|this| integer(ty, "GpuMath.abs(X)", this.operands(ty, depth), |[x]| x.abs())),
            (signed, &|this| {
                let [x, y] = this.operands(ty, depth);
                integer(ty, "(GpuIVec2(X, Y) * 3 - GpuIVec2(Z)).yx.x", [x, y, id("l")], |[_, y, l]| y * 3 - l)
            }),
        ])
    }

    fn float(&mut self, depth: i32) -> Expression {
        let is_differentiable = self.role.is_differentiable();
        self.choose(&[
            (4, &|this| {
                let (template, f) = this.random.pick(&FLOAT_OPERATIONS);
                float(template, this.operands(Type::Float, depth), f)
            }),
            (1, &|this| small_float(this.expression(Type::Int, depth - 1))),
            (1 + when(is_differentiable, 2), &Self::source_float),
            (1, &|this| float("(X % 5.0)", this.operands(Type::Float, depth), |[x]| (x % 5.0, [1.0]))),
            (1, &|this| {
                let [x, y, z] = ['x', 'y', 'z'].map(|name| variable("v").field(name).read());
                let operands = [this.expression(Type::Float, depth - 1), x, y, z];
                float("v.dot(GpuVec3(X, 1.0, -1.0))", operands, |[w, x, y, z]| {
                    (w * x + y - z, [x, w, 1.0, -1.0])
                })
            }),
            (when(is_differentiable, 1), &|this| match this.chance(50) {
                true => plain("GpuDiff.detach(X)", this.operands(Type::Float, depth), |[x]| x),
                false => float("GpuMath.abs(X)", this.operands(Type::Float, depth), |[x]| {
                    (x.abs(), [2.0 * share(x) - 1.0])
                }),
            }),
        ])
    }

    /// An element of `fsrc`, which is an input of any derivative.
    fn source_float(&mut self) -> Expression {
        let index = self.index();
        let read = cell("fsrc", index.clone()).read();
        if !self.role.is_differentiable() {
            return read;
        }
        code(read.text.clone(), move |thread| {
            let (index, value) = (index.value(thread), read.value(thread));
            let is_inside = (0.0..thread.variable("fsrc").scalars() as f64).contains(&index);
            if is_inside { Number::input(value, FIRST_CELL + index as usize) } else { value.into() }
        })
    }

    /// A value in which most variables of its type count.
    pub fn summary(&mut self, ty: Type) -> Expression {
        let (s, v) = (variable("s"), variable("v"));
        let places = match ty {
            Type::Float => vec![
                variable("f0"),
                variable("f1"),
                s.field('f'),
                v.clone().field('x'),
                v.field('z'),
                variable("fs").at(remainder(id("l"), self.cells as i64), self.cells, 1),
                self.row(true).field('f'),
            ],
            _ => vec![
                s.clone().field('a'),
                s.field('b').at(int(1), 3, 1),
                self.row(true).field('b').at(int(0), 3, 1),
            ],
        };
        let unsigned =
            integer(Type::Int, "((int)(X ^ Y))", ["u0", "u1"].map(|name| variable(name).read()), |[x, y]| {
                x ^ y
            });
        sum(ty, places.into_iter().map(|place| place.read()).chain((ty == Type::Int).then_some(unsigned)))
    }
}
