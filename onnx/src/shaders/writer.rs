//! Writes the Dream that computes one cell of a tensor, from the buffers of others.

use super::functions;
use super::index::{Digit, Index, Name};
use crate::Element;
use crate::element::OnnxElement;
use crate::fusion::is_inline;
use crate::size::{self, Size};
use crate::target::Target;
use crate::tensor::{Combine, Coordinate, Function, Number, Op, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::fmt::{Display, Write};

/// A longer reduction is taken in runs, with several totals at a time.
const MOST_PLAIN_TERMS: i64 = 64;

/// A cell of a tensor.
#[derive(Clone)]
pub struct At {
    /// The same wherever the cell has the same number.
    id: u32,
    pub axes: Vec<Index>,
}

pub struct Writer<'a> {
    pub target: Target,
    /// The nodes that have buffers, by their order.
    roots: &'a FxHashSet<u64>,
    /// The one of them that is being computed.
    own: Option<u64>,
    pub text: String,
    pub reads: Vec<Tensor>,
    pub arguments: Vec<(Element, Number)>,
    /// The orders of the nodes that it computes.
    pub computed: Vec<u64>,
    pub elements: Vec<Element>,
    /// Every digit that the text has, and those with which a load moves from one number to the next.
    pub digits: Vec<Digit>,
    pub dense_digits: Vec<Digit>,
    /// The nodes whose value is the same wherever they are wanted: a product's sum, or a row's total.
    pub settled: FxHashMap<u64, Name>,
    /// What is in scope, by the node's order and the cell's id.
    values: Vec<((u64, u32), Name)>,
    pub has_loops: bool,
    names: u32,
}

impl<'a> Writer<'a> {
    pub fn new(target: Target, roots: &'a FxHashSet<u64>, own: Option<&Tensor>) -> Self {
        let (reads, arguments, computed, elements, digits, dense_digits, settled, values) =
            Default::default();
        let (own, text) = (own.map(|root| root.order), String::with_capacity(2048));
        Self {
            target,
            roots,
            own,
            text,
            reads,
            arguments,
            computed,
            elements,
            digits,
            dense_digits,
            settled,
            values,
            has_loops: false,
            names: 0,
        }
    }

    pub fn line(&mut self, line: impl Display) {
        writeln!(self.text, "{line}").expect("a string takes any text");
    }

    pub fn name(&mut self) -> Name {
        self.names += 1;
        Name(self.names)
    }

    pub fn define(&mut self, value: impl Display) -> Name {
        let name = self.name();
        self.line(format_args!("let {name} = {value};"));
        name
    }

    /// What `write` defines lasts from `opening` to `closing`.
    pub fn block(&mut self, opening: impl Display, closing: &str, write: impl FnOnce(&mut Self)) {
        let outer = self.values.len();
        self.line(format_args!("{opening} {{"));
        write(self);
        self.line(format_args!("}}{closing}"));
        self.values.truncate(outer);
    }

    /// A lambda of `int`s that gives a value, as an argument that others follow.
    pub fn lambda(&mut self, parameters: &[Name], write: impl FnOnce(&mut Self) -> Name) {
        let parameters = Vec::from_iter(parameters.iter().map(|name| format!("{name}: int"))).join(", ");
        self.block(format_args!("({parameters}) =>"), ",", |this| {
            let result = write(this);
            this.line(format_args!("return {result};"));
        });
    }

    /// A literal, unless it may differ between runs.
    pub fn number(&mut self, element: Element, number: Number) -> String {
        if number.is_fixed() {
            return functions::literal(element, number);
        }
        let known = self.arguments.iter().position(|it| *it == (element, number));
        format!("a{}", known.unwrap_or_else(|| self.argument(element, number)))
    }

    fn argument(&mut self, element: Element, number: Number) -> usize {
        self.arguments.push((element, number));
        self.arguments.len() - 1
    }

    pub fn size(&mut self, size: Size) -> String {
        match size.fixed() {
            Some(value @ 0..=0x7FFF_FFFF) => value.to_string(),
            _ => self.number(Element::I32, Number::Int(size)),
        }
    }

    /// An argument even if it is fixed, so that other sizes can share the shader.
    pub fn extent(&mut self, size: Size) -> String {
        format!("a{}", self.argument(Element::I32, Number::Int(size)))
    }

    pub fn index(&mut self, index: &Index) -> String {
        let mut text = if index.offset != Size::ZERO || index.terms.is_empty() {
            self.size(index.offset)
        } else {
            String::new()
        };
        for &(factor, digit) in &index.terms {
            let Digit { variable, divisor, modulus, is_top } = digit;
            let quotient = match divisor {
                Size::ONE => variable.to_string(),
                _ => format!("index_quotient({variable}, {})", self.size(divisor)),
            };
            let value = if is_top {
                quotient
            } else {
                format!("index_remainder({quotient}, {})", self.size(modulus))
            };
            text += if text.is_empty() { "" } else { " + " };
            text += &if factor == Size::ONE { value } else { format!("{value} * {}", self.size(factor)) };
            self.digits.push(digit);
        }
        text
    }

    pub fn at(&mut self, axes: Vec<Index>) -> At {
        At { id: self.name().0, axes }
    }

    /// The coordinates of the cell of `shape` with this number.
    pub fn split(&mut self, mut flat: Index, shape: &[Size]) -> Vec<Index> {
        let mut axes = vec![Index::constant(Size::ZERO); shape.len()];
        let Some(first) = shape.iter().position(|&size| size != Size::ONE) else { return axes };
        for axis in (first + 1..shape.len()).rev().filter(|&axis| shape[axis] != Size::ONE) {
            (flat, axes[axis]) = flat.divide(shape[axis]).unwrap_or_else(|| {
                let whole = self.index(&flat);
                let whole = self.define(whole);
                let parts = [format!("index_quotient({whole}, "), format!("index_remainder({whole}, ")];
                let [quotient, remainder] = parts.map(|call| {
                    let size = self.size(shape[axis]);
                    self.define(format_args!("{call}{size})"))
                });
                (Index::of(quotient, size::product(&shape[..axis])), Index::of(remainder, shape[axis]))
            });
        }
        axes[first] = flat;
        axes
    }

    /// The coordinates of the cell of `shape` that `variable` numbers.
    pub fn axes_of(&mut self, variable: Name, shape: &[Size]) -> Vec<Index> {
        self.split(Index::of(variable, size::product(shape)), shape)
    }

    pub fn reshaped(&mut self, at: &At, from: &[Size], to: &[Size]) -> At {
        let mut axes = vec![Index::constant(Size::ZERO); to.len()];
        for [old, new] in size::matching_runs(from, to) {
            let found = self.split(Index::flat(&at.axes[old.clone()], &from[old]), &to[new.clone()]);
            axes.splice(new, found);
        }
        At { id: at.id, axes }
    }

    pub fn has_buffer(&self, tensor: &Tensor) -> bool {
        if tensor.is_given() {
            !is_inline(tensor)
        } else {
            self.roots.contains(&tensor.order) && self.own != Some(tensor.order)
        }
    }

    pub fn value(&mut self, tensor: &Tensor, at: &At) -> Name {
        let key = (tensor.order, at.id);
        let in_scope = || self.values.iter().find(|known| known.0 == key).map(|known| known.1);
        if let Some(name) = self.settled.get(&tensor.order).copied().or_else(in_scope) {
            return name;
        }
        let name = if self.has_buffer(tensor) { self.load(tensor, at) } else { self.compute(tensor, at) };
        self.values.push((key, name));
        self.elements.extend((!self.elements.contains(&tensor.element)).then_some(tensor.element));
        name
    }

    fn load(&mut self, tensor: &Tensor, at: &At) -> Name {
        let known = self.reads.iter().position(|read| read.order == tensor.order);
        let buffer = known.unwrap_or_else(|| {
            self.reads.push(tensor.clone());
            self.reads.len() - 1
        });
        let flat = Index::flat(&at.axes, &tensor.shape);
        self.dense_digits.extend(flat.terms.iter().filter(|term| term.0 == Size::ONE).map(|term| term.1));
        let index = self.index(&flat);
        if !tensor.is_packed() {
            return self.define(format_args!("b{buffer}[{index}]"));
        }
        let index = self.define(index);
        self.define(functions::narrowed(
            &format!("b{buffer}[{index} >> 2]"),
            format_args!("8 * ({index} & 3)"),
            tensor.element,
        ))
    }

    fn compute(&mut self, tensor: &Tensor, at: &At) -> Name {
        self.computed.extend(
            (!tensor.op.is_view() && !tensor.op.is_leaf() || self.own == Some(tensor.order))
                .then_some(tensor.order),
        );
        let operands = tensor.operands();
        match &tensor.op {
            Op::Known => self.choose_number(tensor, at),
            Op::Iota => {
                let index = self.index(&at.axes[0]);
                self.define(index)
            }
            &Op::Map(function) => {
                let names =
                    SmallVec::<[_; 3]>::from_iter(operands.iter().map(|operand| self.value(operand, at)));
                let from = operands[operands.len() - 1].element;
                self.define(functions::call(function, from, tensor.element, &names, self.target.is_cpu))
            }
            Op::Store | Op::Opaque => self.value(&operands[0], at),
            // What a guard rules out is read all the same, since that is harmless and needs no branch.
            Op::Reshape | Op::Broadcast | Op::View(_) => {
                let (source, guard) = self.look_through(tensor, at);
                let value = self.value(&operands[0], &source);
                guard.map_or(value, |guard| {
                    let fill = self.value(&operands[operands.len() - 1], at);
                    self.define(format_args!("{guard} ? {value} : {fill}"))
                })
            }
            &Op::Concat(axis) => self.choose_part(tensor, axis, at),
            &Op::Reduce { combine, .. } => self.fold(tensor, combine, at),
            _ => unreachable!("such a node is a leaf, a root, or settled"),
        }
    }

    /// The cell of its source that a view shows, and the condition on which it does.
    fn look_through(&mut self, view: &Tensor, at: &At) -> (At, Option<Name>) {
        let operands = view.operands();
        let (source, zero) = (&operands[0], || Index::constant(Size::ZERO));
        let coordinates: &[Coordinate] = match &view.op {
            Op::View(coordinates) => coordinates,
            Op::Reshape => return (self.reshaped(at, &view.shape, &source.shape), None),
            _ => {
                let axes = source
                    .shape
                    .iter()
                    .zip(&at.axes)
                    .map(|(&size, own)| if size == Size::ONE { zero() } else { own.clone() });
                return (self.at(axes.collect()), None);
            }
        };
        let (mut lookups, mut axes, mut guards) = (operands[1..].iter(), Vec::new(), Vec::new());
        for (coordinate, &size) in coordinates.iter().zip(&source.shape) {
            let mut index = Index::constant(coordinate.start);
            coordinate.steps.iter().for_each(|&(axis, step)| index.add(&at.axes[axis], step));
            if let Some(lookup) = coordinate.has_lookup.then(|| lookups.next()).flatten() {
                // It may be out of range, so it must not be dropped even where the size is 1.
                index.add(
                    &Index::of(self.value(lookup, at), if size == Size::ONE { Size::of(2) } else { size }),
                    Size::ONE,
                );
            }
            if coordinate.is_guarded {
                guards.push(format!("is_inside({}, {})", self.index(&index), self.size(size)));
            }
            axes.push(index);
        }
        (self.at(axes), (!guards.is_empty()).then(|| self.define(guards.join(" & "))))
    }

    /// Adds `term` to the cell of `out` that stands for this one, where `out` is like the buffer behind the views.
    pub fn add_behind_views(&mut self, tensor: &Tensor, at: &At, term: Name) {
        if self.has_buffer(tensor) {
            let index = self.index(&Index::flat(&at.axes, &tensor.shape));
            return self.line(format_args!("GpuAtomic.add_float(out, {index}, {term});"));
        }
        let (source, guard) = self.look_through(tensor, at);
        let add = |this: &mut Self| this.add_behind_views(&tensor.operand(0), &source, term);
        match guard {
            Some(guard) => self.block(format_args!("if {guard}"), "", add),
            None => add(self),
        }
    }

    fn choose_number(&mut self, tensor: &Tensor, at: &At) -> Name {
        let numbers = tensor.known.as_deref().unwrap_or_default();
        let last = numbers.last().copied().unwrap_or(Number::from(0.0).cast(tensor.element));
        let mut text = self.number(tensor.element, last);
        for (cell, &number) in numbers.iter().enumerate().filter(|it| *it.1 != last) {
            let (index, number) =
                (self.index(&Index::flat(&at.axes, &tensor.shape)), self.number(tensor.element, number));
            text = self.define(format_args!("{index} == {cell} ? {number} : {text}")).to_string();
        }
        self.define(text)
    }

    fn choose_part(&mut self, tensor: &Tensor, axis: usize, at: &At) -> Name {
        let (position, parts) = (self.index(&at.axes[axis]), tensor.operands());
        let zero = functions::literal(tensor.element, Number::from(0.0));
        let (position, result, mut start) = (self.define(position), self.define(zero), Size::ZERO);
        for (k, part) in parts.iter().enumerate() {
            let (mut axes, end) = (at.axes.clone(), start + part.shape[axis]);
            // The digits of the whole say nothing of the range of a part.
            axes[axis] = Index::constant(-start);
            axes[axis].add(&Index::of(position, tensor.shape[axis]), Size::ONE);
            let opening = match k + 1 < parts.len() {
                true => format!("{}if {position} < {}", if k > 0 { "else " } else { "" }, self.size(end)),
                false => "else".into(),
            };
            self.block(opening, "", |this| {
                let at = this.at(axes);
                let value = this.value(part, &at);
                this.line(format_args!("{result} = {value};"));
            });
            start = end;
        }
        result
    }

    fn fold(&mut self, tensor: &Tensor, combine: Combine, at: &At) -> Name {
        let operands = tensor.operands();
        let (rows, len) = (&operands[0], operands[0].shape[tensor.rank()]);
        let count = match operands.get(1) {
            Some(counts) => self.value(counts, at).to_string(),
            None => self.size(len),
        };
        let is_long = operands.len() == 1 && len.fixed().is_none_or(|it| it > MOST_PLAIN_TERMS);
        let call = if is_long { "fold_in_runs" } else { "fold_terms" };
        self.reduction(format_args!("{call}({count}"), combine, tensor.element, |this, term| {
            let at = this.at(at.axes.iter().cloned().chain([Index::of(term, len)]).collect());
            this.value(rows, &at)
        })
    }

    /// Ends `call` with the identity, a lambda for each term, and one that combines two.
    pub fn reduction(
        &mut self,
        call: impl Display,
        combine: Combine,
        element: Element,
        term: impl FnOnce(&mut Self, Name) -> Name,
    ) -> Name {
        self.has_loops = true;
        let (result, position, ty) = (self.name(), self.name(), element.in_dream());
        self.line(format_args!(
            "let {result} = {call}, {},",
            functions::literal(element, combine.identity(element))
        ));
        self.lambda(&[position], |this| term(this, position));
        let function: Function = combine.function();
        let combined = functions::call(function, element, element, &["x", "y"], self.target.is_cpu);
        self.line(format_args!("(x: {ty}, y: {ty}) => {combined});"));
        result
    }
}
