//! The text of an expression, and what it takes to put it inside another.

use dreamc_ir::{Constant, Item, Scalar};
use std::fmt::{self, Display};

/// How tightly an expression holds together, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    Loose,
    Sum,
    Product,
    Prefix,
    Primary,
}

#[derive(Clone)]
pub(crate) struct Expr {
    text: String,
    binding: Binding,
}

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Expr {
    pub fn new(binding: Binding, text: impl Into<String>) -> Self {
        Self { text: text.into(), binding }
    }

    /// A name, a call or a member.
    pub fn primary(text: impl Into<String>) -> Self {
        Self::new(Binding::Primary, text)
    }

    /// Whether it only names a variable or a member, perhaps as an `int` or an `unsigned`.
    pub fn is_plain(&self) -> bool {
        let named = ["(int)", "(unsigned)"].iter().find_map(|cast| self.text.strip_prefix(cast));
        named.unwrap_or(&self.text).chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
    }

    /// In parentheses, unless it holds together at least as tightly as `least`.
    pub fn within(&self, least: Binding) -> String {
        if self.binding >= least { self.text.clone() } else { format!("({self})") }
    }

    pub fn call(function: &str, args: &[Expr]) -> Self {
        let args: Vec<&str> = args.iter().map(|arg| arg.text.as_str()).collect();
        Self::primary(format!("{function}({})", args.join(", ")))
    }

    pub fn prefixed(&self, operator: &str) -> Self {
        Self::new(Binding::Prefix, format!("{operator}{}", self.within(Binding::Primary)))
    }

    pub fn cast(&self, to: &str) -> Self {
        Self::new(Binding::Prefix, format!("({to}){}", self.within(Binding::Prefix)))
    }

    pub fn infix(&self, operator: &str, right: &Expr) -> Self {
        use Binding::*;
        let (whole, on_left, on_right) = match operator {
            "*" | "/" | "%" => (Product, Product, Prefix),
            "+" | "-" => (Sum, Sum, Product),
            "<" | "<=" | ">" | ">=" | "==" | "!=" => (Loose, Sum, Sum),
            _ => (Loose, Prefix, Prefix),
        };
        Self::new(whole, format!("{} {operator} {}", self.within(on_left), right.within(on_right)))
    }

    /// With exactly its type, so that overloads and templates find the right form.
    pub fn constant(constant: Constant) -> Self {
        let Item::Scalar(scalar) = constant.item else { return Self::primary("{}") };
        let bits = constant.bits;
        let text = match (scalar, constant.as_float(), constant.as_integer().unwrap_or(0)) {
            (Scalar::Bool, ..) => (bits != 0).to_string(),
            (Scalar::F16, Some(x), _) => format!("dream::half{{{bits:#06x} /* {:?} */}}", x as f32),
            (Scalar::F32, Some(x), _) if x == 0.0 || (x as f32).is_normal() => format!("{:?}f", x as f32),
            (Scalar::F32, ..) => {
                format!("__uint_as_float({bits:#010x}u /* {:?} */)", f32::from_bits(bits as u32))
            }
            (_, Some(x), _) if x == 0.0 || x.is_normal() => format!("{x:?}"),
            (_, Some(x), _) => format!("__longlong_as_double((long long){bits:#018x}ull /* {x:?} */)"),
            (Scalar::I32, _, n) if n == i32::MIN.into() => format!("({} - 1)", n + 1),
            (Scalar::I64, _, n) if n == i64::MIN.into() => format!("({}ll - 1)", n + 1),
            (Scalar::I32, _, n) => n.to_string(),
            (Scalar::U32, _, n) => format!("{n}u"),
            (Scalar::I64, _, n) => format!("{n}ll"),
            (Scalar::U64, _, n) => format!("{n}ull"),
            (_, _, n) => format!("(({}){n})", crate::types::scalar_name(scalar)),
        };
        Self::new(if text.starts_with('-') { Binding::Prefix } else { Binding::Primary }, text)
    }
}
