//! Runs one function on plain numbers, for tests of passes.

use crate::interpreter::{Detached, Machine};
use crate::memory::{Datum, Table, View};
use dreamc_ir::{Constant, FunctionId, Item, Module, Scalar, Type};
use std::rc::Rc;

/// Runs a structured function with no requests for derivatives, as the first thread of a shader would.
///
/// An argument is the numbers of a scalar, a place or a buffer, the last with one leaf after another. It
/// gives the function's results, and then what each place and buffer holds at the end.
pub fn evaluate(module: &Module, id: FunctionId, args: &[Vec<f64>]) -> Result<Vec<Vec<f64>>, String> {
    let function = &module.functions[id];
    let args = function.param_types().zip(args).map(|(ty, numbers)| argument(module, ty, numbers));
    let args: Vec<Datum> = args.collect::<Option<_>>().ok_or("an argument does not fit its parameter")?;
    if args.len() != function.body.params.len() {
        return Err("arguments are missing".into());
    }
    let functions = module.functions.iter().map(|(id, function)| (id, function.clone())).collect();
    let results = Machine::new(module, &functions).run(id, args.clone(), Detached::Pass)?;
    let memory = args.iter().filter(|arg| !matches!(arg, Datum::Scalar(_)));
    Ok(results.iter().chain(memory).map(Datum::numbers).collect())
}

fn number(scalar: Scalar, value: f64) -> Datum {
    match scalar {
        Scalar::Bool => Datum::Scalar(Constant::bool(value != 0.0)),
        _ if scalar.is_float() => Datum::float(value),
        _ => Datum::integer(scalar, value as i128),
    }
}

fn argument(module: &Module, ty: Type, numbers: &[f64]) -> Option<Datum> {
    let cells = |scalar, numbers: &[f64]| View::new(numbers.iter().map(|&it| number(scalar, it)).collect());
    Some(match (ty.item(), ty.as_place(), numbers) {
        (Item::Scalar(scalar), None, &[value]) => number(scalar, value),
        (Item::Scalar(scalar), Some(place), _) if numbers.len() == place.len as usize => {
            Datum::Place(cells(scalar, numbers))
        }
        (Item::Buffer(shape), None, mut rest) => {
            let leaves = module.shape(shape).leaves();
            let len = rest.len().checked_div(leaves.iter().map(|leaf| leaf.cells() as usize).sum())?;
            let columns = leaves.iter().map(|leaf| {
                let column = rest.split_off(..len * leaf.cells() as usize)?;
                Some((cells(leaf.scalar, column), leaf.cells()))
            });
            let columns = columns.collect::<Option<_>>().filter(|_| rest.is_empty())?;
            Datum::Table(Rc::new(Table { len, columns }))
        }
        _ => return None,
    })
}
