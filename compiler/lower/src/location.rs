//! Where values live, and how they are read and written there.
//!
//! Finding a location evaluates its operands but touches no memory, so that `a[i].x` reads one leaf
//! of one element.

use crate::call::Operand;
use crate::closure::Closure;
use crate::components::Components;
use crate::function::Lowering;
use crate::lanes::Lanes;
use dreamc_ir::{self as ir, HeapLayoutId, Op, Scalar, Value};
use dreamc_sema::tree::{Expr, ExprKind, FunctionId, GlobalId};
use dreamc_sema::types::{Head, Type};
use std::rc::Rc;

#[derive(Clone)]
pub(crate) enum Base {
    /// Places, or for what cannot be written, plain values too.
    Leaves(Rc<[Value]>),
    /// The value of an expression. Writing to it changes nothing else.
    Temporary(Rc<[Value]>),
    Global(GlobalId),
    /// A `const` that could not be worked out. It is a global on the host; a shader evaluates its first value again.
    Constant(GlobalId),
    Field {
        object: Value,
        layout: HeapLayoutId,
    },
    Element {
        object: Value,
        index: Value,
        layout: HeapLayoutId,
    },
    Buffer {
        buffer: Value,
        element: Value,
    },
    Accessor(Rc<Accessor>),
    /// A function that is known while compiling. Loading it makes a value for the host.
    Function(Rc<Closure>),
    Components(Rc<Components>),
}

pub(crate) struct Accessor {
    pub getter: Option<FunctionId>,
    pub setter: Option<FunctionId>,
    pub operands: Vec<Operand>,
    pub ty: Type,
}

/// A value of type `ty` within a base.
#[derive(Clone)]
pub(crate) struct Location {
    pub base: Base,
    /// The first of its leaves among those of the base.
    pub first: usize,
    /// Which one it is, if the leaves lie within fixed arrays: a cell index.
    pub row: Option<Value>,
    /// Set if it lies inside a cooperative vector, which the other fields then find.
    pub lanes: Option<Lanes>,
    pub ty: Type,
}

impl Location {
    /// The value of type `ty` that starts at one of its leaves.
    pub fn part(&self, leaf: usize, ty: Type) -> Self {
        Self { first: self.first + leaf, ty, ..self.clone() }
    }

    pub fn is_in_buffer(&self) -> bool {
        match &self.base {
            Base::Components(components) => components.whole.is_in_buffer(),
            base => matches!(base, Base::Buffer { .. }),
        }
    }
}

impl Lowering<'_, '_> {
    pub fn location(&mut self, base: Base, ty: Type) -> Location {
        Location { base, first: 0, row: None, lanes: None, ty }
    }

    pub fn locate(&mut self, expr: &Expr) -> Location {
        let outer = std::mem::replace(&mut self.b.span, expr.span);
        let location = match &expr.kind {
            ExprKind::Local(local) => Location { ty: expr.ty, ..self.variables[local].clone() },
            ExprKind::Global(id) if let Some(evaluated) = self.whole.constants.get(id).cloned() => {
                let values = self.known_value(expr.ty, evaluated);
                self.location(Base::Temporary(values.into()), expr.ty)
            }
            ExprKind::Global(id) => {
                let is_portable = self.program.globals[*id].is_const
                    && self.leaves(expr.ty).iter().all(|leaf| !leaf.item().is_counted());
                self.location(if is_portable { Base::Constant(*id) } else { Base::Global(*id) }, expr.ty)
            }
            ExprKind::Field(base, index) => {
                let whole = if self.types.is_inline(base.ty) {
                    self.locate(base)
                } else {
                    let (object, layout) = (self.expr(base)[0], self.whole.class_layout(base.ty));
                    self.location(Base::Field { object, layout }, base.ty)
                };
                if self.is_cooperative_vector(base.ty) {
                    self.b.span = outer;
                    return Location { lanes: Some(Lanes { of: base.ty, one: None }), ty: expr.ty, ..whole };
                }
                let before: usize =
                    self.types.parts(base.ty)[..*index].iter().map(|&part| self.leaves(part).len()).sum();
                Location { first: whole.first + before, ty: expr.ty, ..whole }
            }
            ExprKind::Swizzle(vector, components) => {
                let location = self.locate_swizzle(vector, components, expr.ty);
                if expr.is_stored() {
                    location
                } else {
                    let values = self.load(&location);
                    self.location(Base::Temporary(values.into()), expr.ty)
                }
            }
            ExprKind::Index(whole, index) if let Some(len) = self.types.indexed_length(whole.ty) => {
                self.locate_component(whole, index, len, expr.ty)
            }
            ExprKind::Index(base, index) if self.types.head(base.ty) != Head::String => {
                self.locate_element(base, index, expr.ty)
            }
            ExprKind::Accessor { getter, setter, arguments } => {
                let operands = self.accessor_operands(setter.or(*getter), arguments);
                self.location(
                    Base::Accessor(Rc::new(Accessor {
                        getter: *getter,
                        setter: *setter,
                        operands,
                        ty: expr.ty,
                    })),
                    expr.ty,
                )
            }
            ExprKind::Reference(target) => self.locate(target),
            _ => {
                let values = self.expr(expr);
                self.location(Base::Temporary(values.into()), expr.ty)
            }
        };
        self.b.span = outer;
        location
    }

    fn locate_element(&mut self, sequence: &Expr, index: &Expr, ty: Type) -> Location {
        if let Some(len) = self.types.fixed_length(sequence.ty) {
            let whole = self.locate(sequence);
            let index = self.expr(index)[0];
            let outer = if whole.lanes.is_some() { self.b.i32(0) } else { self.row(&whole) };
            let known = self
                .b
                .constant(outer)
                .zip(self.b.constant(index))
                .and_then(|(outer, index)| Op::Index { len }.evaluate(&[outer, index]));
            let row = match known {
                Some(row) => self.b.intern(row),
                None => self.b.index(outer, index, len),
            };
            return match whole.lanes {
                Some(lanes) => Location { lanes: Some(Lanes { one: Some(row), ..lanes }), ty, ..whole },
                None => Location { row: Some(row), ty, ..whole },
            };
        }
        let (whole, index) = (self.expr(sequence)[0], self.expr(index)[0]);
        let base = match self.types.head(sequence.ty) {
            Head::Array => {
                Base::Element { object: whole, index, layout: self.whole.heap_layout(self.leaves(ty)) }
            }
            _ => Base::Buffer { buffer: whole, element: index },
        };
        self.location(base, ty)
    }

    /// The getter and setter share their operands, so a receiver is found once and read when needed.
    fn accessor_operands(&mut self, function: Option<FunctionId>, arguments: &[Expr]) -> Vec<Operand> {
        let has_receiver = function.is_some_and(|function| self.has_receiver(function));
        let operand = |(position, argument): (usize, &Expr)| {
            if position == 0 && has_receiver && self.types.is_inline(argument.ty) {
                return Operand::Location(self.locate(argument));
            }
            let values = self.expr(argument);
            Operand::Values(self.keep(values))
        };
        arguments.iter().enumerate().map(operand).collect()
    }

    pub fn row(&mut self, location: &Location) -> Value {
        location.row.unwrap_or_else(|| self.b.i32(0))
    }

    pub fn heap_place(
        &mut self,
        object: Value,
        index: Option<Value>,
        layout: HeapLayoutId,
        field: usize,
    ) -> Value {
        let (place, field) = (self.whole.module.heap_layout(layout).fields[field].place, field as u32);
        match index {
            Some(index) => self.b.value(Op::Element { layout, field }, &[object, index], place),
            None => self.b.value(Op::Field { layout, field }, &[object], place),
        }
    }

    /// What holds a leaf of a base, for those bases that are in memory or at hand.
    fn holder(&mut self, base: &Base, leaf: usize) -> Option<Value> {
        Some(match *base {
            Base::Leaves(ref leaves) | Base::Temporary(ref leaves) => leaves[leaf],
            Base::Global(id) => {
                let global = self.whole.global(id, leaf);
                self.b.value(Op::Global(global), &[], self.whole.module.globals[global].place)
            }
            Base::Field { object, layout } => self.heap_place(object, None, layout, leaf),
            Base::Element { object, index, layout } => self.heap_place(object, Some(index), layout, leaf),
            Base::Constant(_)
            | Base::Buffer { .. }
            | Base::Accessor(_)
            | Base::Function(_)
            | Base::Components(_) => return None,
        })
    }

    /// The `len` cells of `place` that belong to the location.
    fn cells(&mut self, location: &Location, place: Value, len: u32) -> Value {
        let Some(row) = location.row else { return place };
        let slice = self.b.slice(place, row, len);
        self.aliases.note_slice(slice, place);
        slice
    }

    /// A place for each leaf, if the location can be written in place.
    pub fn places(&mut self, location: &Location) -> Option<Vec<Value>> {
        if matches!(location.base, Base::Temporary(_)) || location.lanes.is_some() {
            return None;
        }
        let leaves = self.leaves(location.ty).iter().zip(location.first..);
        let places = leaves.map(|(leaf, number)| {
            let place = self.holder(&location.base, number)?;
            Some(self.cells(location, place, leaf.as_place().map_or(1, |place| place.len)))
        });
        places.collect()
    }

    /// The cell index, within a buffer's leaf, of one cell of an array that is read or written whole.
    pub fn buffer_cell(b: &mut ir::Builder, row: Value, cell: Value, len: u32) -> Value {
        if b.integer(row) == Some(0) { cell } else { b.index(row, cell, len) }
    }

    pub fn load(&mut self, location: &Location) -> Vec<Value> {
        if let Some(lanes) = location.lanes {
            return vec![self.load_in_vector(location, lanes)];
        }
        match location.base {
            Base::Constant(id) => return self.load_constant(id, location),
            Base::Function(ref closure) => return self.function_value(closure),
            Base::Components(ref components) => return self.load_components(location, components),
            Base::Accessor(ref accessor) => {
                let whole = accessor
                    .getter
                    .map_or(Vec::new(), |getter| self.call_with(getter, accessor.operands.clone()));
                return self.load(&Location { base: Base::Temporary(whole.into()), ..location.clone() });
            }
            _ => {}
        }
        let row = self.row(location);
        let leaves = self.leaves(location.ty).iter().zip(location.first..);
        let values = leaves.map(|(&leaf, number)| {
            match (self.holder(&location.base, number), leaf.as_place(), &location.base) {
                (Some(value), _, _) if !self.is_place(value) => value,
                (Some(place), Some(cells), _) => self.cells(location, place, cells.len),
                (Some(place), None, _) => self.b.load(place, row),
                (None, cells, &Base::Buffer { buffer, element }) => {
                    let op = Op::BufferLoad { leaf: number as u32, in_range: false };
                    let Some(cells) = cells else { return self.b.value(op, &[buffer, element, row], leaf) };
                    let copy = self.temporary(leaf);
                    self.b.for_each_cell(cells.len, |b, cell| {
                        let from = Self::buffer_cell(b, row, cell, cells.len);
                        let value = b.value(op, &[buffer, element, from], cells.item);
                        b.store(copy, cell, value);
                    });
                    copy
                }
                (None, ..) => unreachable!("the other bases are loaded above"),
            }
        });
        values.collect()
    }

    fn load_constant(&mut self, id: GlobalId, location: &Location) -> Vec<Value> {
        let on_host = self.b.value(Op::OnHost, &[], Scalar::Bool);
        let stored = |this: &mut Self| this.load(&Location { base: Base::Global(id), ..location.clone() });
        let evaluated = |this: &mut Self| {
            let whole = this.detached(this.program.globals[id].ty, |this| {
                this.call_with(this.program.globals[id].initializer, Vec::new())
            });
            this.load(&Location { base: Base::Temporary(whole.into()), ..location.clone() })
        };
        self.choose(on_host, location.ty, stored, evaluated)
    }

    /// Stores each value, or copies each place, to the place beside it.
    pub fn store_all(&mut self, places: &[Value], values: &[Value]) {
        for (&place, &value) in places.iter().zip(values) {
            if self.is_place(value) { self.b.copy(place, value) } else { self.b.set(place, value) }
        }
    }

    /// Logs a write, so that operands which are still held can be copied first.
    pub fn note_write(&mut self, location: &Location) {
        match &location.base {
            Base::Leaves(leaves) => {
                let count = self.leaves(location.ty).len();
                leaves[location.first..][..count].iter().for_each(|&place| self.aliases.note_write(place));
            }
            Base::Accessor(accessor) => {
                self.aliases.note_outside_write();
                if let Some(Operand::Location(receiver)) = accessor.operands.first() {
                    self.note_write(receiver);
                }
            }
            Base::Function(closure) => {
                for (id, variable) in closure.each_variable() {
                    if self.program.locals[id].is_written {
                        self.note_write(variable);
                    }
                }
            }
            Base::Components(components) => self.note_write(&components.whole),
            Base::Temporary(_) | Base::Buffer { .. } => {}
            _ => self.aliases.note_outside_write(),
        }
    }

    /// The caller has made sure that `values` do not borrow from the location.
    pub fn store(&mut self, location: &Location, values: &[Value]) {
        if let Some(lanes) = location.lanes {
            return self.store_in_vector(location, lanes, values[0]);
        }
        self.note_write(location);
        let row = self.row(location);
        match location.base {
            Base::Temporary(_) | Base::Constant(_) => {}
            Base::Accessor(ref accessor) => self.store_through(accessor, location, values),
            Base::Components(ref components) => self.store_components(location, components, values),
            Base::Buffer { buffer, element } => {
                for (&value, leaf) in values.iter().zip(location.first as u32..) {
                    let Some(cells) = self.b.ty(value).as_place() else {
                        self.b.emit(
                            Op::BufferStore { leaf, in_range: false },
                            &[buffer, element, row, value],
                            &[],
                        );
                        continue;
                    };
                    self.b.for_each_cell(cells.len, |b, cell| {
                        let (to, value) = (Self::buffer_cell(b, row, cell, cells.len), b.load(value, cell));
                        b.emit(Op::BufferStore { leaf, in_range: false }, &[buffer, element, to, value], &[]);
                    });
                }
            }
            _ => {
                for (&value, number) in values.iter().zip(location.first..) {
                    let Some(place) = self.holder(&location.base, number) else { continue };
                    match self.b.ty(value).as_place() {
                        Some(cells) => {
                            let cells = self.cells(location, place, cells.len);
                            self.b.copy(cells, value);
                        }
                        None => self.b.store(place, row, value),
                    }
                }
            }
        }
    }

    /// To change a part of a property's value, it is read, changed and set again.
    fn store_through(&mut self, accessor: &Accessor, location: &Location, values: &[Value]) {
        let whole = match accessor.getter.filter(|_| location.ty != accessor.ty) {
            None => values.to_vec(),
            Some(getter) => {
                let old = self.call_with(getter, accessor.operands.clone());
                let base = Base::Leaves(self.spill(old).into());
                self.store(&Location { base: base.clone(), ..location.clone() }, values);
                let whole = self.location(base, accessor.ty);
                self.load(&whole)
            }
        };
        if let Some(setter) = accessor.setter {
            let whole = self.keep(whole);
            self.call_with(
                setter,
                accessor.operands.iter().cloned().chain([Operand::Values(whole)]).collect(),
            );
        }
    }

    /// A heap object of one element.
    pub fn new_object(&mut self, layout: HeapLayoutId, values: &[Value]) -> Value {
        let one = self.b.i32(1);
        let object = self.b.value(Op::New(layout), &[one], ir::Type::OBJECT);
        self.fill_element(object, None, layout, values);
        object
    }

    /// Sets an element of a new object, which is all zero so far.
    pub fn fill_element(
        &mut self,
        object: Value,
        index: Option<Value>,
        layout: HeapLayoutId,
        values: &[Value],
    ) {
        for (field, &value) in values.iter().enumerate() {
            if self.b.constant(value).is_none_or(|constant| constant.bits != 0) {
                let place = self.heap_place(object, index, layout, field);
                self.store_all(&[place], &[value]);
            }
        }
    }
}
