//! Lazy tensors. Every operator is written with these few kinds of node, and nothing runs until a value is wanted.
//!
//! Building never fails. A mistake, such as shapes that do not broadcast, gives a tensor with a *fault*, which its users
//! inherit, and which is reported at the end of the operator.

mod arithmetic;
mod known;
mod products;
mod reductions;
mod sorting;
mod views;

pub use arithmetic::{Function, common_shape};
pub use known::Number;
pub use products::Role;
pub use reductions::Combine;
pub use views::Coordinate;

use crate::Element;
use crate::element::OnnxElement;
use crate::size::{self, Size};
use dreamc_runtime::device::Buffer;
use smallvec::SmallVec;
use std::cell::{OnceCell, Ref, RefCell};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Of a tensor that a model names. Those within an operator may have three times as many.
pub const MOST_AXES: usize = 12;
pub const MOST_CELLS: i64 = i32::MAX as i64;

pub type Operands = SmallVec<[Tensor; 3]>;

#[derive(Clone, Hash, PartialEq)]
pub enum Op {
    /// The value at this position among those of a run.
    Input(usize),
    /// By its position in the model.
    Weight(usize),
    /// The node's `known` values.
    Known,
    /// Numbers that the host has worked out from shapes, as a device holds them.
    Table(Rc<[u8]>),
    /// Counts along its one axis.
    Iota,
    /// Its operands have its shape.
    Map(Function),
    Reshape,
    /// Its operand has as many axes, and each is either the same or 1.
    Broadcast,
    /// A coordinate for each axis of the first operand. The lookups follow, and then the fill if any is guarded.
    View(Vec<Coordinate>),
    /// Along this axis. A shader chooses among its few operands.
    Concat(usize),
    /// The same for any number, each of which is copied into place.
    Join(usize),
    /// Over the last axis, or over as much of it as a second operand says.
    Reduce {
        combine: Combine,
        is_serial: bool,
    },
    /// The running totals along the last axis.
    Scan(Combine),
    /// One role for each axis. A factor has the batch axes, then its own, and last the terms.
    Product(Vec<Role>),
    /// Starts as zeros. Each cell of the second operand is combined with the cell that the first names, if there is one.
    Scatter(Combine),
    /// Its operand, in a buffer.
    Store,
    /// Its operand. On a tape it is an error for a gradient to reach it.
    Opaque,
    /// Fails the run with this text if a cell of its operand is true.
    Forbid(Rc<str>),
}

pub struct Node {
    pub element: Element,
    pub shape: Vec<Size>,
    pub op: Op,
    /// A node that has been stored lets go of them.
    operands: RefCell<Operands>,
    stored: OnceCell<Buffer>,
    /// For a small tensor that follows from constants and shapes.
    pub known: Option<Rc<[Number]>>,
    /// A hash of all that it is made from, if that is the same in every run. It is 0 for [`Op::Known`].
    constant: Option<u128>,
    /// Rises with each new node.
    pub order: u64,
    pub fault: Option<Rc<str>>,
}

#[derive(Clone)]
pub struct Tensor(Rc<Node>);

static NEXT_ORDER: AtomicU64 = AtomicU64::new(0);

/// Below the order of every later node.
pub fn present_order() -> u64 {
    NEXT_ORDER.load(Ordering::Relaxed)
}

impl std::ops::Deref for Tensor {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// A chain may be too long for recursion.
impl Drop for Node {
    fn drop(&mut self) {
        let mut pending = std::mem::take(self.operands.get_mut());
        while let Some(tensor) = pending.pop() {
            pending.extend(Rc::into_inner(tensor.0).into_iter().flat_map(|node| node.operands.take()));
        }
    }
}

fn wide_hash(hash: impl Fn(&mut DefaultHasher)) -> u128 {
    let mut hasher = DefaultHasher::new();
    hash(&mut hasher);
    let low = hasher.finish();
    hasher.write_u8(1);
    u128::from(hasher.finish()) << 64 | u128::from(low)
}

impl Op {
    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Input(_) | Self::Weight(_) | Self::Known | Self::Table(_))
    }

    pub fn is_view(&self) -> bool {
        matches!(self, Self::Reshape | Self::Broadcast | Self::View(_))
    }

    fn is_fixed(&self) -> bool {
        match self {
            Self::Input(_) | Self::Table(_) | Self::Forbid(_) => false,
            Self::View(coordinates) => coordinates.iter().all(Coordinate::is_fixed),
            _ => true,
        }
    }
}

impl Tensor {
    pub fn new(element: Element, shape: Vec<Size>, op: Op, operands: &[&Tensor]) -> Self {
        if let Some(fault) = operands.iter().find_map(|operand| operand.fault.clone()) {
            return Self::faulty(element, shape, fault);
        }
        if shape.len() > 3 * MOST_AXES
            || !shape.iter().all(|&size| size::holds([size], |[len]| (0..=MOST_CELLS).contains(&len)))
        {
            let fault = format!("a tensor cannot have the shape {}", size::shown(&shape));
            return Self::faulty(element, shape, fault);
        }
        if shape.contains(&Size::ZERO) {
            return Self::of_numbers(element, shape, Rc::new([]));
        }
        let known = known::evaluate(element, &shape, &op, operands);
        // Arithmetic on floats is the device's, and the host's result serves only to make a shape.
        let is_arithmetic = match op {
            Op::Map(Function::Cast) => operands[0].element.is_float(),
            _ => matches!(op, Op::Map(_) | Op::Reduce { .. }),
        };
        if let Some(known) = &known
            && (!element.is_float() || !is_arithmetic && operands.iter().all(|it| it.op == Op::Known))
        {
            return Self::of_numbers(element, shape, known.clone());
        }
        let is_constant = op.is_fixed()
            && operands.iter().all(|it| it.is_constant())
            && shape.iter().all(|it| it.is_fixed());
        let constant = is_constant.then(|| {
            wide_hash(|hasher| {
                (element, &shape, &op).hash(hasher);
                operands.iter().for_each(|operand| operand.hash_contents(hasher));
            })
        });
        Self::build(element, shape, op, operands.iter().copied().cloned().collect(), known, constant, None)
    }

    fn build(
        element: Element,
        shape: Vec<Size>,
        op: Op,
        operands: Operands,
        known: Option<Rc<[Number]>>,
        constant: Option<u128>,
        fault: Option<Rc<str>>,
    ) -> Self {
        let (order, stored) = (NEXT_ORDER.fetch_add(1, Ordering::Relaxed), OnceCell::new());
        Self(Rc::new(Node {
            element,
            shape,
            op,
            operands: operands.into(),
            stored,
            known,
            constant,
            order,
            fault,
        }))
    }

    /// The shape has harmless sizes, so that the rest of the operator can go on.
    pub fn faulty(element: Element, shape: Vec<Size>, fault: impl Into<Rc<str>>) -> Self {
        let shape = vec![Size::ONE; shape.len()];
        Self::build(element, shape, Op::Iota, Operands::new(), None, None, Some(fault.into()))
    }

    /// `fault`, unless this has one already, which is then its cause.
    fn blame(operands: &[&Tensor], shape: Vec<Size>, fault: String) -> Self {
        let earlier = operands.iter().find_map(|operand| operand.fault.clone());
        Self::faulty(operands[0].element, shape, earlier.unwrap_or(fault.into()))
    }

    pub fn of_numbers(element: Element, shape: Vec<Size>, numbers: Rc<[Number]>) -> Self {
        let is_constant = numbers.iter().all(|it| it.is_fixed()) && shape.iter().all(|it| it.is_fixed());
        Self::build(element, shape, Op::Known, Operands::new(), Some(numbers), is_constant.then_some(0), None)
    }

    /// One axis of `int64`s.
    pub fn of_sizes(sizes: &[Size]) -> Self {
        let numbers = sizes.iter().map(|&size| Number::Int(size)).collect();
        Self::of_numbers(Element::I64, vec![Size::of(sizes.len() as i64)], numbers)
    }

    pub fn scalar(element: Element, number: impl Into<Number>) -> Self {
        Self::of_numbers(element, Vec::new(), Rc::new([number.into().cast(element)]))
    }

    pub fn filled(element: Element, shape: &[Size], number: impl Into<Number>) -> Self {
        Self::scalar(element, number).broadcast(shape)
    }

    pub fn iota(len: Size) -> Self {
        Self::new(Element::I32, vec![len], Op::Iota, &[])
    }

    /// Each cell's coordinate along `axis`, for broadcasting against a tensor of `shape`.
    pub fn coordinates(shape: &[Size], axis: usize) -> Self {
        Self::iota(shape[axis]).along(axis, shape.len())
    }

    pub fn table(element: Element, shape: Vec<Size>, numbers: impl Iterator<Item = f64>) -> Self {
        let bytes = known::encode(element, numbers.map(|number| Number::from(number).cast(element)));
        Self::new(element, shape, Op::Table(bytes.into()), &[])
    }

    /// Ends a run of fused operations, so that the steps of a loop share their shaders.
    pub fn store(&self) -> Self {
        match self.op {
            Op::Input(_) | Op::Store => self.clone(),
            _ => Self::new(self.element, self.shape.clone(), Op::Store, &[self]),
        }
    }

    pub fn opaque(&self) -> Self {
        Self::new(self.element, self.shape.clone(), Op::Opaque, &[self])
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> Size {
        size::product(&self.shape)
    }

    /// Its type and its shape, for a message.
    pub fn described(&self) -> String {
        format!("{} {}", self.element.dtype(), size::shown(&self.shape))
    }

    pub fn operands(&self) -> Ref<'_, Operands> {
        self.0.operands.borrow()
    }

    pub fn operand(&self, position: usize) -> Self {
        self.operands()[position].clone()
    }

    pub fn stored(&self) -> Option<&Buffer> {
        self.0.stored.get()
    }

    pub fn set_stored(&self, buffer: Buffer) {
        self.0.stored.get_or_init(|| buffer);
        self.0.operands.take();
    }

    /// Whether nothing has to be computed for it.
    pub fn is_given(&self) -> bool {
        self.op.is_leaf() || self.stored().is_some()
    }

    /// Whether its buffer holds four numbers in each word, as a model's weights of 8 bits do.
    pub fn is_packed(&self) -> bool {
        matches!((&self.op, self.element), (Op::Weight(_), Element::I8 | Element::U8))
    }

    pub fn holders(&self) -> usize {
        Rc::strong_count(&self.0)
    }

    pub fn is_constant(&self) -> bool {
        self.constant.is_some()
    }

    /// The same for equal constants, in every run.
    pub fn constant_key(&self) -> Option<u128> {
        self.constant
            .map(|key| if self.op == Op::Known { wide_hash(|it| self.hash_contents(it)) } else { key })
    }

    fn hash_contents(&self, hasher: &mut DefaultHasher) {
        match self.op {
            Op::Known => (self.element, &self.shape, &self.known).hash(hasher),
            _ => self.constant.hash(hasher),
        }
    }

    /// What a buffer would hold for a leaf that the host has.
    pub fn bytes(&self) -> Option<Rc<[u8]>> {
        match &self.op {
            Op::Known => {
                Some(known::encode(self.element, self.known.iter().flat_map(|it| it.iter().copied())).into())
            }
            Op::Table(bytes) => Some(bytes.clone()),
            _ => None,
        }
    }
}
