//! C++ types for scalars, and for the layouts that `Shape` prescribes.

use dreamc_ir::{Scalar, Shape};
use dreamc_text::Names;
use rustc_hash::FxHashMap;
use std::fmt::Write;

pub(crate) const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

pub(crate) fn scalar_name(scalar: Scalar) -> &'static str {
    match scalar {
        Scalar::Bool => "bool",
        Scalar::I8 => "signed char",
        Scalar::U8 => "unsigned char",
        Scalar::U16 => "unsigned short",
        Scalar::I32 => "int",
        Scalar::U32 => "unsigned",
        Scalar::I64 => "long long",
        Scalar::U64 => "unsigned long long",
        Scalar::F16 => "dream::half",
        Scalar::F32 => "float",
        Scalar::F64 => "double",
    }
}

/// What a buffer holds for `scalar`.
pub(crate) fn stored(scalar: Scalar) -> Scalar {
    if scalar == Scalar::Bool { Scalar::U32 } else { scalar }
}

/// One step from an element towards a leaf.
#[derive(Clone)]
pub(crate) enum Step {
    Member(String),
    /// Into a fixed array of this length, by the cell index.
    Element(u32),
}

/// A leaf's place in a vector.
#[derive(Clone)]
pub(crate) struct Component {
    pub position: u32,
    pub len: u32,
    /// The vector's type.
    pub ty: String,
}

/// How to reach one leaf of an element.
#[derive(Clone)]
pub(crate) struct Path {
    pub steps: Vec<Step>,
    /// If `steps` end at a vector.
    pub component: Option<Component>,
    pub scalar: Scalar,
}

/// A type in memory.
#[derive(Clone)]
pub(crate) struct Stored {
    pub name: String,
    /// One for each leaf. A leaf with no cells has no member, and so no path.
    pub paths: Vec<Option<Path>>,
}

impl Stored {
    fn behind(mut self, step: Step) -> Vec<Option<Path>> {
        self.paths.iter_mut().flatten().for_each(|path| path.steps.insert(0, step.clone()));
        self.paths
    }
}

/// The types that a file declares.
#[derive(Default)]
pub(crate) struct Types {
    pub declarations: String,
    known: FxHashMap<Shape, Stored>,
}

impl Types {
    /// The type of an element of an array or buffer: its size is the stride.
    pub fn element(&mut self, shape: &Shape, names: &mut Names) -> Stored {
        match *shape {
            Shape::Vector(scalar, len) => vector(scalar, len, len.next_power_of_two()),
            _ => self.field(shape, names),
        }
    }

    fn field(&mut self, shape: &Shape, names: &mut Names) -> Stored {
        if let Some(known) = self.known.get(shape) {
            return known.clone();
        }
        let declared = match shape {
            &Shape::Scalar(scalar) => Stored {
                name: scalar_name(stored(scalar)).into(),
                paths: vec![Some(Path { steps: Vec::new(), component: None, scalar })],
            },
            &Shape::Vector(scalar, len) => vector(scalar, len, len),
            _ if shape.packing().size == 0 => {
                Stored { name: "char".into(), paths: vec![None; shape.leaves().len()] }
            }
            Shape::Array(element, len) => {
                let element = self.element(element, names);
                let name = names.fresh(&format!("{}.x{len}", element.name.replace("dream::", "")));
                _ = writeln!(self.declarations, "using {name} = {}[{len}];\n", element.name);
                Stored { name, paths: element.behind(Step::Element(*len)) }
            }
            Shape::Struct { name, fields } => self.structure(name, fields, names),
        };
        self.known.insert(shape.clone(), declared.clone());
        declared
    }

    fn structure(&mut self, name: &str, fields: &[(String, Shape)], names: &mut Names) -> Stored {
        let (offsets, whole) = Shape::pack_fields(fields);
        let name = names.fresh(name);
        let types: Vec<Stored> = fields.iter().map(|(_, field)| self.field(field, names)).collect();
        // A member would hide a type of the same name from those after it.
        let mut members = Members::beside(types.iter().map(|ty| ty.name.as_str()).chain([name.as_str()]));
        let mut paths = Vec::new();
        for (((wanted, field), offset), ty) in fields.iter().zip(offsets).zip(types) {
            match field.packing().size {
                0 => paths.extend(ty.paths),
                size => {
                    let member = members.add(wanted, (&ty.name, ""), offset, size);
                    paths.extend(ty.behind(Step::Member(member)));
                }
            }
        }
        self.declare(&name, members, whole.alignment, whole.size);
        Stored { name, paths }
    }

    pub fn declare(&mut self, name: &str, members: Members, alignment: u64, size: u64) {
        _ = writeln!(self.declarations, "struct alignas({alignment}) {name} {{\n{}}};", members.text);
        _ = writeln!(self.declarations, "static_assert(sizeof({name}) == {size}, \"the host's layout\");\n");
    }
}

/// `room` is the number of components that the type has space for.
fn vector(scalar: Scalar, len: u32, room: u32) -> Stored {
    let name = format!("dream::vec{room}<{}>", scalar_name(stored(scalar)));
    let component = |position| Some(Component { position, len, ty: name.clone() });
    let paths = (0..len).map(|k| Some(Path { steps: Vec::new(), component: component(k), scalar })).collect();
    Stored { name, paths }
}

/// The members of a struct, with every gap spelled out.
pub(crate) struct Members {
    names: Names,
    text: String,
    end: u64,
}

impl Default for Members {
    fn default() -> Self {
        Self { names: crate::names::scope(), text: String::new(), end: 0 }
    }
}

impl Members {
    fn beside<'a>(types: impl Iterator<Item = &'a str>) -> Self {
        let mut members = Self::default();
        types.for_each(|ty| members.names.reserve(ty));
        members
    }

    /// Declares a member between the two parts of `ty`, and returns its name.
    pub fn add(&mut self, wanted: &str, ty: (&str, &str), offset: u64, size: u64) -> String {
        let name = self.names.fresh(wanted);
        if offset > self.end {
            _ = writeln!(self.text, "    char {}[{}];", self.names.fresh("padding"), offset - self.end);
        }
        _ = writeln!(self.text, "    {} {name}{};", ty.0, ty.1);
        self.end = offset + size;
        name
    }
}
