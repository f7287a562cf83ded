//! The function that an operation runs. It has one parameter for each slot, and no result, so that a derivative of it is
//! another such function, with a shadow for some of the slots.

use crate::derivatives::Derivation;
use crate::operation::Source;
use crate::ports::{At, Destination, Slot};
use dreamc_autodiff::gradient_shape;
use dreamc_diagnostics::Origin;
use dreamc_ir::{
    Binary, Builder, Differentiability, Differentiation, Function, FunctionId, Item, Mode, Module, Op, Place,
    Role, Shape, Type, Value,
};

fn builder(module: &Module, like: FunctionId) -> Builder {
    let like = &module.functions[like];
    // Library code would take the spans of its caller, and so would the user's code that is inlined into it.
    let mut function = Function::new(&like.name, like.span, Origin::User);
    function.differentiability = Differentiability::Inferred;
    Builder::new(function)
}

/// Calls the program's own function.
pub(crate) fn adapter(module: &mut Module, source: &Source) -> FunctionId {
    let mut b = builder(module, source.function);
    let callee = &module.functions[source.function];
    let (params, results): (Vec<Type>, Vec<Type>) =
        (callee.param_types().collect(), callee.result_types().collect());
    let mut staged: Vec<Value> =
        params[..source.input_leaves].iter().map(|&leaf| cells_for(&mut b, leaf)).collect();

    let mut outputs = Vec::new();
    for (slot, to) in &source.slots {
        let numbers = |ports: &[crate::Port], number: usize| Place {
            item: ports[number].scalar.into(),
            len: ports[number].count(),
        };
        let element = match slot {
            &Slot::Data(At::Input(number)) => {
                let given = b.param(numbers(&source.inputs, number));
                copy_numbers(&mut b, given, &staged, to, |b, [numbers, leaf], [number, cell]| {
                    copy(b, (leaf, cell), (numbers, number))
                });
                continue;
            }
            &Slot::Data(At::Output(number)) => {
                outputs.push((b.param(numbers(&source.outputs, number)), to));
                continue;
            }
            Slot::Buffer(element, _) => element.clone(),
            &Slot::Layer { scalar, .. } => Shape::Scalar(scalar),
            Slot::Unused => unreachable!("only a derivative leaves an output unused"),
        };
        let (buffer, row) = (b.param(Item::Buffer(module.intern_shape(element))), b.i32(to.row as i32));
        b.store(staged[to.first_leaf], row, buffer);
    }

    let mut args: Vec<Value> =
        params.iter().zip(&staged).map(|(&leaf, &cells)| gathered(&mut b, leaf, cells)).collect();
    let filled: Vec<Value> = params[source.input_leaves..]
        .iter()
        .filter_map(|leaf| leaf.as_place())
        .map(|it| b.local(it.item, it.len))
        .collect();
    args.extend(&filled);
    let returned = b.emit(Op::Call(source.function), &args, &results);
    let (mut filled, mut returned) = (filled.into_iter(), returned.into_iter());
    for (wanted, to) in outputs {
        for leaf in
            to.offsets.iter().filter_map(|_| if to.is_in_array { filled.next() } else { returned.next() })
        {
            staged.push(scattered(&mut b, leaf));
        }
        copy_numbers(&mut b, wanted, &staged, to, |b, [numbers, leaf], [number, cell]| {
            copy(b, (numbers, number), (leaf, cell))
        });
    }
    module.functions.alloc(b.finish(Vec::new()))
}

/// A local with a cell for each number or buffer in a leaf.
fn cells_for(b: &mut Builder, leaf: Type) -> Value {
    let flat = leaf.scalarized();
    b.local(flat.item(), flat.as_place().map_or(1, |place| place.len))
}

fn copy(b: &mut Builder, (to, at): (Value, Value), (from, cell): (Value, Value)) {
    let value = b.load(from, cell);
    b.store(to, at, value);
}

/// Visits each of a port's `numbers` together with its cell among the `staged` leaves.
fn copy_numbers(
    b: &mut Builder,
    numbers: Value,
    staged: &[Value],
    to: &Destination,
    visit: impl Fn(&mut Builder, [Value; 2], [Value; 2]),
) {
    let leaves = to.offsets.len() as u32;
    let cells = b.place_type(numbers).len / leaves;
    b.for_each_cell(cells, |b, cell| {
        let (first, own) = (
            b.binary_with(Binary::Multiply, cell, leaves.into()),
            b.binary_with(Binary::Add, cell, (to.row * cells).into()),
        );
        for (&leaf, &offset) in staged[to.first_leaf..].iter().zip(&to.offsets) {
            let number = b.binary_with(Binary::Add, first, offset.into());
            visit(b, [numbers, leaf], [number, own]);
        }
    });
}

/// A leaf, from its cells.
fn gathered(b: &mut Builder, leaf: Type, cells: Value) -> Value {
    match (leaf.item(), leaf.as_place()) {
        (Item::Vector(_), None) => b.load_lanes(cells),
        (Item::Vector(vector), Some(rows)) => {
            let vectors = b.local(vector, rows.len);
            b.for_each_cell(rows.len, |b, row| {
                let lanes = b.slice(cells, row, vector.len);
                let vector = b.load_lanes(lanes);
                b.store(vectors, row, vector);
            });
            vectors
        }
        (_, None) => b.get(cells),
        (_, Some(_)) => cells,
    }
}

/// The inverse of [`gathered`].
fn scattered(b: &mut Builder, leaf: Value) -> Value {
    match (b.ty(leaf).item(), b.ty(leaf).as_place()) {
        (Item::Vector(_), None) => b.store_lanes(leaf),
        (Item::Vector(vector), Some(rows)) => {
            let cells = cells_for(b, b.ty(leaf));
            b.for_each_cell(rows.len, |b, row| {
                let (to, vector) = (b.slice(cells, row, vector.len), b.load(leaf, row));
                let lanes = b.store_lanes(vector);
                b.copy(to, lanes);
            });
            cells
        }
        (_, None) => b.variable(leaf),
        (_, Some(_)) => leaf,
    }
}

pub(crate) fn derivative(module: &mut Module, function: FunctionId, derivation: &Derivation) -> FunctionId {
    let mut b = builder(module, function);
    let params: Vec<Type> = module.functions[function].param_types().collect();
    let shadowed = params.iter().zip(&derivation.roles).filter(|(_, role)| **role != Role::Constant);
    let shadows = shadowed.map(|(&ty, _)| match ty.as_buffer() {
        Some(element) => Item::Buffer(module.intern_shape(gradient_shape(module.shape(element)))).into(),
        None => ty,
    });
    let args: Vec<Value> = params.iter().copied().chain(shadows).map(|ty| b.param(ty)).collect();
    let mode = if derivation.is_backward { Mode::Backward } else { Mode::Forward };
    b.emit(
        Op::Differentiate(Box::new(Differentiation { function, mode, roles: derivation.roles.clone() })),
        &args,
        &[],
    );
    module.functions.alloc(b.finish(Vec::new()))
}
