//! What an operator sees of its node.

use super::Lowering;
use crate::element::OnnxElement;
use crate::model::{Attribute, Graph, Node};
use crate::size::Size;
use crate::target::Target;
use crate::tensor::{MOST_AXES, Number, Tensor};
use crate::trace::Tracer;
use crate::{Element, Error, Result};

pub struct Call<'a, 'b> {
    pub tracer: &'a mut Tracer<'b>,
    pub node: &'a Node,
    pub inputs: Vec<Option<Tensor>>,
    pub target: Target,
}

/// The reason goes on from "in the node `name`, ".
pub fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Node(reason.into()))
}

pub fn require(holds: bool, reason: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { refuse(reason()) }
}

/// A negative one counts from the end.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let found = if axis < 0 { axis + rank as i64 } else { axis };
    require((0..rank as i64).contains(&found), || format!("there is no axis {axis} among {rank}"))
        .map(|()| found as usize)
}

/// In the order given. None may come twice.
pub fn axes_of(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    require(axes.len() <= rank && rank <= 3 * MOST_AXES, || {
        format!("it names {} axes among {rank}", axes.len())
    })?;
    let found = axes.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<Vec<_>>>()?;
    let repeats = (1..found.len()).any(|k| found[..k].contains(&found[k]));
    require(!repeats, || format!("the axes {axes:?} name one twice")).map(|()| found)
}

macro_rules! attribute {
    ($call:expr, $name:expr, $variant:ident) => {
        $call.node.attributes.iter().find_map(|(name, attribute)| match attribute {
            Attribute::$variant(value) if *name == $name => Some(value),
            _ => None,
        })
    };
}

impl<'a, 'b> Call<'a, 'b> {
    pub fn new(tracer: &'a mut Tracer<'b>, node: &'a Node, inputs: Vec<Option<Tensor>>) -> Self {
        Self { target: tracer.target, tracer, node, inputs }
    }

    pub fn lower(mut self) -> Result<Vec<Tensor>> {
        match self.node.operator.lowering {
            Lowering::Map(function) => {
                let inputs =
                    (0..self.node.operator.inputs).map(|k| self.input(k)).collect::<Result<Vec<_>>>()?;
                Ok(vec![Tensor::map(function, &Vec::from_iter(&inputs))])
            }
            Lowering::One(lower) => Ok(vec![lower(&mut self)?]),
            Lowering::Many(_, lower) => lower(&mut self),
        }
    }

    /// That of its operator.
    pub fn name(&self) -> &'static str {
        self.node.operator.name
    }

    pub fn optional(&self, position: usize) -> Option<Tensor> {
        self.inputs.get(position)?.clone()
    }

    pub fn input(&self, position: usize) -> Result<Tensor> {
        self.optional(position).map_or_else(|| refuse(format!("input number {position} is missing")), Ok)
    }

    /// One whose rank is in `ranks`.
    pub fn ranked(&self, position: usize, ranks: impl std::ops::RangeBounds<usize>) -> Result<Tensor> {
        let input = self.input(position)?;
        require(ranks.contains(&input.rank()), || {
            format!("input number {position} cannot be {}", input.described())
        })
        .map(|()| input)
    }

    /// The first input, which must hold floats.
    pub fn floats(&self) -> Result<Tensor> {
        let input = self.input(0)?;
        require(input.element.is_float(), || format!("it does not take {}", input.element.dtype()))
            .map(|()| input)
    }

    /// At least one.
    pub fn all_inputs(&self) -> Result<Vec<Tensor>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub fn int_if_any(&self, name: &str) -> Option<i64> {
        attribute!(self, name, Int).copied()
    }

    pub fn int(&self, name: &str, default: i64) -> i64 {
        self.int_if_any(name).unwrap_or(default)
    }

    /// One that must be given, and be a size above zero.
    pub fn positive(&self, name: &str) -> Result<Size> {
        let value = self.int(name, 0);
        require((1..=i32::MAX.into()).contains(&value), || format!("`{name}` should be a positive size"))
            .map(|()| Size::of(value))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis_of(self.int("axis", default), rank)
    }

    pub fn float_if_any(&self, name: &str) -> Option<f64> {
        attribute!(self, name, Float).copied()
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.float_if_any(name).unwrap_or(default)
    }

    pub fn text(&self, name: &str, default: &'static str) -> &'a str {
        attribute!(self, name, Text).map_or(default, String::as_str)
    }

    pub fn texts(&self, name: &str) -> Option<&'a [String]> {
        attribute!(self, name, Texts).map(Vec::as_slice)
    }

    pub fn ints(&self, name: &str) -> Option<&'a [i64]> {
        attribute!(self, name, Ints).map(Vec::as_slice)
    }

    pub fn float_list(&self, name: &str) -> &'a [f64] {
        attribute!(self, name, Floats).map_or(&[], Vec::as_slice)
    }

    pub fn element(&self, name: &str) -> Option<Element> {
        attribute!(self, name, Type).copied()
    }

    pub fn tensor(&mut self, name: &str) -> Option<Tensor> {
        attribute!(self, name, Tensor).map(|&position| self.tracer.weight(position))
    }

    pub fn graph(&self, name: &str) -> Result<&'a Graph> {
        attribute!(self, name, Graph).map_or_else(|| refuse(format!("`{name}` is missing")), Ok)
    }

    /// Those of an input, on the host.
    pub fn numbers(&mut self, position: usize) -> Result<Option<Vec<Number>>> {
        self.optional(position).map(|input| self.tracer.read(&input)).transpose()
    }

    /// That of an input which has one.
    pub fn number(&mut self, position: usize) -> Result<Option<Number>> {
        match self.numbers(position)?.as_deref() {
            None => Ok(None),
            Some(&[number]) => Ok(Some(number)),
            Some(_) => refuse(format!("input number {position} should be one number")),
        }
    }

    pub fn sizes(&mut self, position: usize) -> Result<Vec<Size>> {
        let input = self.input(position)?;
        Ok(self.tracer.read(&input)?.into_iter().map(Number::size).collect())
    }

    /// Integers that older opsets have in an attribute, and newer ones in an input.
    pub fn listed(&mut self, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        let given =
            self.numbers(position)?.map(|numbers| numbers.iter().map(|it| it.size().value()).collect());
        Ok(given.or(self.ints(name).map(<[_]>::to_vec)))
    }

    /// The run fails if any cell of `faults` is true.
    pub fn forbid(&mut self, faults: &Tensor, reason: impl FnOnce() -> String) -> Result<()> {
        let label = &self.tracer.model.labels[self.node.label];
        self.tracer.forbid(faults, || format!("in {label}, {}", reason()))
    }

    /// As `int`s below `len`, where a negative one has counted from the end.
    pub fn indices(&mut self, indices: &Tensor, len: Size) -> Result<Tensor> {
        let ty = indices.element;
        require(matches!(ty, Element::I32 | Element::I64), || format!("indices cannot be {}", ty.dtype()))?;
        let is_outside = indices.below(-len) | indices.at_least(len);
        self.forbid(&is_outside, || {
            len.fixed().map_or("an index is out of range".into(), |len| {
                format!("an index is out of range for an axis of {len}")
            })
        })?;
        let narrow = indices.cast(Element::I32);
        Ok((&narrow + len).when(&narrow.below(0.0), narrow))
    }
}
