//! The arrays that an operation takes and gives, and the parameters that they stand for.

use crate::{Error, Form};
use dreamc_driver::public::Numbers;
use dreamc_ir::{LayerShape, Scalar, Shape};

/// One array. Its numbers are `scalar`s, of which a `Bool` takes four bytes.
#[derive(Clone, Debug)]
pub struct Port {
    /// As the caller would write it: `body.position`.
    pub name: String,
    pub scalar: Scalar,
    /// Its last axes, which must be contiguous.
    pub dimensions: Vec<u32>,
    pub kind: Kind,
    pub role: Role,
    /// Whether it can have a derivative.
    pub varies: bool,
}

/// What a port's leading axes mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An input's broadcast with the others of its kind, with any strides. An output's are the result of that.
    Mapped,
    /// They hold one element, which all threads share.
    Uniform,
    /// They are the elements of a buffer, and contiguous.
    Whole,
    /// The same for a buffer that the operation writes, which is an output too.
    Written,
    /// An output that is this input itself.
    InPlace(usize),
    /// A new contiguous output with the shape of this input.
    Like(usize),
}

/// What a port is to the operation that its own was derived from. The number is that operation's input or output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The same position there, or a port of the program's own function.
    Same,
    TangentOfInput(usize),
    TangentOfOutput(usize),
    SeedOfOutput(usize),
    GradientOfInput(usize),
}

/// How ports make up a parameter or a result.
#[derive(Clone, Debug)]
pub enum Tree {
    Port(usize),
    Struct {
        name: String,
        fields: Vec<(String, Tree)>,
    },
    /// A tuple, or a fixed array of buffers or layers.
    Sequence(Vec<Tree>),
    /// The weights as `[outputs, inputs]`, and the biases.
    Layer([usize; 2]),
    /// The texels, and then the numbers that follow from their shape: six for a sampled texture, and a storage
    /// texture's size.
    Texture(Vec<usize>),
}

impl Port {
    /// The numbers in one element.
    pub fn count(&self) -> u32 {
        self.dimensions.iter().product()
    }

    /// One element, as a buffer holds it with no padding.
    pub(crate) fn element(&self) -> Shape {
        match self.count() {
            1 => Shape::Scalar(self.scalar),
            count => Shape::Array(Box::new(Shape::Scalar(self.scalar)), count),
        }
    }

    /// Derivatives of `float16`s are `float`s.
    pub(crate) fn derivative(&self, kind: Kind, role: Role) -> Self {
        let what = match role {
            Role::GradientOfInput(_) | Role::SeedOfOutput(_) => "gradient",
            _ => "tangent",
        };
        let scalar = if self.scalar == Scalar::F16 { Scalar::F32 } else { self.scalar };
        Self { name: format!("the {what} of {}", self.name), scalar, kind, role, ..self.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum At {
    Input(usize),
    Output(usize),
}

impl At {
    pub fn as_input(self) -> Option<usize> {
        if let Self::Input(input) = self { Some(input) } else { None }
    }
}

/// The leaves of a value, or of a buffer's elements, that one port holds.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub port: At,
    pub first_leaf: usize,
    /// See [`Numbers::offsets`].
    pub offsets: Vec<u32>,
}

/// One parameter of an operation's function: a place of a port's numbers, or a buffer.
#[derive(Clone, Debug)]
pub(crate) enum Slot {
    Data(At),
    /// An output that nothing reads.
    Unused,
    Buffer(Shape, Vec<Field>),
    /// The weights' port and the biases'. It is both parameters of a layer, of which `part` says which.
    Layer {
        ports: [usize; 2],
        part: usize,
        scalar: Scalar,
        shape: LayerShape,
    },
}

impl Slot {
    pub fn ports(&self) -> Vec<At> {
        match self {
            Self::Data(port) => vec![*port],
            Self::Unused => Vec::new(),
            Self::Buffer(_, fields) => fields.iter().map(|field| field.port).collect(),
            Self::Layer { ports, .. } => ports.map(At::Input).into(),
        }
    }
}

/// Where a slot goes among the leaves of the program's function.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub first_leaf: usize,
    /// Its element, in the fixed arrays of buffers around it.
    pub row: u32,
    pub offsets: Vec<u32>,
    /// Whether its leaves are places.
    pub is_in_array: bool,
}

/// Turns the parameters of a function, and then its result, into ports and slots.
#[derive(Default)]
pub(crate) struct Layout {
    /// A shader has each part of a bundle as its own parameter, and a layer as one.
    pub is_shader: bool,
    /// Whether a plain parameter is mapped over leading axes.
    pub is_mapped: bool,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub slots: Vec<(Slot, Destination)>,
    /// The leaves that have been passed.
    pub leaves: usize,
    pub is_result: bool,
    /// Whether the parameter at hand can have a derivative.
    pub varies: bool,
}

impl Layout {
    fn port(&mut self, name: &str, scalar: Scalar, dimensions: &[u32], kind: Kind) -> (usize, At) {
        let varies = self.varies && scalar.is_float();
        let port =
            Port { name: name.into(), scalar, dimensions: dimensions.into(), kind, role: Role::Same, varies };
        let ports = if self.is_result { &mut self.outputs } else { &mut self.inputs };
        let number = ports.len();
        ports.push(port);
        (number, if self.is_result { At::Output(number) } else { At::Input(number) })
    }

    fn slot(&mut self, slot: Slot, row: u32, offsets: &[u32], is_in_array: bool) {
        self.slots
            .push((slot, Destination { first_leaf: self.leaves, row, offsets: offsets.into(), is_in_array }));
        self.leaves += offsets.len();
    }

    pub fn add(&mut self, name: &str, form: &Form, row: u32) -> Result<Tree, Error> {
        match form {
            Form::Numbers(Numbers { scalar, dimensions, offsets, is_in_array }) => {
                let kind = if self.is_mapped { Kind::Mapped } else { Kind::Uniform };
                let (number, at) = self.port(name, *scalar, dimensions, kind);
                self.slot(Slot::Data(at), row, offsets, *is_in_array);
                Ok(Tree::Port(number))
            }
            Form::Buffer(..) | Form::Layer(..) | Form::List(..) | Form::Texture(..) if self.is_result => {
                Err(Error::Type(format!("{name} holds a buffer or a layer, which no array can stand for")))
            }
            Form::Buffer(element, shape) => {
                let mut fields = Vec::new();
                let tree = self.add_elements(name, element, &mut fields)?;
                self.slot(Slot::Buffer(shape.clone(), fields), row, &[0], false);
                Ok(tree)
            }
            &Form::Layer(scalar, shape) => {
                let parts = [("weight", &[shape.outputs, shape.inputs][..]), ("bias", &[shape.outputs])];
                let ports = parts.map(|(part, dimensions)| {
                    self.port(&format!("{name}.{part}"), Scalar::F32, dimensions, Kind::Uniform).0
                });
                for part in 0..if self.is_shader { 1 } else { 2 } {
                    self.slot(Slot::Layer { ports, part, scalar, shape }, row, &[0], false);
                }
                Ok(Tree::Layer(ports))
            }
            Form::Texture(parts) => {
                let first = self.inputs.len();
                parts.iter().try_for_each(|part| self.add(name, part, row).map(drop))?;
                Ok(Tree::Texture((first..self.inputs.len()).collect()))
            }
            Form::List(element, len) => {
                let first = self.leaves;
                let each = (0..*len).map(|k| match self.is_shader {
                    true => self.add(&format!("{name}[{k}]"), element, 0),
                    false => {
                        self.leaves = first;
                        self.add(&format!("{name}[{k}]"), element, row * len + k)
                    }
                });
                each.collect::<Result<_, _>>().map(Tree::Sequence)
            }
            _ => compound(name, form, |name, part| self.add(name, part, row)),
        }
    }

    /// Makes an output of each field of this slot's buffer.
    pub fn mark_written(&mut self, slot: usize) {
        for input in self.slots[slot].0.ports().into_iter().filter_map(At::as_input) {
            self.inputs[input].kind = Kind::Written;
            self.outputs.push(Port { kind: Kind::InPlace(input), ..self.inputs[input].clone() });
        }
    }

    fn add_elements(&mut self, name: &str, form: &Form, fields: &mut Vec<Field>) -> Result<Tree, Error> {
        let Form::Numbers(Numbers { scalar, dimensions, offsets, .. }) = form else {
            return compound(name, form, |name, part| self.add_elements(name, part, fields));
        };
        let (number, port) = self.port(name, *scalar, dimensions, Kind::Whole);
        let first_leaf = fields.last().map_or(0, |last| last.first_leaf + last.offsets.len());
        fields.push(Field { port, first_leaf, offsets: offsets.clone() });
        Ok(Tree::Port(number))
    }
}

fn compound(
    name: &str,
    form: &Form,
    mut add: impl FnMut(&str, &Form) -> Result<Tree, Error>,
) -> Result<Tree, Error> {
    match form {
        Form::Struct { name: ty, fields } => {
            let fields = fields
                .iter()
                .map(|(field, form)| Ok((field.clone(), add(&format!("{name}.{field}"), form)?)));
            Ok(Tree::Struct { name: ty.clone(), fields: fields.collect::<Result<_, Error>>()? })
        }
        Form::Tuple(parts) => {
            let parts = parts.iter().enumerate().map(|(k, form)| add(&format!("{name}[{k}]"), form));
            parts.collect::<Result<_, _>>().map(Tree::Sequence)
        }
        Form::Other(ty) => Err(Error::Type(format!("`{name}` is a `{ty}`, which no array can stand for"))),
        _ => unreachable!("a buffer holds plain data"),
    }
}
