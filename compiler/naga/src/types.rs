//! naga's types for scalars and for the layouts that `Shape` prescribes.

use dreamc_ir::{Packing, Scalar, Shape};
use naga::{ArraySize, Handle, ScalarKind, Span, StructMember, Type, TypeInner, UniqueArena, VectorSize};
use std::num::NonZeroU32;

pub(crate) fn naga_scalar(scalar: Scalar) -> naga::Scalar {
    let kind = match scalar {
        Scalar::Bool => ScalarKind::Bool,
        _ if scalar.is_float() => ScalarKind::Float,
        _ if scalar.is_signed_integer() => ScalarKind::Sint,
        _ => ScalarKind::Uint,
    };
    naga::Scalar { kind, width: scalar.bytes() as u8 }
}

/// Which of a buffer's scalars are atomic. One atomic operation on a buffer makes all of that size so.
#[derive(Clone, Copy, Default)]
pub(crate) struct Atomics {
    pub words: bool,
    /// Doubles are then held as their bits, and added by a retry loop.
    pub double_words: bool,
    /// Without this, so are floats.
    pub adds_floats: bool,
    /// With this, floats are held as I32s, whose minimum and maximum serve them too.
    pub compares_floats: bool,
}

/// One step from an element towards a leaf.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Member(u32),
    /// Into a fixed array of this length, by the cell index.
    Element(u32),
}

/// How to reach one leaf of an element.
#[derive(Clone)]
pub(crate) struct Path {
    pub steps: Vec<Step>,
    /// If `steps` end at a vector: the leaf's component, and the vector's length.
    pub component: Option<(u32, u32)>,
    pub scalar: Scalar,
    pub stored: Scalar,
}

/// A type in memory.
pub(crate) struct Stored {
    pub ty: Handle<Type>,
    /// What WGSL gives `ty`, which has no way to raise an alignment.
    natural: Packing,
    pub paths: Vec<Path>,
}

pub(crate) struct Types<'a> {
    pub arena: &'a mut UniqueArena<Type>,
    /// For a thread's or a workgroup's own memory. SPIR-V forbids a layout there and demands one in a
    /// buffer, so arrays and structs need a second type, which naga gives to a second name.
    pub on_chip: bool,
}

impl Types<'_> {
    pub fn plain(&mut self, inner: TypeInner) -> Handle<Type> {
        self.arena.insert(Type { name: None, inner }, Span::UNDEFINED)
    }

    pub fn scalar(&mut self, scalar: Scalar) -> Handle<Type> {
        self.plain(TypeInner::Scalar(naga_scalar(scalar)))
    }

    pub fn vector(&mut self, scalar: Scalar, len: u32) -> Handle<Type> {
        let size = [VectorSize::Bi, VectorSize::Tri, VectorSize::Quad][len as usize - 2];
        self.plain(TypeInner::Vector { size, scalar: naga_scalar(scalar) })
    }

    /// With no `len`, an array that fills its buffer.
    pub fn array(&mut self, base: Handle<Type>, len: Option<u32>, stride: u64) -> Handle<Type> {
        let fixed = |len| ArraySize::Constant(NonZeroU32::new(len).unwrap_or(NonZeroU32::MIN));
        let inner =
            TypeInner::Array { base, size: len.map_or(ArraySize::Dynamic, fixed), stride: stride as u32 };
        self.arena.insert(Type { name: self.on_chip.then(|| "on_chip".into()), inner }, Span::UNDEFINED)
    }

    pub fn structure(&mut self, name: &str, members: Vec<StructMember>, size: u64) -> Handle<Type> {
        let inner = TypeInner::Struct { members, span: size as u32 };
        self.arena.insert(
            Type { name: Some(identifier(name) + if self.on_chip { "_shared" } else { "" }), inner },
            Span::UNDEFINED,
        )
    }

    /// The type of an element of an array or buffer.
    pub fn element(&mut self, shape: &Shape, atomics: Atomics) -> Stored {
        self.stored(shape, atomics, shape.packing().stride())
    }

    /// `room` is the number of bytes that the type should fill.
    fn stored(&mut self, shape: &Shape, atomics: Atomics, room: u64) -> Stored {
        match shape {
            &Shape::Scalar(scalar) => {
                let stored = match scalar {
                    Scalar::Bool => Scalar::U32,
                    Scalar::F32 if atomics.compares_floats => Scalar::I32,
                    Scalar::F32 if atomics.words && !atomics.adds_floats => Scalar::U32,
                    Scalar::F64 if atomics.double_words => Scalar::U64,
                    _ => scalar,
                };
                let ty = match is_atomic(stored, atomics) {
                    true => self.plain(TypeInner::Atomic(naga_scalar(stored))),
                    false => self.scalar(stored),
                };
                let paths = vec![Path { steps: Vec::new(), component: None, scalar, stored }];
                Stored { ty, natural: shape.packing(), paths }
            }
            &Shape::Vector(scalar, len) => {
                let Stored { ty, natural, paths } = self.element(&Shape::Scalar(scalar), atomics);
                let leaf = &paths[0];
                if is_atomic(leaf.stored, atomics) {
                    let paths =
                        (0..len).map(|k| Path { steps: vec![Step::Member(k)], ..leaf.clone() }).collect();
                    let ty = self.array(ty, Some((room / natural.size) as u32), natural.size);
                    return Stored { ty, natural: Packing { size: room, ..natural }, paths };
                }
                let paths = (0..len).map(|k| Path { component: Some((k, len)), ..leaf.clone() }).collect();
                Stored { ty: self.vector(leaf.stored, len), natural: shape.packing(), paths }
            }
            Shape::Array(element, len) => {
                let Stored { ty, natural, mut paths } = self.element(element, atomics);
                paths.iter_mut().for_each(|path| path.steps.insert(0, Step::Element(*len)));
                let ty = self.array(ty, Some(*len), natural.stride());
                Stored { ty, natural: Packing { size: shape.packing().size, ..natural }, paths }
            }
            Shape::Struct { name, fields } => self.stored_struct(name, fields, atomics),
        }
    }

    fn stored_struct(&mut self, name: &str, fields: &[(String, Shape)], atomics: Atomics) -> Stored {
        let (offsets, whole) = Shape::pack_fields(fields);
        let (mut members, mut paths) = (Vec::new(), Vec::new());
        let (mut end, mut alignment) = (0, 1);
        for ((name, field), offset) in fields.iter().zip(offsets) {
            let size = field.packing().size;
            if size == 0 {
                // No cell of it is in range, so its paths are never followed.
                let unused = |leaf: dreamc_ir::Leaf| Path {
                    steps: Vec::new(),
                    component: None,
                    scalar: leaf.scalar,
                    stored: leaf.scalar,
                };
                paths.extend(field.leaves().into_iter().map(unused));
                continue;
            }
            let stored = self.stored(field, atomics, size);
            self.pad(&mut members, end, stored.natural.alignment, offset);
            paths.extend(stored.paths.into_iter().map(|mut path| {
                path.steps.insert(0, Step::Member(members.len() as u32));
                path
            }));
            members.push(member(name, stored.ty, offset));
            (end, alignment) = (offset + size, alignment.max(stored.natural.alignment));
        }
        self.pad(&mut members, end, alignment, whole.size);
        Stored {
            ty: self.structure(name, members, whole.size),
            natural: Packing { alignment, ..whole },
            paths,
        }
    }

    /// Fills the gap from `end` to `next`, unless `alignment` already accounts for it.
    fn pad(&mut self, members: &mut Vec<StructMember>, end: u64, alignment: u64, next: u64) {
        if end.next_multiple_of(alignment) < next {
            let (word, start) = (self.scalar(Scalar::U32), end.next_multiple_of(4));
            members.push(member("padding", self.array(word, Some(((next - start) / 4) as u32), 4), start));
        }
    }
}

fn is_atomic(stored: Scalar, atomics: Atomics) -> bool {
    atomics.words && stored.bytes() == 4 || atomics.double_words && stored.bytes() == 8
}

pub(crate) fn member(name: &str, ty: Handle<Type>, offset: u64) -> StructMember {
    StructMember { name: Some(identifier(name)), ty, binding: None, offset: offset as u32 }
}

/// naga's writers steer clear of their own keywords, but would spell a dot as `u002e`. A leading
/// underscore could clash with the names that they make up.
pub(crate) fn identifier(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = words.take(32).collect::<Vec<_>>().join("_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("v{name}") }
}
