//! The heap: reference-counted objects, as compiled code and the runtime both see them.
#![allow(unsafe_code)]

use crate::device::lock;
use dreamc_cranelift::abi::Header;
use dreamc_ir::{HeapLayout, Item, Place, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};
use std::alloc::{self, Layout};
use std::any::Any;
use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::{self, NonNull};
use std::sync::{LazyLock, Mutex};

/// What the heap needs to know of an object's elements. Each header points to one.
#[derive(Debug)]
pub(crate) struct Kind {
    layout: HeapLayout,
    /// The fields that hold objects, as `(offset, cells)`.
    counted: Vec<(usize, usize)>,
}

/// The kind of an object whose body is a `Box<dyn Any>`.
static NATIVE: Kind = Kind { layout: HeapLayout { fields: Vec::new(), stride: 0 }, counted: Vec::new() };
static TEXT: LazyLock<&Kind> = LazyLock::new(|| Kind::of(&HeapLayout::text()));
static OBJECTS: LazyLock<&Kind> = LazyLock::new(|| Kind::of_items(Item::Object));
static BYTES: LazyLock<&Kind> = LazyLock::new(|| Kind::of_items(Scalar::U8.into()));

/// Past this size, memory comes zeroed from the system and need not be touched.
const LARGE: usize = 1024;

thread_local! {
    /// The addresses of the live native objects that were made within [`Object::confine_natives`].
    static CONFINED: RefCell<Option<FxHashSet<u64>>> = const { RefCell::new(None) };
}

impl Kind {
    /// Kinds are interned for the life of the process, so that no object can outlive its own.
    pub(crate) fn of(layout: &HeapLayout) -> &'static Kind {
        static KINDS: LazyLock<Mutex<FxHashMap<HeapLayout, &Kind>>> = LazyLock::new(Mutex::default);
        let mut kinds = lock(&KINDS);
        kinds.entry(layout.clone()).or_insert_with(|| {
            let counted = layout.fields.iter().filter(|field| field.place.item.is_counted());
            let counted = counted.map(|field| (field.offset as usize, field.place.len as usize)).collect();
            Box::leak(Box::new(Kind { layout: layout.clone(), counted }))
        })
    }

    fn of_items(item: Item) -> &'static Kind {
        Self::of(&HeapLayout::new([Place { item, len: 1 }]))
    }

    fn is_native(&self) -> bool {
        ptr::eq(self, &NATIVE)
    }

    fn memory(&self, length: usize) -> Option<Layout> {
        let body = match self.is_native() {
            true => size_of::<Box<dyn Any>>(),
            false => length.checked_mul(self.layout.stride.try_into().ok()?)?,
        };
        Layout::from_size_align(body.checked_add(size_of::<Header>())?, align_of::<Header>()).ok()
    }
}

/// One counted reference to an array, a string, a class instance, or a value that the runtime owns.
/// The default is the empty object. Objects stay on the thread that made them.
#[derive(Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Object(Option<NonNull<Header>>);

/// Making objects. `None` means that the object is too long, or that memory ran out.
impl Object {
    pub(crate) fn zeroed(kind: &'static Kind, length: usize) -> Option<Self> {
        let memory = kind.memory(length)?;
        let header = Header { count: 1, kind: ptr::from_ref(kind).cast(), length: length.try_into().ok()? };
        // SAFETY: `memory` is never of size zero, and has room for the header and the body.
        unsafe {
            let small = memory.size() < LARGE;
            let start = if small { alloc::alloc(memory) } else { alloc::alloc_zeroed(memory) };
            let start = NonNull::new(start)?.cast::<Header>();
            start.write(header);
            if small {
                start.add(1).cast::<u8>().write_bytes(0, memory.size() - size_of::<Header>());
            }
            Some(Self(Some(start)))
        }
    }

    fn filled(kind: &'static Kind, length: usize, fill: impl FnOnce(&mut [u8])) -> Option<Self> {
        assert!(kind.counted.is_empty(), "only plain data is filled as bytes");
        let object = Self::zeroed(kind, length)?;
        // SAFETY: nothing else refers to the new object, and any bytes are valid for plain data.
        fill(unsafe { &mut *object.body() });
        Some(object)
    }

    /// An array of plain data. `fill` is handed its bytes, which start as zero.
    pub fn array(layout: &HeapLayout, length: usize, fill: impl FnOnce(&mut [u8])) -> Option<Self> {
        Self::filled(Kind::of(layout), length, fill)
    }

    pub fn byte_array(bytes: &[u8]) -> Option<Self> {
        Self::filled(&BYTES, bytes.len(), |body| body.copy_from_slice(bytes))
    }

    /// An array of strings, or of any type that is one object.
    pub fn object_array(elements: Vec<Object>) -> Option<Self> {
        let array = Self::zeroed(&OBJECTS, elements.len())?;
        for (index, element) in elements.into_iter().enumerate() {
            // SAFETY: the new array has a cell for each element, and takes over its reference.
            unsafe { array.body().cast::<Object>().add(index).write(element) };
        }
        Some(array)
    }

    /// One element, with the bytes of each field that is plain data and the objects in each of the others.
    pub(super) fn record(layout: &HeapLayout, fields: Vec<(Vec<u8>, Vec<Object>)>) -> Option<Self> {
        let record = Self::zeroed(Kind::of(layout), 1)?;
        // SAFETY: nothing else refers to the new object, and its counted fields get only references that they take over.
        let body = unsafe { &mut *record.body() };
        for (field, (mut bytes, objects)) in layout.fields.iter().zip(fields) {
            if field.place.item.is_counted() {
                bytes = objects.into_iter().flat_map(|object| object.into_address().to_ne_bytes()).collect();
            }
            let len = field.place.len as usize * field.place.item.bytes() as usize;
            body[field.offset as usize..][..len].copy_from_slice(&bytes);
        }
        Some(record)
    }

    /// A string of `length` UTF-16 units, which `fill` writes.
    pub fn text_with(length: usize, fill: impl FnOnce(&mut [u16])) -> Option<Self> {
        Self::filled(&TEXT, length, |body| fill(bytemuck::cast_slice_mut(body)))
    }

    pub fn text(text: &str) -> Option<Self> {
        Self::text_with(text.encode_utf16().count(), |units| {
            units.iter_mut().zip(text.encode_utf16()).for_each(|(cell, unit)| *cell = unit);
        })
    }

    /// Lengthens an array with zeros, where it lies if the allocator can. It gives false, and does nothing,
    /// if something else refers to the array or memory ran out.
    pub(super) fn lengthen(&mut self, length: i32) -> bool {
        let (Some(header), Some(kind), Ok(wanted)) = (self.0, self.kind(), usize::try_from(length)) else {
            return false;
        };
        let Some((old, new)) = kind.memory(self.length()).zip(kind.memory(wanted)) else { return false };
        // SAFETY: it was allocated as `old`, and at a count of 1 nothing else holds its address.
        unsafe {
            if (*header.as_ptr()).count > 1 || wanted < self.length() {
                return false;
            }
            let Some(start) = NonNull::new(alloc::realloc(header.as_ptr().cast(), old, new.size())) else {
                return false;
            };
            start.add(old.size()).write_bytes(0, new.size() - old.size());
            (*self.0.insert(start.cast()).as_ptr()).length = length;
        }
        true
    }

    /// This string and then `more`. It grows where it lies if nothing else refers to it.
    pub(super) fn joined(mut self, more: &Self) -> Option<Self> {
        let (start, length) = (self.length(), self.length() + more.length());
        if !self.lengthen(length.try_into().ok()?) {
            return Self::text_with(length, |units| {
                units[..start].copy_from_slice(self.units());
                units[start..].copy_from_slice(more.units());
            });
        }
        // SAFETY: it could be lengthened, so nothing else refers to it.
        let units: &mut [u16] = bytemuck::cast_slice_mut(unsafe { &mut *self.body() });
        units[start..].copy_from_slice(more.units());
        Some(self)
    }

    /// Wraps a value of the runtime's, which is dropped with the last reference. `length` is what
    /// `Op::Length` and `Op::BufferLength` give.
    pub fn native(value: impl Any, length: i32) -> Self {
        let length = usize::try_from(length).expect("a length is not negative");
        let object = Self::zeroed(&NATIVE, length).expect("there is memory for a handle");
        // SAFETY: the body of a native object has the size and alignment of the box.
        unsafe { object.body().cast::<Box<dyn Any>>().write(Box::new(value)) };
        CONFINED.with_borrow_mut(|live| live.as_mut().map(|live| live.insert(object.address())));
        object
    }

    /// Drops the values of the native objects that `run` makes and leaves alive, as a panic does with those in its frames.
    pub(super) fn confine_natives<R>(run: impl FnOnce() -> R) -> R {
        let outer = CONFINED.replace(Some(FxHashSet::default()));
        let outcome = run();
        // SAFETY: `destroy` has removed each that died.
        let left =
            CONFINED.replace(outer).into_iter().flatten().map(|address| unsafe { Self::share(address) });
        for object in Vec::from_iter(left) {
            // SAFETY: the body of a native object is a box, and no host function is running that could have borrowed it.
            unsafe { *object.body().cast::<Box<dyn Any>>() = Box::new(()) };
        }
        outcome
    }
}

/// Reading objects.
impl Object {
    fn kind(&self) -> Option<&'static Kind> {
        // SAFETY: this reference keeps the header alive, and `zeroed` pointed it at a static kind.
        self.0.map(|header| unsafe { &*(*header.as_ptr()).kind.cast::<Kind>() })
    }

    pub(super) fn body(&self) -> *mut [u8] {
        let start = self.0.map_or(NonNull::<u64>::dangling().as_ptr().cast(), |header| {
            header.as_ptr().wrapping_add(1).cast::<u8>()
        });
        ptr::slice_from_raw_parts_mut(start, self.length() * self.layout().stride as usize)
    }

    /// The number of elements.
    pub fn length(&self) -> usize {
        // SAFETY: this reference keeps the header alive.
        self.0.map_or(0, |header| unsafe { (*header.as_ptr()).length } as usize)
    }

    /// Whether it is the empty object, which a zero-filled variable holds.
    pub fn is_unset(&self) -> bool {
        self.0.is_none()
    }

    /// The layout of one element. The empty object and native objects have no fields.
    pub fn layout(&self) -> &'static HeapLayout {
        &self.kind().unwrap_or(&NATIVE).layout
    }

    /// All the elements, `layout().stride` bytes each.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the body is initialised, and only compiled code writes to it, which is not running
        // while a host function is.
        unsafe { &*self.body() }
    }

    /// The cells of one field of one element.
    pub fn field_bytes(&self, element: usize, field: usize) -> &[u8] {
        let layout = self.layout();
        let field = layout.fields[field];
        let start = element * layout.stride as usize + field.offset as usize;
        &self.bytes()[start..][..field.place.len as usize * field.place.item.bytes() as usize]
    }

    /// The object or buffer in one field of one element.
    pub fn field_object(&self, element: usize, field: usize) -> Object {
        assert!(self.layout().fields[field].place.item.is_counted(), "the field holds an object");
        let address = bytemuck::pod_read_unaligned(&self.field_bytes(element, field)[..size_of::<u64>()]);
        // SAFETY: a counted field holds a live object or zero.
        unsafe { Self::share(address) }
    }

    /// A hash of its contents and of all that it refers to, wherever those lie.
    pub(super) fn deep_hash(&self) -> u64 {
        let (mut hasher, mut numbers, mut pending) =
            (DefaultHasher::new(), FxHashMap::default(), vec![self.clone()]);
        while let Some(object) = pending.pop() {
            let count = numbers.len();
            let number = *numbers.entry(object.address()).or_insert(count);
            (number, object.is_unset(), object.length()).hash(&mut hasher);
            if number < count {
                continue;
            } else if object.kind().is_none_or(|kind| kind.counted.is_empty()) {
                hasher.write(object.bytes());
                continue;
            }
            for element in 0..object.length() {
                for (k, field) in object.layout().fields.iter().enumerate() {
                    let bytes = object.field_bytes(element, k);
                    if field.place.item.is_counted() {
                        // SAFETY: a counted field holds live objects or zero.
                        let child = |cell| unsafe { Self::share(bytemuck::pod_read_unaligned(cell)) };
                        pending.extend(bytes.chunks(size_of::<u64>()).map(child));
                    } else {
                        hasher.write(bytes);
                    }
                }
            }
        }
        hasher.finish()
    }

    /// The UTF-16 units of a string.
    pub fn units(&self) -> &[u16] {
        bytemuck::cast_slice(self.bytes())
    }

    /// A string as UTF-8, with U+FFFD for half of a surrogate pair.
    pub fn to_text(&self) -> String {
        String::from_utf16_lossy(self.units())
    }

    /// The value in an object made by [`Self::native`], if it is a `T`.
    pub fn as_native<T: Any>(&self) -> Option<&T> {
        self.kind().filter(|kind| kind.is_native())?;
        // SAFETY: the body of a native object is a box, which lives as long as this reference.
        unsafe { &*self.body().cast::<Box<dyn Any>>() }.downcast_ref()
    }
}

/// Exchanging objects with compiled code.
impl Object {
    /// A new reference to the object at `address`.
    ///
    /// # Safety
    /// `address` is zero, or that of a live object.
    pub(crate) unsafe fn share(address: u64) -> Self {
        let header = NonNull::new(ptr::with_exposed_provenance_mut::<Header>(address as usize));
        if let Some(header) = header {
            // SAFETY: the caller says that the object is alive.
            unsafe { (*header.as_ptr()).count += 1 };
        }
        Self(header)
    }

    /// Takes over a reference from compiled code.
    ///
    /// # Safety
    /// `address` is zero, or that of an object to which the caller holds a reference that it will not release.
    pub(crate) unsafe fn take(address: u64) -> Self {
        Self(NonNull::new(ptr::with_exposed_provenance_mut(address as usize)))
    }

    pub(crate) fn address(&self) -> u64 {
        self.0.map_or(0, |header| header.as_ptr().expose_provenance() as u64)
    }

    /// Hands this reference over to compiled code.
    pub(crate) fn into_address(self) -> u64 {
        std::mem::ManuallyDrop::new(self).address()
    }
}

impl Clone for Object {
    fn clone(&self) -> Self {
        // SAFETY: this reference keeps the object alive.
        unsafe { Self::share(self.address()) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let Some(header) = self.0 else { return };
        // SAFETY: this reference kept the object alive until now; at zero it was the last.
        unsafe {
            (*header.as_ptr()).count -= 1;
            if (*header.as_ptr()).count == 0 {
                destroy(header.as_ptr());
            }
        }
    }
}

/// Frees an object, and all that only it kept alive. The dead wait in a list that is linked through
/// their counts, so a chain of any length takes no stack.
///
/// # Safety
/// The object's count has just fallen to zero.
pub(crate) unsafe extern "C" fn destroy(first: *mut Header) {
    let mut next = first;
    while !next.is_null() {
        let dead = next;
        // SAFETY: nothing refers to a dead object, and its counted fields hold live objects or zero.
        unsafe {
            next = ptr::with_exposed_provenance_mut((*dead).count as usize);
            let (kind, length) = (&*(*dead).kind.cast::<Kind>(), (*dead).length as usize);
            let body = dead.add(1).cast::<u8>();
            if kind.is_native() {
                CONFINED.with_borrow_mut(|live| live.as_mut().map(|live| live.remove(&(dead.addr() as u64))));
                body.cast::<Box<dyn Any>>().drop_in_place();
            }
            for &(offset, cells) in &kind.counted {
                for element in 0..length {
                    let field = body.add(element * kind.layout.stride as usize + offset);
                    for &child in std::slice::from_raw_parts(field.cast::<*mut Header>(), cells) {
                        if child.is_null() {
                            continue;
                        }
                        (*child).count -= 1;
                        if (*child).count == 0 {
                            (*child).count = next.expose_provenance() as u64;
                            next = child;
                        }
                    }
                }
            }
            alloc::dealloc(dead.cast(), kind.memory(length).expect("it was allocated"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::rc::Rc;

    #[test]
    fn a_long_chain_is_freed_without_recursion() {
        let witness = Rc::new(());
        let mut chain = Object::native(witness.clone(), 0);
        for _ in 0..1_000_000 {
            chain = Object::object_array(vec![chain]).unwrap();
        }
        assert_eq!(Rc::strong_count(&witness), 2);
        drop(chain);
        assert_eq!(Rc::strong_count(&witness), 1);
    }

    #[test]
    fn a_shared_child_outlives_its_parent() {
        let parent = Object::object_array(vec![Object::text("é😀").unwrap(), Object::default()]).unwrap();
        let child = parent.field_object(0, 0);
        assert!(parent.field_object(1, 0).is_unset());
        drop(parent);
        assert_eq!((child.length(), child.to_text()), (3, "é😀".into()));
    }
}
