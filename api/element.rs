//! Rust types that stand for Dream's plain data, and their layout on a device.

use dreamc_ir::{Scalar, Shape};
use half::f16;

/// The Dream type that an [`Element`] stands for.
#[derive(Debug)]
pub struct Layout(pub(crate) Shape);

impl Layout {
    /// A struct with these fields, in order.
    pub fn of_struct(name: &str, fields: Vec<(&str, Self)>) -> Self {
        let fields = fields.into_iter().map(|(name, field)| (name.into(), field.0));
        Self(Shape::Struct { name: name.into(), fields: fields.collect() })
    }
}

/// Where the bytes of a variant's field lie in its union: runs of `(start in the field, start in the union, length)`.
#[derive(Debug)]
pub struct Slots(pub &'static [(usize, usize, usize)]);

impl Slots {
    /// Writes `field` into the bytes of a union.
    pub fn store<T: Element>(&self, field: &T, union: &mut [u8]) {
        let mut own = vec![0; T::STRIDE];
        field.store(&mut own);
        self.0.iter().for_each(|&(from, to, len)| union[to..][..len].copy_from_slice(&own[from..][..len]));
    }

    /// Reads the field from the bytes of a union.
    pub fn load<T: Element>(&self, union: &[u8]) -> T {
        let mut own = vec![0; T::STRIDE];
        self.0.iter().for_each(|&(to, from, len)| own[to..][..len].copy_from_slice(&union[from..][..len]));
        T::load(&own)
    }
}

/// A type that a buffer can hold and a shader can take.
///
/// | Dream | Rust |
/// |---|---|
/// | `bool`, `int`, `uint`, `long`, `ulong` | `bool`, `i32`, `u32`, `i64`, `u64` |
/// | `float16`, `float`, `double` | [`f16`](crate::f16), `f32`, `f64` |
/// | an enum without payloads | `i32` |
/// | a union | the enum that [`build::compile`](crate::build::compile) writes |
/// | `GpuVec3`, `GpuIVec2` | [`Vector<f32, 3>`], [`Vector<i32, 2>`] |
/// | `[T; N]` | `[T; N]` |
/// | a struct, a matrix or a tuple | a struct declared with [`element!`](crate::element!) |
///
/// Values are converted on their way, so the Rust type's own layout does not matter. On a device they
/// follow WGSL's rules for storage buffers, with `bool` as a `u32`. Only the macro and generated code
/// implement this trait.
pub trait Element: Sized {
    /// On a device, in bytes, without any padding after it.
    #[doc(hidden)]
    const SIZE: usize;
    /// On a device, in bytes.
    #[doc(hidden)]
    const ALIGNMENT: usize;
    /// The distance between neighbours in a buffer, in bytes.
    const STRIDE: usize = Self::SIZE.next_multiple_of(Self::ALIGNMENT);

    #[doc(hidden)]
    fn shape() -> Layout;

    /// Writes it to the start of `bytes`, in the device's layout.
    fn store(&self, bytes: &mut [u8]);

    /// Reads it from the start of `bytes`, in the device's layout.
    fn load(bytes: &[u8]) -> Self;

    /// The bytes of `values`, if they need no converting.
    #[doc(hidden)]
    fn as_bytes(_values: &[Self]) -> Option<&[u8]> {
        None
    }

    /// `len` values whose bytes `fill` writes, if they need no converting.
    #[doc(hidden)]
    fn from_bytes(_len: usize, _fill: impl FnOnce(&mut [u8])) -> Option<Vec<Self>> {
        None
    }
}

macro_rules! numbers {
    ($($ty:ty: $scalar:ident),*; $shortcuts:tt) => {$(numbers!(@one $ty, $scalar, $shortcuts);)*};
    (@one $ty:ty, $scalar:ident, { $($shortcuts:tt)* }) => {
        impl Element for $ty {
            const SIZE: usize = size_of::<Self>();
            const ALIGNMENT: usize = Self::SIZE;

            fn shape() -> Layout {
                Layout(Shape::Scalar(Scalar::$scalar))
            }

            fn store(&self, bytes: &mut [u8]) {
                bytes[..Self::SIZE].copy_from_slice(&self.to_le_bytes());
            }

            fn load(bytes: &[u8]) -> Self {
                Self::from_le_bytes(*bytes.first_chunk().expect("there are enough bytes"))
            }

            $($shortcuts)*
        }
    };
}

numbers!(f16: F16; {});
numbers!(i32: I32, u32: U32, i64: I64, u64: U64, f32: F32, f64: F64; {
    fn as_bytes(values: &[Self]) -> Option<&[u8]> {
        Some(bytemuck::cast_slice(values))
    }

    fn from_bytes(len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Vec<Self>> {
        let mut values = vec![Self::default(); len];
        fill(bytemuck::cast_slice_mut(&mut values));
        Some(values)
    }
});

impl Element for bool {
    const SIZE: usize = u32::SIZE;
    const ALIGNMENT: usize = u32::ALIGNMENT;

    fn shape() -> Layout {
        Layout(Shape::Scalar(Scalar::Bool))
    }

    fn store(&self, bytes: &mut [u8]) {
        u32::from(*self).store(bytes);
    }

    fn load(bytes: &[u8]) -> Self {
        u32::load(bytes) != 0
    }
}

impl<T: Element, const N: usize> Element for [T; N] {
    const SIZE: usize = N * T::STRIDE;
    const ALIGNMENT: usize = T::ALIGNMENT;

    fn shape() -> Layout {
        Layout(Shape::Array(Box::new(T::shape().0), N as u32))
    }

    fn store(&self, bytes: &mut [u8]) {
        self.iter().enumerate().for_each(|(k, value)| value.store(&mut bytes[k * T::STRIDE..]));
    }

    fn load(bytes: &[u8]) -> Self {
        std::array::from_fn(|k| T::load(&bytes[k * T::STRIDE..]))
    }
}

/// Two to four numbers, such as a `GpuVec3`. It differs from an array in its alignment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Vector<T, const N: usize>(pub [T; N]);

impl<T, const N: usize> From<[T; N]> for Vector<T, N> {
    fn from(components: [T; N]) -> Self {
        Self(components)
    }
}

impl<T: Element, const N: usize> Element for Vector<T, N> {
    const SIZE: usize = N * T::SIZE;
    const ALIGNMENT: usize = N.next_power_of_two() * T::SIZE;

    fn shape() -> Layout {
        match T::shape().0 {
            Shape::Scalar(scalar) if (2..=4).contains(&N) => Layout(Shape::Vector(scalar, N as u32)),
            _ => panic!("a vector has two to four numbers"),
        }
    }

    fn store(&self, bytes: &mut [u8]) {
        self.0.store(bytes);
    }

    fn load(bytes: &[u8]) -> Self {
        Self(Element::load(bytes))
    }
}

/// Declares a struct that is an [`Element`]. It suits a Dream struct whose fields have the same names
/// and types, in the same order. Underscores around a name do not count, so `type_` stands for `type`.
///
/// ```
/// use dreamc::{Element, Vector};
///
/// dreamc::element! {
///     #[derive(Clone, Debug)]
///     pub struct Particle {
///         pub alive: bool,
///         pub position: Vector<f32, 3>,
///         pub mass: f32,
///     }
/// }
/// assert_eq!(Particle::STRIDE, 32);
/// ```
#[macro_export]
macro_rules! element {
    (
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $ty:ty),* $(,)?
        }
    ) => {
        $(#[$meta])*
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $ty,)*
        }

        #[allow(unused_mut, unused_variables, unused_assignments)]
        impl $crate::Element for $name {
            const SIZE: usize = {
                let mut end = 0usize;
                $(end = end.next_multiple_of(<$ty as $crate::Element>::ALIGNMENT) + <$ty as $crate::Element>::SIZE;)*
                end.next_multiple_of(<Self as $crate::Element>::ALIGNMENT)
            };
            const ALIGNMENT: usize = {
                let mut alignments = 1usize;
                $(alignments |= <$ty as $crate::Element>::ALIGNMENT;)*
                1 << alignments.ilog2()
            };

            fn shape() -> $crate::__Layout {
                let fields = ::std::vec![$((
                    ::core::stringify!($field).trim_start_matches("r#"),
                    <$ty as $crate::Element>::shape(),
                )),*];
                $crate::__Layout::of_struct(::core::stringify!($name), fields)
            }

            fn store(&self, bytes: &mut [u8]) {
                let mut end = 0usize;
                $($crate::Element::store(&self.$field, &mut bytes[$crate::element!(@next end, $ty)..]);)*
            }

            fn load(bytes: &[u8]) -> Self {
                let mut end = 0usize;
                Self { $($field: $crate::Element::load(&bytes[$crate::element!(@next end, $ty)..]),)* }
            }
        }
    };
    (@next $end:ident, $ty:ty) => {{
        let start = $end.next_multiple_of(<$ty as $crate::Element>::ALIGNMENT);
        $end = start + <$ty as $crate::Element>::SIZE;
        start
    }};
}
