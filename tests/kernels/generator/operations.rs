//! Builds expressions, places and assignments from their parts. A template stands for its operands
//! by `X`, `Y` and `Z`.

use crate::kernels::machine::Thread;
use crate::kernels::memory::Number;
use crate::kernels::tree::{Expression, Place, Statement, code};
use crate::kernels::variables::{Ids, named, slot};

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Int,
    Uint,
    Float,
}

impl Type {
    pub fn text(self) -> &'static str {
        ["int", "uint", "float"][self as usize]
    }

    /// The low 32 bits of an integer, as this type.
    pub fn wrap(self, value: i64) -> f64 {
        if self == Self::Uint { f64::from(value as u32) } else { f64::from(value as i32) }
    }
}

impl Expression {
    pub fn value(&self, thread: &Thread) -> f64 {
        (self.run)(thread).value
    }
}

fn fill(template: &str, operands: &[Expression]) -> String {
    let holes = ['X', 'Y', 'Z'].into_iter().zip(operands);
    holes.fold(template.to_owned(), |text, (hole, operand)| text.replace(hole, &operand.text))
}

pub fn constant(text: impl Into<String>, value: f64) -> Expression {
    code(text, move |_| value.into())
}

pub fn int(value: i64) -> Expression {
    constant(if value < 0 { format!("({value})") } else { value.to_string() }, value as f64)
}

/// One of the `Ids`.
pub fn id(name: &str) -> Expression {
    let field: fn(Ids) -> f64 = match name {
        "g" => |ids| ids.g,
        "x" => |ids| ids.x,
        "y" => |ids| ids.y,
        "l" => |ids| ids.l,
        "w" => |ids| ids.w,
        _ => |ids| ids.n,
    };
    code(name, move |thread| field(thread.ids).into())
}

/// The same integer, which the compiler can no longer work out and refuse.
pub fn hidden(integer: Expression) -> Expression {
    Expression { text: format!("({} + z)", integer.text), ..integer }
}

/// An operation with no derivative.
pub fn plain<const N: usize>(
    template: &str,
    operands: [Expression; N],
    f: impl Fn([f64; N]) -> f64 + 'static,
) -> Expression {
    code(fill(template, &operands), move |thread| {
        f(operands.each_ref().map(|operand| operand.value(thread))).into()
    })
}

pub fn integer<const N: usize>(
    ty: Type,
    template: &str,
    operands: [Expression; N],
    f: impl Fn([i64; N]) -> i64 + 'static,
) -> Expression {
    plain(template, operands, move |values| ty.wrap(f(values.map(|value| value as i64))))
}

/// `f` gives the value and its partial derivatives.
pub fn float<const N: usize>(
    template: &str,
    operands: [Expression; N],
    f: impl Fn([f64; N]) -> (f64, [f64; N]) + 'static,
) -> Expression {
    code(fill(template, &operands), move |thread| {
        let operands = operands.each_ref().map(|operand| (operand.run)(thread));
        let (value, partials) = f(operands.each_ref().map(|operand| operand.value));
        thread.float(Number::chain(value, &operands, &partials))
    })
}

/// `x + y` if `sign` is 1, and `x - y` if it is -1.
pub fn combine(ty: Type, x: Expression, sign: i8, y: Expression) -> Expression {
    let template = if sign > 0 { "(X + Y)" } else { "(X - Y)" };
    match ty {
        Type::Float => float(template, [x, y], move |[x, y]| (x + f64::from(sign) * y, [1.0, sign.into()])),
        _ => integer(ty, template, [x, y], move |[x, y]| x + i64::from(sign) * y),
    }
}

pub fn sum(ty: Type, terms: impl IntoIterator<Item = Expression>) -> Expression {
    terms.into_iter().reduce(|x, y| combine(ty, x, 1, y)).expect("a term")
}

pub fn remainder(x: Expression, divisor: i64) -> Expression {
    integer(Type::Int, "(X % Y)", [x, int(divisor)], |[x, y]| x % y)
}

pub fn quotient(ty: Type, x: Expression, divisor: i64) -> Expression {
    integer(ty, "(X / Y)", [x, int(divisor)], |[x, y]| x / y)
}

pub fn masked(x: Expression, mask: i64) -> Expression {
    integer(Type::Int, "(X & Y)", [x, int(mask)], |[x, y]| x & y)
}

/// `x * factor + y`, as an `int`.
pub fn linear(x: Expression, factor: i64, y: Expression) -> Expression {
    integer(Type::Int, "(X * Y + Z)", [x, int(factor), y], |[x, factor, y]| x * factor + y)
}

pub fn variable(name: &'static str) -> Place {
    let slot = slot(name);
    code(name, move |thread| thread.variables[slot].clone())
}

/// An element of a buffer or a workgroup array.
pub fn cell(name: &'static str, index: Expression) -> Place {
    let (slot, stride) = (slot(name), named(name).stride());
    code(format!("{name}[{}]", index.text), move |thread| {
        let array = &thread.variables[slot];
        array.element(index.value(thread), array.scalars() / stride, stride)
    })
}

impl Place {
    /// A field of an `S` or a vector.
    pub fn field(self, name: char) -> Self {
        let offset = "afb".find(name).or("xyz".find(name)).expect("a field");
        code(format!("{}.{name}", self.text), move |thread| (self.run)(thread).offset(offset))
    }

    /// An element of a fixed array.
    pub fn at(self, index: Expression, length: usize, stride: usize) -> Self {
        code(format!("{}[{}]", self.text, index.text), move |thread| {
            (self.run)(thread).element(index.value(thread), length, stride)
        })
    }

    pub fn read(self) -> Expression {
        code(self.text.clone(), move |thread| (self.run)(thread).get())
    }

    pub fn assign(self, value: Expression) -> Statement {
        self.assign_all(&value.text.clone(), vec![value])
    }

    /// Assigns the value `text`, which has these scalars.
    pub fn assign_all(self, text: &str, scalars: Vec<Expression>) -> Statement {
        Statement::each(format!("{} = {text};", self.text), move |thread| self.store(&scalars, thread))
    }

    /// `+=` or `-=`.
    pub fn update(self, ty: Type, sign: i8, by: Expression) -> Statement {
        let text = format!("{} {}= {};", self.text, if sign > 0 { '+' } else { '-' }, by.text);
        self.change(text, |old| combine(ty, old, sign, by))
    }

    /// A statement `text`, after which this place holds a function of what it held.
    pub fn change(self, text: String, new: impl FnOnce(Expression) -> Expression) -> Statement {
        let new = [new(self.clone().read())];
        Statement::each(text, move |thread| self.store(&new, thread))
    }

    fn store(&self, scalars: &[Expression], thread: &Thread) {
        (self.run)(thread).set_all(scalars.iter().map(|scalar| (scalar.run)(thread)).collect::<Vec<_>>());
    }

    /// Its first `count` scalars.
    pub fn scalars(&self, count: usize) -> Vec<Expression> {
        let scalar = |k| {
            let place = self.clone();
            code("", move |thread| (place.run)(thread).offset(k).get())
        };
        (0..count).map(scalar).collect()
    }
}
