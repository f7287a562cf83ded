//! The functions that `@host("name")` declarations stand for, and how values cross to them.
#![allow(unsafe_code)]

use super::{Host, Object, Stop};
use dreamc_ir::{Item, Place, Scalar, Type};
use half::f16;
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// What a host function expects of one leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeafType {
    Scalar(Scalar),
    /// An object or a buffer.
    Counted,
    /// A variable that holds an object, passed by `ref`.
    Variable,
}

impl LeafType {
    fn admits(self, ty: Type) -> bool {
        match ty {
            Type::Item(Item::Scalar(scalar)) => self == Self::Scalar(scalar),
            Type::Item(_) => self == Self::Counted,
            Type::Place(place) => self == Self::Variable && place == Place { item: Item::Object, len: 1 },
        }
    }
}

/// One leaf, which crosses in a slot of 64 bits, zero-extended.
pub trait HostValue: Sized {
    const TYPE: LeafType;

    /// # Safety
    /// `slot` holds a value of type `TYPE`.
    unsafe fn from_slot(slot: u64) -> Self;

    fn into_slot(self) -> Result<u64, Stop>;
}

macro_rules! scalar_values {
    ($($ty:ty: $scalar:ident, $from:expr, $into:expr;)*) => {$(
        impl HostValue for $ty {
            const TYPE: LeafType = LeafType::Scalar(Scalar::$scalar);

            unsafe fn from_slot(slot: u64) -> Self {
                $from(slot)
            }

            fn into_slot(self) -> Result<u64, Stop> {
                Ok($into(self))
            }
        }
    )*};
}

scalar_values! {
    bool: Bool, |slot| slot != 0, u64::from;
    u8: U8, |slot| slot as u8, u64::from;
    u16: U16, |slot| slot as u16, u64::from;
    i32: I32, |slot| slot as i32, |value| u64::from(value as u32);
    u32: U32, |slot| slot as u32, u64::from;
    i64: I64, |slot| slot as i64, |value| value as u64;
    u64: U64, u64::from, u64::from;
    f16: F16, |slot| f16::from_bits(slot as u16), |value| u64::from(f16::to_bits(value));
    f32: F32, |slot| f32::from_bits(slot as u32), |value| u64::from(f32::to_bits(value));
    f64: F64, f64::from_bits, f64::to_bits;
}

impl HostValue for Object {
    const TYPE: LeafType = LeafType::Counted;

    unsafe fn from_slot(slot: u64) -> Self {
        // SAFETY: the caller says that the slot holds an object.
        unsafe { Object::share(slot) }
    }

    fn into_slot(self) -> Result<u64, Stop> {
        Ok(self.into_address())
    }
}

/// An object whose reference the caller has handed over.
pub(super) struct Taken(pub Object);

impl HostValue for Taken {
    const TYPE: LeafType = LeafType::Counted;

    unsafe fn from_slot(slot: u64) -> Self {
        // SAFETY: the slot holds an object, and the compiler hands over a reference to each `Taken` argument.
        Self(unsafe { Object::take(slot) })
    }

    fn into_slot(self) -> Result<u64, Stop> {
        self.0.into_slot()
    }
}

/// A `ref` parameter that holds an object.
pub(super) struct Variable(*mut Object);

impl Variable {
    pub fn object(&mut self) -> &mut Object {
        // SAFETY: the caller's variable outlives the call, and compiled code is not running.
        unsafe { &mut *self.0 }
    }
}

impl HostValue for Variable {
    const TYPE: LeafType = LeafType::Variable;

    unsafe fn from_slot(slot: u64) -> Self {
        Self(std::ptr::with_exposed_provenance_mut(slot as usize))
    }

    fn into_slot(self) -> Result<u64, Stop> {
        Ok(self.0.expose_provenance() as u64)
    }
}

impl HostValue for String {
    const TYPE: LeafType = LeafType::Counted;

    unsafe fn from_slot(slot: u64) -> Self {
        // SAFETY: the caller says that the slot holds an object.
        unsafe { Object::share(slot) }.to_text()
    }

    fn into_slot(self) -> Result<u64, Stop> {
        Object::text(&self).ok_or_else(Stop::out_of_memory)?.into_slot()
    }
}

/// What a host function returns: nothing, a leaf, a tuple of leaves, or a `Result` of those whose
/// error ends the program.
pub trait HostResults {
    const TYPES: &[LeafType];

    fn write(self, slots: &mut [u64]) -> Result<(), Stop>;
}

impl<T: HostValue> HostResults for T {
    const TYPES: &[LeafType] = &[T::TYPE];

    fn write(self, slots: &mut [u64]) -> Result<(), Stop> {
        (self,).write(slots)
    }
}

impl<T: HostResults> HostResults for Result<T, Stop> {
    const TYPES: &[LeafType] = T::TYPES;

    fn write(self, slots: &mut [u64]) -> Result<(), Stop> {
        self?.write(slots)
    }
}

/// A Rust function that takes `&Host` and then leaves.
pub trait HostCallable<Params>: 'static {
    fn erase(self) -> HostFunction;
}

type ErasedCall = dyn Fn(&Host, &mut [u64]) -> Result<(), Stop>;

pub struct HostFunction {
    params: &'static [LeafType],
    results: &'static [LeafType],
    call: Box<ErasedCall>,
    impurity: Option<&'static str>,
}

impl HostFunction {
    /// Whether a call with these operand and result types suits it.
    pub(crate) fn admits(&self, params: &[Type], results: &[Type]) -> bool {
        let agree = |wanted: &[LeafType], found: &[Type]| {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(leaf, &ty)| leaf.admits(ty))
        };
        agree(self.params, params) && agree(self.results, results)
    }

    /// Reads the arguments from `slots`, and leaves the results there.
    ///
    /// # Safety
    /// The call is one that [`Self::admits`], with a slot for each argument and each result.
    pub(crate) unsafe fn call(&self, host: &Host, slots: *mut u64) -> Result<(), Stop> {
        let count = self.params.len().max(self.results.len());
        // SAFETY: the caller provides that many slots.
        (self.call)(host, unsafe { std::slice::from_raw_parts_mut(slots, count) })
    }
}

macro_rules! arities {
    ($(($($leaf:ident $position:tt),*))*) => {$(
        impl<$($leaf: HostValue),*> HostResults for ($($leaf,)*) {
            const TYPES: &[LeafType] = &[$($leaf::TYPE),*];

            fn write(self, _slots: &mut [u64]) -> Result<(), Stop> {
                $(_slots[$position] = self.$position.into_slot()?;)*
                Ok(())
            }
        }

        impl<Callable, Results, $($leaf),*> HostCallable<($($leaf,)*)> for Callable
        where
            Callable: Fn(&Host, $($leaf),*) -> Results + 'static,
            Results: HostResults,
            $($leaf: HostValue,)*
        {
            fn erase(self) -> HostFunction {
                let call = move |host: &Host, slots: &mut [u64]| {
                    // SAFETY: `HostFunction::call` demands that the slots hold values of these types.
                    self(host, $(unsafe { $leaf::from_slot(slots[$position]) }),*).write(slots)
                };
                let (params, results) = (<($($leaf,)*)>::TYPES, Results::TYPES);
                HostFunction { params, results, call: Box::new(call), impurity: None }
            }
        }
    )*};
}

arities! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10)
}

/// Host functions by name. Each call's types are checked against the function's when it is compiled.
#[derive(Default)]
pub struct Registry {
    functions: FxHashMap<&'static str, Rc<HostFunction>>,
    /// That of the functions which are being added.
    impurity: Option<&'static str>,
}

impl Registry {
    /// Outside of [`Self::impure`], this promises that code which calls `function` may be run again, and does the same then.
    pub fn add<Params>(&mut self, name: &'static str, function: impl HostCallable<Params>) {
        let function = HostFunction { impurity: self.impurity, ..function.erase() };
        let previous = self.functions.insert(name, Rc::new(function));
        assert!(previous.is_none(), "two host functions are named `{name}`");
    }

    /// Has `register` add functions whose results a second run could tell from the first, or whose effects it must not repeat.
    /// `impurity` says what code that calls one does, as in "it reads the clock".
    pub fn impure(&mut self, impurity: &'static str, register: impl FnOnce(&mut Self)) {
        let outer = self.impurity.replace(impurity);
        register(self);
        self.impurity = outer;
    }

    pub(super) fn impurity(&self, name: &str) -> Option<&'static str> {
        self.get(name)?.impurity
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Rc<HostFunction>> {
        self.functions.get(name)
    }
}
