//! A model as it is loaded: checked, with its names resolved and its nodes in order. It knows no device.

mod attributes;
mod external;
mod order;
mod ports;
mod proto;
mod read;
mod unsupported;
mod weights;

pub(crate) use attributes::Attribute;
pub use ports::{Dimension, Port};
pub use weights::Weight;

use crate::element::OnnxElement;
use crate::operators::Operator;
use crate::{Element, Error, Result};
use dreamc_formats::{missing, quoted};
use dreamc_plan::Profile;
use rustc_hash::FxHashMap;
use std::path::Path;
use unsupported::Unsupported;

/// Protocol buffers go no further.
const MOST_FILE_BYTES: u64 = 2 << 30;

pub struct Model {
    /// Those that have no default among the weights.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Every constant tensor.
    pub(crate) weights: Vec<Weight>,
    /// The positions of those that the outermost graph names, in its order. They can be replaced.
    pub(crate) named_weights: Vec<usize>,
    pub(crate) by_name: FxHashMap<String, Given>,
    pub(crate) graph: Graph,
    /// How many values the graphs compute.
    pub(crate) variables: usize,
    /// One for each node of every graph.
    pub(crate) labels: Vec<Label>,
    /// Each type that the file names, with what has it.
    types: Vec<(Element, String)>,
}

/// What a caller's value stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Given {
    Input(usize),
    Weight(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Variable(usize),
    Weight(usize),
}

pub(crate) struct Graph {
    /// Variables.
    pub inputs: Vec<usize>,
    pub outputs: Vec<Source>,
    /// Each follows those that it reads from.
    pub nodes: Vec<Node>,
}

pub(crate) struct Node {
    /// A position among the model's.
    pub label: usize,
    pub operator: &'static Operator,
    pub opset: i64,
    pub inputs: Vec<Option<Source>>,
    /// Variables.
    pub outputs: Vec<Option<usize>>,
    pub attributes: Vec<(&'static str, Attribute)>,
    /// The variables that no later node reads.
    pub released: Vec<usize>,
}

pub(crate) struct Label {
    pub name: String,
    pub operator: String,
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the node {} ({})", quoted(&self.name), self.operator.escape_debug())
    }
}

impl Model {
    /// With the `profile` of a device, the types that it lacks are listed beside all else that is unsupported.
    pub fn load(path: &Path, profile: Option<&Profile>) -> Result<Self> {
        let bytes = external::read_file(path, MOST_FILE_BYTES);
        bytes.and_then(|bytes| Self::decode(bytes, Some(path), profile)).map_err(|reason| {
            Error::Model(format!("cannot load {}: {reason}", quoted(&path.to_string_lossy())))
        })
    }

    /// For a model that has no external files.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::decode(bytes, None, None)
            .map_err(|reason| Error::Model(format!("cannot load the model: {reason}")))
    }

    fn decode(bytes: Vec<u8>, path: Option<&Path>, profile: Option<&Profile>) -> Result<Self, String> {
        let (model, mut unsupported) = read::model(bytes.into(), path)?;
        profile.inspect(|profile| model.add_lacking_types(profile, &mut unsupported));
        unsupported.check().map(|()| model)
    }

    /// Shapes are `int64` and never reach the device, so a lack of that shows only when a shader needs it.
    fn add_lacking_types(&self, profile: &Profile, unsupported: &mut Unsupported) {
        for (element, owner) in self.types.iter().filter(|(element, _)| element.is_float()) {
            if element.feature().is_some_and(|feature| !profile.has(feature)) {
                unsupported.add(format!("the type {} on this device", element.dtype()), owner);
            }
        }
    }

    /// Those that a caller may read or replace.
    pub fn weights(&self) -> impl ExactSizeIterator<Item = &Weight> {
        self.named_weights.iter().map(|&position| &self.weights[position])
    }

    /// The type of the input or the weight of this name.
    pub fn element_of(&self, name: &str) -> Result<Element> {
        Ok(match self.given(name)? {
            Given::Input(position) => self.inputs[position].element,
            Given::Weight(position) => self.weights[position].element,
        })
    }

    pub(crate) fn given(&self, name: &str) -> Result<Given> {
        self.by_name.get(name).copied().ok_or_else(|| {
            Error::Input(missing(
                &format!("input {}", quoted(name)),
                self.inputs.iter().map(|port| &*port.name),
            ))
        })
    }

    pub(crate) fn weight_position(&self, name: &str) -> Result<usize> {
        match self.by_name.get(name) {
            Some(&Given::Weight(position)) => Ok(position),
            _ => Err(Error::Input(missing(
                &format!("weight {}", quoted(name)),
                self.weights().map(|it| &*it.name),
            ))),
        }
    }

    pub fn weight(&self, name: &str) -> Result<&Weight> {
        Ok(&self.weights[self.weight_position(name)?])
    }

    pub fn output_position(&self, name: &str) -> Result<usize> {
        let names = || self.outputs.iter().map(|port| &*port.name);
        let unknown = || Error::Input(missing(&format!("output {}", quoted(name)), names()));
        names().position(|known| known == name).ok_or_else(unknown)
    }
}
