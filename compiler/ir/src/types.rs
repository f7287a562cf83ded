//! The types of values.

use crate::{ShapeId, Tile, Vector};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scalar {
    Bool,
    I8,
    U8,
    /// A UTF-16 code unit: a string is a heap array of these.
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

impl Scalar {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    pub fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I32 | Self::I64)
    }

    /// The size in host memory.
    pub fn bytes(self) -> u32 {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes()
    }
}

/// What a cell of memory can hold: any value but a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Item {
    Scalar(Scalar),
    /// A reference-counted run of elements with one [`crate::HeapLayout`]: an array, a string, a
    /// class instance or closure environment (of length 1), or something the runtime owns. Host only.
    /// Its zero is the *empty object*, of length 0.
    Object,
    /// Device memory: a `GpuBuffer` or a workgroup array. On the host it is counted like an object.
    /// Its zero is the *empty buffer*, of length 0.
    Buffer(ShapeId),
    /// A cooperative vector. No back end meets one.
    Vector(Vector),
    /// A cooperative matrix. Shaders only.
    Tile(Tile),
}

impl Item {
    /// Whether it is a float, or a vector or tile of them: what has a derivative of its own kind.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Scalar(scalar) | Self::Vector(Vector { scalar, .. }) | Self::Tile(Tile { scalar, .. }) if scalar.is_float())
    }

    /// Whether host code keeps a reference count for it.
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Object | Self::Buffer(_))
    }

    /// The size in host memory.
    pub fn bytes(self) -> u32 {
        match self {
            Self::Scalar(scalar) => scalar.bytes(),
            Self::Object | Self::Buffer(_) => 8,
            Self::Vector(vector) => vector.scalar.bytes() * vector.len,
            Self::Tile(tile) => tile.scalar.bytes().saturating_mul(tile.cells()),
        }
    }
}

/// `len` consecutive cells. A plain variable has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub item: Item,
    pub len: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Item(Item),
    Place(Place),
}

impl Type {
    pub const BOOL: Type = Type::Item(Item::Scalar(Scalar::Bool));
    pub const I32: Type = Type::Item(Item::Scalar(Scalar::I32));
    pub const U32: Type = Type::Item(Item::Scalar(Scalar::U32));
    pub const U64: Type = Type::Item(Item::Scalar(Scalar::U64));
    pub const F32: Type = Type::Item(Item::Scalar(Scalar::F32));
    pub const OBJECT: Type = Type::Item(Item::Object);

    /// The value itself, or what the place holds.
    pub fn item(self) -> Item {
        match self {
            Self::Item(item) | Self::Place(Place { item, .. }) => item,
        }
    }

    pub fn as_scalar(self) -> Option<Scalar> {
        match self {
            Self::Item(Item::Scalar(scalar)) => Some(scalar),
            _ => None,
        }
    }

    pub fn as_place(self) -> Option<Place> {
        match self {
            Self::Place(place) => Some(place),
            Self::Item(_) => None,
        }
    }

    pub fn as_buffer(self) -> Option<ShapeId> {
        match self {
            Self::Item(Item::Buffer(shape)) => Some(shape),
            _ => None,
        }
    }

    pub fn as_tile(self) -> Option<Tile> {
        match self {
            Self::Item(Item::Tile(tile)) => Some(tile),
            _ => None,
        }
    }

    /// Whether it is a float, or a vector or tile of them, and not a place.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Item(item) if item.is_float())
    }
}

impl From<Scalar> for Item {
    fn from(scalar: Scalar) -> Self {
        Self::Scalar(scalar)
    }
}

impl From<Scalar> for Type {
    fn from(scalar: Scalar) -> Self {
        Self::Item(scalar.into())
    }
}

impl From<Item> for Type {
    fn from(item: Item) -> Self {
        Self::Item(item)
    }
}

impl From<Place> for Type {
    fn from(place: Place) -> Self {
        Self::Place(place)
    }
}
