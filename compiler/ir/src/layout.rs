//! Where the leaves of a value lie in memory, on the heap and on a device.

use crate::{Item, Place, Scalar, Type};

/// The nested form of plain data that a device can hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Scalar(Scalar),
    /// Two to four leaves. A matrix is a `Struct` of these, its columns.
    Vector(Scalar, u32),
    Array(Box<Shape>, u32),
    Struct {
        name: String,
        fields: Vec<(String, Shape)>,
    },
}

/// A variant of a union. A union's shape is a `Struct` of its tag and then one field for each leaf, which variants share.
#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    pub tag: i32,
    pub fields: Vec<VariantField>,
}

#[derive(Clone, Debug)]
pub struct VariantField {
    /// Empty if it goes by its position.
    pub name: String,
    pub shape: Shape,
    /// For each leaf of `shape`, the position of the union's field that holds it.
    pub slots: Vec<usize>,
}

/// One enclosing fixed array of a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub len: u32,
    pub stride: u64,
}

/// A leaf of a [`Shape`], with its position in device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub scalar: Scalar,
    pub offset: u64,
    /// Outermost first. Cells are numbered with the last dimension running fastest.
    pub dimensions: Vec<Dimension>,
}

impl Leaf {
    pub fn cells(&self) -> u32 {
        self.dimensions.iter().fold(1, |cells, dimension| cells.saturating_mul(dimension.len))
    }

    /// The byte offset of a cell from the start of the element.
    pub fn cell_offset(&self, mut cell: u32) -> u64 {
        let mut offset = self.offset;
        for dimension in self.dimensions.iter().rev() {
            offset += u64::from(cell % dimension.len) * dimension.stride;
            cell /= dimension.len;
        }
        offset
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packing {
    pub size: u64,
    pub alignment: u64,
}

impl Packing {
    /// The distance between neighbours in an array or buffer.
    pub fn stride(self) -> u64 {
        self.size.next_multiple_of(self.alignment)
    }

    /// Lays `parts` out in order, giving their offsets and the packing of the whole.
    fn in_sequence(parts: impl Iterator<Item = Packing>) -> (Vec<u64>, Packing) {
        let mut whole = Packing { size: 0, alignment: 1 };
        let offsets = parts.map(|part| {
            let offset = whole.size.next_multiple_of(part.alignment);
            whole = Packing { size: offset + part.size, alignment: whole.alignment.max(part.alignment) };
            offset
        });
        (offsets.collect(), Packing { size: whole.stride(), ..whole })
    }
}

impl Shape {
    /// Its size and alignment on a device: WGSL's rules for storage buffers, with `Bool` as a U32.
    pub fn packing(&self) -> Packing {
        match self {
            Self::Scalar(scalar) => {
                let size = if *scalar == Scalar::Bool { 4 } else { scalar.bytes().into() };
                Packing { size, alignment: size }
            }
            Self::Vector(scalar, len) => {
                let component = Self::Scalar(*scalar).packing().size;
                let alignment = component * u64::from(len.next_power_of_two());
                Packing { size: component * u64::from(*len), alignment }
            }
            Self::Array(element, len) => {
                let element = element.packing();
                Packing { size: element.stride() * u64::from(*len), ..element }
            }
            Self::Struct { fields, .. } => Self::pack_fields(fields).1,
        }
    }

    /// The device offsets of a struct's fields, and the packing of the struct.
    pub fn pack_fields(fields: &[(String, Shape)]) -> (Vec<u64>, Packing) {
        Packing::in_sequence(fields.iter().map(|(_, field)| field.packing()))
    }

    /// In declaration order, which is the order of a value's leaves everywhere.
    pub fn leaves(&self) -> Vec<Leaf> {
        let mut leaves = Vec::new();
        self.collect_leaves(0, &[], &mut leaves);
        leaves
    }

    fn collect_leaves(&self, offset: u64, dimensions: &[Dimension], leaves: &mut Vec<Leaf>) {
        match self {
            Self::Scalar(scalar) => {
                leaves.push(Leaf { scalar: *scalar, offset, dimensions: dimensions.to_vec() });
            }
            Self::Vector(scalar, len) => {
                let component = Self::Scalar(*scalar);
                for k in 0..u64::from(*len) {
                    component.collect_leaves(offset + k * component.packing().size, dimensions, leaves);
                }
            }
            Self::Array(element, len) => {
                let dimension = Dimension { len: *len, stride: element.packing().stride() };
                element.collect_leaves(offset, &[dimensions, &[dimension]].concat(), leaves);
            }
            Self::Struct { fields, .. } => {
                for ((_, field), at) in fields.iter().zip(Self::pack_fields(fields).0) {
                    field.collect_leaves(offset + at, dimensions, leaves);
                }
            }
        }
    }

    /// Whether it is a union with payloads. Its slots are named by numbers, as no struct's fields can be.
    pub fn is_union(&self) -> bool {
        matches!(self, Self::Struct { fields, .. } if matches!(&fields[..], [(tag, _), (slot, _), ..] if tag == "tag" && slot == "1"))
    }

    /// The scalar, the rows and the columns of one of the library's matrices.
    pub fn as_matrix(&self) -> Option<(Scalar, u32, u32)> {
        let Self::Struct { name, fields } = self else { return None };
        let &(_, Self::Vector(scalar, rows)) = fields.first()? else { return None };
        let is_column =
            |(k, (name, shape)): (usize, &(String, Shape))| *name == format!("c{k}") && *shape == fields[0].1;
        let is_matrix = name.starts_with("Gpu") && scalar.is_float() && (2..=4).contains(&fields.len());
        (is_matrix && fields.iter().enumerate().all(is_column)).then_some((scalar, rows, fields.len() as u32))
    }

    /// The array of a cooperative vector's lanes. Any other shape is itself.
    pub fn lanes(&self) -> &Self {
        match self {
            Self::Struct { name, fields } if name.starts_with("GpuCoopVec<") && fields.len() == 1 => {
                &fields[0].1
            }
            _ => self,
        }
    }

    /// The layout of a host array of this shape.
    pub fn heap_layout(&self) -> HeapLayout {
        let place = |leaf: &Leaf| Place { item: leaf.scalar.into(), len: leaf.cells() };
        HeapLayout::new(self.leaves().iter().map(place))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeapField {
    pub place: Place,
    pub offset: u64,
}

/// One element of a heap object: a field for each leaf, in order, at its natural alignment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HeapLayout {
    pub fields: Vec<HeapField>,
    pub stride: u64,
}

impl HeapLayout {
    pub fn new(places: impl IntoIterator<Item = Place>) -> Self {
        let places: Vec<Place> = places.into_iter().collect();
        let (offsets, whole) = Packing::in_sequence(places.iter().map(|place| {
            let alignment = u64::from(Type::from(*place).scalarized().item().bytes());
            Packing { size: u64::from(place.item.bytes()) * u64::from(place.len), alignment }
        }));
        let fields = places.into_iter().zip(offsets).map(|(place, offset)| HeapField { place, offset });
        Self { fields: fields.collect(), stride: whole.size }
    }

    /// The layout of a string.
    pub fn text() -> Self {
        Self::new([Place { item: Item::Scalar(Scalar::U16), len: 1 }])
    }
}
