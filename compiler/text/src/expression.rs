//! The text of an expression, and what it takes to put it inside another.

use dreamc_ir::Compare;
use std::fmt::{self, Display};

/// How tightly an expression holds together, loosest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    Loose,
    Sum,
    Product,
    Prefix,
    Primary,
}

#[derive(Clone)]
pub struct Expr {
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

    /// A number, with its sign if it has one.
    pub fn literal(text: String) -> Self {
        Self::new(if text.starts_with('-') { Binding::Prefix } else { Binding::Primary }, text)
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

    pub fn compared(&self, op: Compare, right: &Expr) -> Self {
        let operator = match op {
            Compare::Equal => "==",
            Compare::NotEqual => "!=",
            Compare::Less => "<",
            Compare::LessEqual => "<=",
            Compare::Greater => ">",
            Compare::GreaterEqual => ">=",
        };
        self.infix(operator, right)
    }

    /// `self ? yes : no`.
    pub fn choosing(&self, yes: &Expr, no: &Expr) -> Self {
        let [condition, yes, no] = [self, yes, no].map(|part| part.within(Binding::Sum));
        Self::new(Binding::Loose, format!("{condition} ? {yes} : {no}"))
    }
}
