//! Elementwise arithmetic, with broadcasting.

use super::{Op, Tensor};
use crate::Element;
use crate::element::OnnxElement;
use crate::size::{self, Size};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    /// Integers are truncated.
    Divide,
    /// With the sign of the dividend.
    Remainder,
    Power,
    /// NaN if either is. A tie goes to the first.
    Least,
    Greatest,
    And,
    Or,
    Xor,
    Not,
    /// By fewer bits than the type has.
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    LessOrEqual,
    Select,
    Cast,
    BitCast,
    Detach,
    Negate,
    Abs,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sigmoid,
    Softplus,
}

impl Function {
    fn accepts(self, element: Element) -> bool {
        use Function::*;
        match self {
            Equal | Select | Cast | BitCast | Detach => true,
            And | Or | Xor | Not => !element.is_float(),
            ShiftLeft | ShiftRight => element.is_integer(),
            Add | Subtract | Multiply | Divide | Remainder | Power | Least | Greatest | Less
            | LessOrEqual | Negate | Abs => element != Element::Bool,
            _ => element.is_float(),
        }
    }

    /// Whether doing it again costs less than storing its result.
    pub fn is_cheap(self, element: Element) -> bool {
        use Function::*;
        match self {
            Divide | Remainder => element.is_integer(),
            Add | Subtract | Multiply | Least | Greatest | And | Or | Xor | Not | ShiftLeft | ShiftRight
            | Equal | Less | LessOrEqual | Select | Cast | BitCast | Detach | Negate | Abs => true,
            _ => false,
        }
    }
}

/// What may stand beside a tensor. A number takes its type.
pub trait Operand {
    fn beside(self, other: &Tensor) -> Tensor;
}

impl Operand for Tensor {
    fn beside(self, _: &Tensor) -> Tensor {
        self
    }
}

impl Operand for &Tensor {
    fn beside(self, _: &Tensor) -> Tensor {
        self.clone()
    }
}

impl Operand for f64 {
    fn beside(self, other: &Tensor) -> Tensor {
        Tensor::scalar(other.element, self)
    }
}

impl Operand for Size {
    fn beside(self, other: &Tensor) -> Tensor {
        Tensor::scalar(other.element, self)
    }
}

/// What the shapes broadcast to. Where symbols compete, that of the shape with the most axes that are not 1 wins, since
/// the others are then read through views.
pub fn common_shape(shapes: &[&[Size]]) -> Result<Vec<Size>, String> {
    let mut by_weight = SmallVec::<[_; 3]>::from_slice(shapes);
    by_weight.sort_by_key(|shape| std::cmp::Reverse(shape.iter().filter(|&&size| size != Size::ONE).count()));
    let mut common = vec![Size::ONE; shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    for shape in by_weight {
        for (found, &size) in common.iter_mut().rev().zip(shape.iter().rev()).filter(|it| *it.1 != Size::ONE)
        {
            let is_equal = found.equals(size);
            if *found == Size::ONE || if is_equal { size.is_fixed() } else { found.equals(1) } {
                *found = size;
            } else if !is_equal && !size.equals(1) {
                let shown = Vec::from_iter(shapes.iter().map(|shape| size::shown(shape)));
                return Err(format!("the shapes {} do not broadcast", shown.join(" and ")));
            }
        }
    }
    Ok(common)
}

impl Tensor {
    pub fn map(function: Function, operands: &[&Tensor]) -> Self {
        let (numbers, first) = (&operands[usize::from(function == Function::Select)..], operands[0]);
        let shapes = SmallVec::<[_; 3]>::from_iter(operands.iter().map(|operand| &operand.shape[..]));
        let (shape, element) = (common_shape(&shapes), numbers[0].element);
        let fault = match (&shape, numbers.iter().find(|other| other.element != element)) {
            (Err(fault), _) => Some(fault.clone()),
            (_, Some(other)) => Some(format!(
                "the types {} and {} should be the same",
                element.dtype(),
                other.element.dtype()
            )),
            _ if !function.accepts(element) => Some(format!("it does not take {}", element.dtype())),
            _ if function == Function::Select && first.element != Element::Bool => {
                Some(format!("a condition should be bool, not {}", first.element.dtype()))
            }
            _ => None,
        };
        let compares = matches!(function, Function::Equal | Function::Less | Function::LessOrEqual);
        let (Ok(shape), None) = (shape, &fault) else {
            let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
            return Self::blame(operands, vec![Size::ONE; rank], fault.unwrap_or_default());
        };
        let operands =
            SmallVec::<[_; 3]>::from_iter(operands.iter().map(|operand| operand.broadcast(&shape)));
        let element = if compares { Element::Bool } else { element };
        Self::new(element, shape, Op::Map(function), &SmallVec::<[_; 3]>::from_iter(&operands))
    }

    pub fn unary(&self, function: Function) -> Self {
        Self::map(function, &[self])
    }

    pub fn binary(&self, function: Function, other: impl Operand) -> Self {
        Self::map(function, &[self, &other.beside(self)])
    }

    pub fn cast(&self, element: Element) -> Self {
        match self.element == element {
            true => self.clone(),
            false => Self::new(element, self.shape.clone(), Op::Map(Function::Cast), &[self]),
        }
    }

    /// `float16` becomes `float`, for the steps within an operator.
    pub fn widened(&self) -> Self {
        if self.element == Element::F16 { self.cast(Element::F32) } else { self.clone() }
    }

    /// This where `condition` holds.
    pub fn when(&self, condition: &Tensor, otherwise: impl Operand) -> Self {
        Self::map(Function::Select, &[condition, self, &otherwise.beside(self)])
    }

    /// This where `condition` does not hold.
    pub fn unless(&self, condition: &Tensor, then: impl Operand) -> Self {
        Self::map(Function::Select, &[condition, &then.beside(self), self])
    }

    pub fn equals(&self, other: impl Operand) -> Self {
        self.binary(Function::Equal, other)
    }

    pub fn below(&self, other: impl Operand) -> Self {
        self.binary(Function::Less, other)
    }

    pub fn above(&self, other: impl Operand) -> Self {
        other.beside(self).below(self)
    }

    pub fn at_most(&self, other: impl Operand) -> Self {
        self.binary(Function::LessOrEqual, other)
    }

    pub fn at_least(&self, other: impl Operand) -> Self {
        other.beside(self).at_most(self)
    }

    pub fn is_nan(&self) -> Self {
        !self.equals(self)
    }

    pub fn min(&self, other: impl Operand) -> Self {
        self.binary(Function::Least, other)
    }

    pub fn max(&self, other: impl Operand) -> Self {
        self.binary(Function::Greatest, other)
    }

    /// The remainder with the sign of `divisor`.
    pub fn modulo(&self, divisor: impl Operand) -> Self {
        let divisor = divisor.beside(self);
        let rest = self.binary(Function::Remainder, &divisor);
        let is_opposed = !rest.equals(0.0) & rest.below(0.0).binary(Function::Xor, divisor.below(0.0));
        (&rest + divisor).when(&is_opposed, rest)
    }

    pub fn abs(&self) -> Self {
        self.unary(Function::Abs)
    }

    pub fn sqrt(&self) -> Self {
        self.unary(Function::Sqrt)
    }

    pub fn exp(&self) -> Self {
        self.unary(Function::Exp)
    }

    pub fn log(&self) -> Self {
        self.unary(Function::Log)
    }

    pub fn tanh(&self) -> Self {
        self.unary(Function::Tanh)
    }

    pub fn sigmoid(&self) -> Self {
        self.unary(Function::Sigmoid)
    }

    pub fn detach(&self) -> Self {
        self.unary(Function::Detach)
    }

    /// Small whole exponents are products, which are quicker and more exact.
    pub fn powf(&self, exponent: f64) -> Self {
        match exponent {
            1.0 => self.clone(),
            2.0 => self * self,
            3.0 => self * self * self,
            0.5 => self.sqrt(),
            _ => self.binary(Function::Power, exponent),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident),*) => {$(
        impl<T: Operand> std::ops::$trait<T> for &Tensor {
            type Output = Tensor;

            fn $method(self, other: T) -> Tensor {
                self.binary(Function::$function, other)
            }
        }

        impl<T: Operand> std::ops::$trait<T> for Tensor {
            type Output = Tensor;

            fn $method(self, other: T) -> Tensor {
                self.binary(Function::$function, other)
            }
        }

        impl std::ops::$trait<&Tensor> for f64 {
            type Output = Tensor;

            fn $method(self, other: &Tensor) -> Tensor {
                self.beside(other).binary(Function::$function, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand And, BitOr bitor Or);

impl std::ops::Neg for &Tensor {
    type Output = Tensor;

    fn neg(self) -> Tensor {
        self.unary(Function::Negate)
    }
}

impl std::ops::Not for Tensor {
    type Output = Tensor;

    fn not(self) -> Tensor {
        self.unary(Function::Not)
    }
}
