//! The interpreter's values. Every float is a `double`.

use dreamc_ir::{Constant, Item, Place, Scalar, Type};
use std::cell::RefCell;
use std::rc::Rc;

#[derive(Clone, Default)]
pub(crate) enum Datum {
    #[default]
    Unset,
    Scalar(Constant),
    Vector(Rc<[Datum]>),
    Place(View),
    /// A buffer or a heap object.
    Table(Rc<Table>),
}

impl Datum {
    pub fn float(value: f64) -> Self {
        Self::Scalar(Constant::float(Scalar::F64, value))
    }

    pub fn integer(scalar: Scalar, value: i128) -> Self {
        Self::Scalar(Constant::integer(scalar, value))
    }

    pub fn of(constant: Constant) -> Self {
        if let Item::Vector(vector) = constant.item {
            let lane = Self::of(Constant { item: vector.scalar.into(), ..constant });
            return Self::Vector(vec![lane; vector.len as usize].into());
        }
        match constant.as_float() {
            Some(value) => Self::float(value),
            None if constant.item.is_counted() => Self::Table(Rc::default()),
            None => Self::Scalar(constant),
        }
    }

    pub fn number(scalar: Scalar, value: f64) -> Self {
        match scalar {
            Scalar::Bool => Self::Scalar(Constant::bool(value != 0.0)),
            _ if scalar.is_float() => Self::float(value),
            _ => Self::integer(scalar, value as i128),
        }
    }

    /// A scalar, a vector or a place of either, from all of its scalars.
    pub fn gathered(ty: Type, mut scalars: Vec<Self>) -> Self {
        if let Item::Vector(vector) = ty.item() {
            scalars = scalars.chunks(vector.len as usize).map(|lanes| Self::Vector(lanes.into())).collect();
        }
        match ty {
            Type::Place(_) => Self::Place(View::new(scalars)),
            Type::Item(_) => scalars.pop().unwrap_or_default(),
        }
    }

    pub fn lanes(&self) -> &[Self] {
        match self {
            Self::Vector(lanes) => lanes,
            _ => &[],
        }
    }

    pub fn zero(item: Item) -> Self {
        Self::of(Constant::zero(item))
    }

    pub fn constant(&self) -> Constant {
        match self {
            Self::Scalar(constant) => *constant,
            _ => Constant::bool(false),
        }
    }

    /// Whether they are the same bits, or the same object.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(first), Self::Scalar(second)) => first == second,
            (Self::Vector(first), Self::Vector(second)) => {
                first.iter().zip(&**second).all(|(x, y)| x.is_same(y))
            }
            (Self::Table(first), Self::Table(second)) => {
                Rc::ptr_eq(first, second) || first.columns.is_empty() && second.columns.is_empty()
            }
            _ => false,
        }
    }

    pub fn as_index(&self) -> i64 {
        self.constant().bits as i32 as i64
    }

    /// The numbers in a scalar, a vector, a place or a buffer, the last with one column after another.
    pub fn numbers(&self) -> Vec<f64> {
        match self {
            Self::Unset => Vec::new(),
            Self::Scalar(constant) => {
                let whole = constant.as_integer().unwrap_or(constant.bits.into());
                vec![constant.as_float().unwrap_or(whole as f64)]
            }
            Self::Vector(lanes) => lanes.iter().flat_map(Self::numbers).collect(),
            Self::Place(view) => view.cells.borrow().iter().flat_map(Self::numbers).collect(),
            Self::Table(table) => {
                table.columns.iter().flat_map(|(view, _)| Self::Place(view.clone()).numbers()).collect()
            }
        }
    }
}

/// The scalar of a scalar, a vector or a place of either, and how many of it there are.
pub(crate) fn scalars_of(ty: Type) -> Option<(Scalar, u32)> {
    let flat = ty.scalarized();
    Some((Type::Item(flat.item()).as_scalar()?, flat.as_place().map_or(1, |place| place.len)))
}

/// Some cells from `start` on. With no start it reads as zero and drops writes.
#[derive(Clone)]
pub(crate) struct View {
    cells: Rc<RefCell<Vec<Datum>>>,
    start: Option<usize>,
    pub is_detached: bool,
}

impl View {
    pub fn new(cells: Vec<Datum>) -> Self {
        Self { cells: Rc::new(RefCell::new(cells)), start: Some(0), is_detached: false }
    }

    pub fn zeros(item: Item, len: usize) -> Self {
        Self::new(vec![Datum::zero(item); len])
    }

    /// All of the cells, wherever the view starts.
    pub fn to_vec(&self) -> Vec<Datum> {
        self.cells.borrow().clone()
    }

    fn position(&self, offset: i64) -> Option<usize> {
        Some(self.start? + usize::try_from(offset).ok()?)
    }

    pub fn from(&self, offset: i64) -> Self {
        Self { start: self.position(offset), ..self.clone() }
    }

    pub fn load(&self, cell: i64) -> Option<Datum> {
        self.cells.borrow().get(self.position(cell)?).cloned()
    }

    pub fn store(&self, cell: i64, value: Datum) {
        if let Some(slot) = self.position(cell).and_then(|at| self.cells.borrow().get(at).map(|_| at)) {
            self.cells.borrow_mut()[slot] = value;
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Table {
    pub len: usize,
    /// For each leaf or field: its cells in all elements, and how many one element has.
    pub columns: Vec<(View, u32)>,
}

impl Table {
    pub fn zeros(places: impl Iterator<Item = Place>, len: usize) -> Self {
        let column = |place: Place| (View::zeros(place.item, len * place.len as usize), place.len);
        Self { len, columns: places.map(column).collect() }
    }

    /// One leaf of one element.
    pub fn leaf(&self, leaf: u32, element: i64) -> Option<View> {
        let (column, cells) =
            self.columns.get(leaf as usize).filter(|_| (0..self.len as i64).contains(&element))?;
        Some(column.from(element * i64::from(*cells)))
    }

    pub fn detached(&self) -> Self {
        let mut table = self.clone();
        table.columns.iter_mut().for_each(|(column, _)| column.is_detached = true);
        table
    }
}
