//! Interned types, with their definitions and layouts.

use dreamc_diagnostics::Span;
use dreamc_ir::{self as ir, Scalar, Shape};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::rc::Rc;

/// Equal types are equal numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type(u32);

macro_rules! predefined {
    ($($number:literal $constant:ident $name:literal $head:expr,)*) => {
        impl Type {
            $(pub const $constant: Type = Type($number);)*
        }

        const PREDEFINED: &[(Type, &str, Head)] = &[$((Type::$constant, $name, $head),)*];
    };
}

predefined! {
    0 ERROR "{error}" Head::Error,
    1 HOLE "_" Head::Hole,
    2 NEVER "{no value}" Head::Never,
    3 VOID "void" Head::Void,
    4 BOOL "bool" Head::Scalar(Scalar::Bool),
    5 BYTE "byte" Head::Scalar(Scalar::U8),
    6 INT "int" Head::Scalar(Scalar::I32),
    7 UINT "uint" Head::Scalar(Scalar::U32),
    8 LONG "long" Head::Scalar(Scalar::I64),
    9 ULONG "ulong" Head::Scalar(Scalar::U64),
    10 HALF "float16" Head::Scalar(Scalar::F16),
    11 FLOAT "float" Head::Scalar(Scalar::F32),
    12 DOUBLE "double" Head::Scalar(Scalar::F64),
    13 CHAR "char" Head::Char,
    14 STRING "string" Head::String,
    15 SBYTE "sbyte" Head::Scalar(Scalar::I8),
}

impl Type {
    /// The types that have a keyword, with it.
    pub(crate) fn primitives() -> impl Iterator<Item = (&'static str, Type)> {
        PREDEFINED[Self::VOID.0 as usize..].iter().map(|&(ty, name, _)| (name, ty))
    }

    pub(crate) fn primitive(name: &str) -> Option<Type> {
        Self::primitives().find(|&(keyword, _)| keyword == name).map(|(_, ty)| ty)
    }
}

/// A type without its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    Error,
    /// Not yet inferred, like the `T` of a lone `None`.
    Hole,
    /// A generic parameter, in a signature that is being matched against arguments.
    Parameter(u32),
    /// A size among generic arguments.
    Constant(i32),
    /// Of an expression that never finishes, such as `return`.
    Never,
    Void,
    Scalar(Scalar),
    Char,
    String,
    /// `<element>`
    Array,
    /// `<element, length>`
    FixedArray,
    Tuple,
    /// `<parameters..., result>`
    Function,
    /// `<target>`: a `ref` parameter of a function type.
    Reference,
    Future,
    Handle,
    Buffer,
    WorkgroupArray,
    /// `<element, rows, columns>`: a cooperative matrix.
    Tile,
    /// The type of the derivative of its argument, for as long as that is unknown.
    Tangent,
    /// The type of the components of its argument, in the same way.
    Component,
    Declared(Kind, DeclarationId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeclarationId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Struct,
    Vector,
    Class,
    /// An enum without payloads.
    Enum,
    Union,
}

/// The fields or variants of a declared type, for one set of generic arguments.
#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub fields: Vec<Field>,
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// Empty for a positional payload.
    pub name: String,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    pub value: i32,
    pub fields: Vec<Field>,
}

/// How a value is split into the IR's flat values.
#[derive(Debug, Default)]
pub struct Layout {
    /// A place for each leaf that lies within a fixed array. A union's first leaf is its tag.
    pub leaves: Vec<ir::Type>,
    /// For a union: where each field of each variant lies.
    pub payloads: Vec<Vec<Payload>>,
    /// Whether it is plain data, with a [`Shape`].
    pub is_plain: bool,
    /// Set for a layer, which is one buffer although it has two leaves.
    pub layer: Option<ir::LayerShape>,
    /// Set for the gradients of a layer.
    pub gradients: Option<ir::LayerShape>,
    /// Set for a texture, which is a buffer and then plain data.
    pub texture: Option<ir::TextureKind>,
    /// The number of its fields, nested ones included.
    pub(crate) weight: usize,
}

#[derive(Clone, Debug)]
pub enum Payload {
    /// These leaves of the union.
    Inline(Vec<usize>),
    /// On the heap, behind this leaf, since it holds the union itself.
    Boxed(usize),
}

#[derive(Debug)]
struct Facts {
    name: String,
    /// Whether a hole or parameter lies within.
    is_open: bool,
    depth: u32,
    first_use: Span,
}

#[derive(Debug)]
pub struct Types {
    interned: IndexSet<(Head, Rc<[Type]>), FxBuildHasher>,
    facts: Vec<Facts>,
    pub(crate) head_names: FxHashMap<Head, String>,
    /// That of `GpuMatrix`.
    pub(crate) matrix: Option<Head>,
    pub(crate) definitions: FxHashMap<Type, Rc<Definition>>,
    pub(crate) layouts: FxHashMap<Type, Rc<Layout>>,
    /// The shapes that leaves refer to, in the order of their numbers.
    pub shapes: IndexSet<Shape>,
}

impl Default for Types {
    fn default() -> Self {
        let mut types = Self {
            interned: IndexSet::default(),
            facts: Vec::new(),
            head_names: PREDEFINED.iter().map(|&(_, name, head)| (head, name.into())).collect(),
            matrix: None,
            definitions: FxHashMap::default(),
            layouts: FxHashMap::default(),
            shapes: IndexSet::new(),
        };
        for &(_, _, head) in PREDEFINED {
            types.intern(head, &[], Span::default());
        }
        types
    }
}

/// The letter for the type of a vector's components in its short name, as in `GpuDVec3`.
pub(crate) fn short_prefix(component: Type) -> Option<&'static str> {
    Some(match component {
        Type::FLOAT => "",
        Type::HALF => "H",
        Type::DOUBLE => "D",
        Type::INT => "I",
        Type::UINT => "U",
        Type::BOOL => "B",
        _ => return None,
    })
}

/// Longer names are cut, since they may double with each level of nesting.
const NAME_BYTES: usize = 200;

impl Types {
    pub(crate) fn intern(&mut self, head: Head, arguments: &[Type], first_use: Span) -> Type {
        if arguments.contains(&Type::ERROR) {
            return Type::ERROR;
        }
        let (number, is_new) = self.interned.insert_full((head, arguments.into()));
        if is_new {
            let mut name = self.spell(head, arguments);
            if name.len() > NAME_BYTES {
                name.truncate(name.floor_char_boundary(NAME_BYTES));
                name.push_str("...");
            }
            let is_open = matches!(head, Head::Hole | Head::Parameter(_))
                || arguments.iter().any(|&argument| self.is_open(argument));
            let depth = arguments.iter().map(|&argument| self.depth(argument) + 1).max().unwrap_or(0);
            self.facts.push(Facts { name, is_open, depth, first_use });
        }
        Type(number as u32)
    }

    fn spell(&self, head: Head, arguments: &[Type]) -> String {
        match (head, arguments) {
            (Head::Parameter(_) | Head::Tangent | Head::Component, _)
                if !arguments.is_empty() || !self.head_names.contains_key(&head) =>
            {
                "_".into()
            }
            (Head::Constant(value), _) if !self.head_names.contains_key(&head) => value.to_string(),
            (Head::Array, &[element]) => format!("{}[]", self.name(element)),
            (Head::FixedArray, &[element, length]) => {
                format!("[{}; {}]", self.name(element), self.name(length))
            }
            (Head::Tuple, _) => format!("({})", self.names(arguments)),
            (Head::Function, [parameters @ .., result]) => {
                format!("fun({}): {}", self.names(parameters), self.name(*result))
            }
            (Head::Reference, &[target]) => format!("ref {}", self.name(target)),
            _ if let Some(name) = self.short_name(head, arguments) => name,
            (_, []) => self.head_names[&head].clone(),
            _ => format!("{}<{}>", self.head_names[&head], self.names(arguments)),
        }
    }

    /// The library's alias for a vector or matrix.
    fn short_name(&self, head: Head, arguments: &[Type]) -> Option<String> {
        let prefix = short_prefix(*arguments.first()?)?;
        let side = |&side: &Type| self.constant(side).filter(|side| (2..=4).contains(side));
        match (head, &arguments[1..].iter().map(side).collect::<Option<Vec<_>>>()?[..]) {
            (Head::Declared(Kind::Vector, _), [length]) => Some(format!("Gpu{prefix}Vec{length}")),
            _ if self.matrix != Some(head) => None,
            (_, [rows, columns]) if rows == columns => Some(format!("Gpu{prefix}Mat{rows}")),
            (_, [rows, columns]) => Some(format!("Gpu{prefix}Mat{rows}x{columns}")),
            _ => None,
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.facts.len()
    }

    pub(crate) fn nth(&self, number: usize) -> Option<Type> {
        (number < self.count()).then_some(Type(number as u32))
    }

    /// As the user would write it.
    pub fn name(&self, ty: Type) -> &str {
        &self.facts[ty.0 as usize].name
    }

    pub(crate) fn names(&self, types: &[Type]) -> String {
        types.iter().map(|&ty| self.name(ty)).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn is_open(&self, ty: Type) -> bool {
        self.facts[ty.0 as usize].is_open
    }

    pub(crate) fn depth(&self, ty: Type) -> u32 {
        self.facts[ty.0 as usize].depth
    }

    pub(crate) fn first_use(&self, ty: Type) -> Span {
        self.facts[ty.0 as usize].first_use
    }

    pub fn head(&self, ty: Type) -> Head {
        self.interned[ty.0 as usize].0
    }

    pub fn arguments(&self, ty: Type) -> Rc<[Type]> {
        self.interned[ty.0 as usize].1.clone()
    }

    /// The first argument: what an array, buffer or future holds.
    pub fn element(&self, ty: Type) -> Type {
        self.interned[ty.0 as usize].1[0]
    }

    pub fn kind(&self, ty: Type) -> Option<Kind> {
        match self.head(ty) {
            Head::Declared(kind, _) => Some(kind),
            _ => None,
        }
    }

    /// The value of a constant argument.
    pub fn constant(&self, ty: Type) -> Option<i32> {
        match self.head(ty) {
            Head::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn fixed_length(&self, ty: Type) -> Option<u32> {
        let length = (self.head(ty) == Head::FixedArray).then(|| self.arguments(ty)[1])?;
        self.constant(length).map(|length| length as u32)
    }

    pub fn is_matrix(&self, ty: Type) -> bool {
        self.matrix == Some(self.head(ty))
    }

    /// The number of a vector's components, or of a matrix's columns.
    pub fn indexed_length(&self, ty: Type) -> Option<usize> {
        let is_indexed = self.kind(ty) == Some(Kind::Vector) || self.is_matrix(ty);
        self.constant(is_indexed.then(|| self.arguments(ty).last().copied())??).map(|length| length as usize)
    }

    /// What holds a number, `bool`, `char` or simple enum.
    pub fn scalar(&self, ty: Type) -> Option<Scalar> {
        match self.head(ty) {
            Head::Scalar(scalar) => Some(scalar),
            Head::Char => Some(Scalar::U32),
            Head::Declared(Kind::Enum, _) => Some(Scalar::I32),
            _ => None,
        }
    }

    /// The scalar of an integer or float type.
    pub(crate) fn number(&self, ty: Type) -> Option<Scalar> {
        match self.head(ty) {
            Head::Scalar(scalar) if scalar != Scalar::Bool => Some(scalar),
            _ => None,
        }
    }

    /// Whether a change to a part of it is a change to the variable that holds it.
    pub fn is_inline(&self, ty: Type) -> bool {
        use Kind::Class;
        !matches!(
            self.head(ty),
            Head::Array | Head::String | Head::Buffer | Head::WorkgroupArray | Head::Declared(Class, _)
        )
    }

    pub fn definition(&self, ty: Type) -> &Definition {
        &self.definitions[&ty]
    }

    pub fn layout(&self, ty: Type) -> &Layout {
        &self.layouts[&ty]
    }

    /// The types of the fields of a tuple, struct or class.
    pub fn parts(&self, ty: Type) -> Vec<Type> {
        match self.head(ty) {
            Head::Tuple => self.arguments(ty).to_vec(),
            _ => self.definition(ty).fields.iter().map(|field| field.ty).collect(),
        }
    }

    /// What other languages call a field of a tuple or struct.
    pub fn field_name(&self, ty: Type, position: usize) -> String {
        match self.head(ty) {
            Head::Tuple => format!("item{position}"),
            _ => self.definition(ty).fields[position].name.clone(),
        }
    }

    /// Only for plain data.
    pub fn shape(&self, ty: Type) -> Shape {
        if let Some(scalar) = self.scalar(ty) {
            return Shape::Scalar(scalar);
        }
        if let Some(length) = self.fixed_length(ty) {
            return Shape::Array(Box::new(self.shape(self.element(ty))), length);
        }
        if self.kind(ty) == Some(Kind::Union) {
            return self.shape_of_union(ty);
        }
        let parts = self.parts(ty);
        if let (Some(Kind::Vector), Some(scalar)) = (self.kind(ty), self.scalar(parts[0])) {
            return Shape::Vector(scalar, parts.len() as u32);
        }
        let field = |(position, &part)| (self.field_name(ty, position), self.shape(part));
        let fields = parts.iter().enumerate().map(field).collect();
        Shape::Struct { name: self.name(ty).into(), fields }
    }

    /// Whether a leaf can carry a derivative.
    pub fn holds_floats(&self, leaf: ir::Type) -> bool {
        match leaf.item() {
            ir::Item::Buffer(shape) => {
                self.shapes[shape.0 as usize].leaves().iter().any(|leaf| leaf.scalar.is_float())
            }
            item => item.is_float(),
        }
    }
}
