//! Runs one function on plain numbers, for tests of passes.

use crate::interpreter::{Detached, Grid, Machine};
use crate::memory::{Datum, Table, View, scalars_of};
use dreamc_ir::{Function, FunctionId, Module, Shader, Type};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Runs a structured function with no requests for derivatives, as the first thread of a shader would.
///
/// An argument is the numbers of a scalar, a vector, a place or a buffer, the last with one leaf after another. It
/// gives the function's results, and then what each place and buffer holds at the end.
pub fn evaluate(module: &Module, id: FunctionId, args: &[Vec<f64>]) -> Result<Vec<Vec<f64>>, String> {
    let (args, functions) = (arguments(module, id, args)?, all_functions(module));
    let results = Machine::new(module, &functions).run(id, args.clone(), Detached::Pass)?;
    Ok(results.iter().chain(memory(&args)).map(Datum::numbers).collect())
}

/// The same for all the threads of a row of workgroups.
pub fn evaluate_dispatch(
    module: &Module,
    shader: &Shader,
    groups: u32,
    args: &[Vec<f64>],
) -> Result<Vec<Vec<f64>>, String> {
    let (args, functions) = (arguments(module, shader.function, args)?, all_functions(module));
    let (function, grid) =
        (&module.functions[shader.function], Grid { workgroup_size: shader.workgroup_size, groups });
    Machine::new(module, &functions).dispatch(function, &args, grid, false, Detached::Pass)?;
    Ok(memory(&args).map(Datum::numbers).collect())
}

fn all_functions(module: &Module) -> FxHashMap<FunctionId, Function> {
    module.functions.iter().map(|(id, function)| (id, function.clone())).collect()
}

fn memory(args: &[Datum]) -> impl Iterator<Item = &Datum> {
    args.iter().filter(|arg| matches!(arg, Datum::Place(_) | Datum::Table(_)))
}

fn arguments(module: &Module, id: FunctionId, args: &[Vec<f64>]) -> Result<Vec<Datum>, String> {
    let function = &module.functions[id];
    let args = function.param_types().zip(args).map(|(ty, numbers)| argument(module, ty, numbers));
    let args: Vec<Datum> = args.collect::<Option<_>>().ok_or("an argument does not fit its parameter")?;
    if args.len() == function.body.params.len() { Ok(args) } else { Err("arguments are missing".into()) }
}

fn argument(module: &Module, ty: Type, numbers: &[f64]) -> Option<Datum> {
    let data = |scalar, numbers: &[f64]| numbers.iter().map(|&it| Datum::number(scalar, it)).collect();
    Some(match (ty.as_buffer(), scalars_of(ty)) {
        (_, Some((scalar, len))) if numbers.len() == len as usize => {
            Datum::gathered(ty, data(scalar, numbers))
        }
        (Some(shape), _) => {
            let (leaves, mut rest) = (module.shape(shape).leaves(), numbers);
            let len = rest.len().checked_div(leaves.iter().map(|leaf| leaf.cells() as usize).sum())?;
            let columns = leaves.iter().map(|leaf| {
                let column = rest.split_off(..len * leaf.cells() as usize)?;
                Some((View::new(data(leaf.scalar, column)), leaf.cells()))
            });
            let columns = columns.collect::<Option<_>>().filter(|_| rest.is_empty())?;
            Datum::Table(Rc::new(Table { len, columns }))
        }
        _ => return None,
    })
}
