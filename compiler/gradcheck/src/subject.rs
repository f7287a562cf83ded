//! One function or shader, seen as a map from a list of numbers to a list of numbers.

use crate::callers::{Caller, expand, has_shadow, request};
use crate::interpreter::{Detached, Machine};
use crate::memory::{Datum, Table, View, scalars_of};
use crate::shader::Dispatch;
use crate::textures::Textures;
use dreamc_ir::{
    Differentiation, Function, FunctionId, LayerShape, Mode, Module, Role, Scalar, Shape, Type, any_inst,
};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// How many elements a buffer parameter is given, unless it is part of a layer.
const BUFFER_LENGTH: usize = 12;
/// How many numbers of a point a report shows.
const SHOWN: usize = 12;

/// One number among the parameters. A *point* has a value for each.
pub(crate) struct Cell {
    pub name: String,
    pub scalar: Scalar,
    pub role: Role,
    /// What its seeded values are multiplied by.
    pub scale: f64,
    /// Its value at every seeded point, if only one will do.
    pub fixed: Option<f64>,
}

struct Parameter {
    ty: Type,
    role: Role,
    cells: Range<usize>,
    /// For a buffer: its elements, and the cells of each leaf in one of them.
    length: usize,
    leaves: Vec<u32>,
}

/// One float that the function gives.
pub(crate) struct Output {
    pub name: String,
    /// If this is what a parameter holds after the call: its cell.
    pub after: Option<usize>,
}

pub(crate) struct Subject {
    pub cells: Vec<Cell>,
    /// The float results, then the cells of output places.
    pub outputs: Vec<Output>,
    pub has_halves: bool,
    pub expanded: FxHashMap<FunctionId, Function>,
    parameters: Vec<Parameter>,
    results: Vec<Type>,
    code: Code,
}

enum Code {
    Function { primal: FunctionId, forward: FunctionId, backward: FunctionId },
    Shader(Box<Dispatch>),
}

impl Subject {
    /// An error says why the function cannot be checked.
    pub fn new(module: &mut Module, id: FunctionId) -> Result<Self, String> {
        let shader = module.shaders.iter().position(|shader| shader.function == id);
        let dispatch = shader.map(|shader| Dispatch::new(module, shader)).transpose()?;
        let Caller { function, roles, origins, sources } = Caller::of(&module.functions[id], id);
        let results: Vec<Type> = function.result_types().collect();
        let floats: u32 = results.iter().map(|&ty| floats_in(ty)).sum();
        let name =
            |k| if floats == 1 { "the result".to_owned() } else { format!("float {} of the result", k + 1) };
        let mut outputs: Vec<_> = (0..floats).map(|k| Output { name: name(k), after: None }).collect();
        let (mut cells, mut parameters) = (Vec::<Cell>::new(), Vec::<Parameter>::new());
        let textures = Textures::of(module, id);
        let storage_size = dispatch.as_ref().map_or([4, BUFFER_LENGTH / 4], Dispatch::size);
        for (position, (&value, &role)) in function.body.params.iter().zip(&roles).enumerate() {
            let name =
                function.value_name(value).map_or(format!("parameter {}", position + 1), |it| it.to_string());
            let start = cells.len();
            let (length, scale) = match dispatch.as_ref().filter(|_| function.ty(value).as_buffer().is_some())
            {
                Some(dispatch) => {
                    let buffer = parameters.iter().filter(|it| it.ty.as_buffer().is_some()).count();
                    (dispatch.length(buffer), dispatch.scale(buffer))
                }
                None => length_and_scale(module, id, origins[position]),
            };
            let length = textures.length(origins[position]).unwrap_or(length);
            let fixed = textures.number(origins[position], storage_size);
            let leaves = flatten(module, &name, (function.ty(value), length), role, &mut cells)?;
            cells[start..].iter_mut().for_each(|cell| (cell.scale, cell.fixed) = (scale, fixed));
            if role == Role::Output {
                let source = sources.get(&position).map(|&source| parameters[source].cells.start);
                outputs.extend(cells[start..].iter().enumerate().map(|(k, cell)| Output {
                    name: format!("`{}`{}", cell.name, if source.is_some() { " after the call" } else { "" }),
                    after: source.map(|source| source + k),
                }));
            }
            parameters.push(Parameter {
                ty: function.ty(value),
                role,
                cells: start..cells.len(),
                length,
                leaves,
            });
        }
        outputs
            .extend(shader.map(|_| Output { name: "a weighted sum of its buffers".to_owned(), after: None }));
        if outputs.is_empty() || cells.iter().all(|cell| cell.role != Role::Input) {
            return Err("it has no float parameter or no float result".to_owned());
        }
        let (code, roots) = match dispatch {
            Some(dispatch) => (Code::Shader(Box::new(dispatch)), vec![id]),
            None => {
                let primal = module.functions.alloc(function);
                let [forward, backward] = [Mode::Forward, Mode::Backward].map(|mode| {
                    let request =
                        request(module, Differentiation { function: primal, mode, roles: roles.clone() });
                    module.functions.alloc(request)
                });
                (Code::Function { primal, forward, backward }, vec![primal, forward, backward])
            }
        };
        let expanded = expand(module, module.initializer.into_iter().chain(roots).collect())?;
        let has_halves = module.reachable([id]).into_iter().any(|id| has_halves(&module.functions[id]));
        Ok(Self { cells, outputs, has_halves, expanded, parameters, results, code })
    }

    /// The cells that have derivatives, by parameter.
    pub fn inputs(&self) -> Vec<Vec<usize>> {
        let varied =
            |it: &Parameter| Vec::from_iter(it.cells.clone().filter(|&k| self.cells[k].role == Role::Input));
        self.parameters.iter().map(varied).filter(|cells| !cells.is_empty()).collect()
    }

    pub fn show_point(&self, point: &[f64]) -> String {
        let given = self.cells.iter().zip(point).filter(|(cell, _)| cell.role != Role::Output);
        let mut shown: Vec<_> =
            given.take(SHOWN + 1).map(|(cell, value)| format!("{}={value}", cell.name)).collect();
        if let Some(last) = shown.get_mut(SHOWN) {
            *last = "...".to_owned();
        }
        shown.join(",")
    }

    fn argument(&self, parameter: &Parameter, ty: Type, point: &[f64]) -> Datum {
        let mut data = parameter.cells.clone().map(|k| Datum::number(self.cells[k].scalar, point[k]));
        match ty.as_buffer() {
            None => Datum::gathered(ty, data.collect()),
            Some(_) => {
                let column = |&cells: &u32| {
                    (View::new(data.by_ref().take(parameter.length * cells as usize).collect()), cells)
                };
                Datum::Table(Rc::new(Table {
                    len: parameter.length,
                    columns: parameter.leaves.iter().map(column).collect(),
                }))
            }
        }
    }

    fn arguments<'a>(&self, parameters: impl Iterator<Item = &'a Parameter>, point: &[f64]) -> Vec<Datum> {
        parameters.map(|parameter| self.argument(parameter, parameter.ty, point)).collect()
    }

    fn shadowed(&self, mode: Mode) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(move |parameter| has_shadow(mode, parameter.ty, parameter.role))
    }

    /// The floats among `results`, then the contents of the outputs among `data`.
    fn gather<'a>(
        results: &[Datum],
        parameters: impl Iterator<Item = &'a Parameter>,
        data: &[Datum],
    ) -> Vec<f64> {
        let filled = parameters.zip(data).filter(|(parameter, _)| parameter.role == Role::Output);
        let scalars = results.iter().flat_map(|result| std::iter::once(result).chain(result.lanes()));
        let floats = scalars.filter_map(|scalar| scalar.constant().as_float());
        floats.chain(filled.flat_map(|(_, place)| place.numbers())).collect()
    }

    /// The value of each output.
    pub fn values(
        &self,
        machine: &mut Machine,
        point: &[f64],
        detached: Detached,
    ) -> Result<Vec<f64>, String> {
        let arguments = self.arguments(self.parameters.iter(), point);
        let results = match &self.code {
            Code::Function { primal, .. } => machine.run(*primal, arguments.clone(), detached)?,
            Code::Shader(dispatch) => return Ok(vec![dispatch.value(machine, &arguments, detached)?]),
        };
        Ok(Self::gather(&results, self.parameters.iter(), &arguments))
    }

    /// The derivative of each output along one cell, by forward mode. A shader has none.
    pub fn column(
        &self,
        machine: &mut Machine,
        point: &[f64],
        cell: usize,
        seed: f64,
    ) -> Result<Option<Vec<f64>>, String> {
        let Code::Function { forward, .. } = self.code else { return Ok(None) };
        let mut direction = vec![0.0; point.len()];
        direction[cell] = seed;
        let shadows = self.arguments(self.shadowed(Mode::Forward), &direction);
        let arguments = [self.arguments(self.parameters.iter(), point), shadows.clone()].concat();
        let results = machine.run(forward, arguments, Detached::Pass)?;
        let tangents = Self::gather(&results[self.results.len()..], self.shadowed(Mode::Forward), &shadows);
        Ok(Some(tangents.into_iter().map(|tangent| tangent / seed).collect()))
    }

    /// The derivative of one output along each cell, by backward mode.
    pub fn row(
        &self,
        machine: &mut Machine,
        point: &[f64],
        output: usize,
        seed: f64,
    ) -> Result<Vec<f64>, String> {
        let backward = match &self.code {
            Code::Function { backward, .. } => *backward,
            Code::Shader(dispatch) => return self.row_of_shader(dispatch, machine, point, seed),
        };
        let mut seeds = (0..).map(|k| if k == output { seed } else { 0.0 });
        let seed_of = |&ty: &Type| {
            Datum::gathered(ty, seeds.by_ref().take(floats_in(ty) as usize).map(Datum::float).collect())
        };
        let result_seeds: Vec<_> = self.results.iter().filter(|ty| ty.is_float()).map(seed_of).collect();
        let in_place =
            |cell: &Cell| if cell.role == Role::Output { seeds.next().unwrap_or(0.0) } else { 0.0 };
        let mut gradient: Vec<f64> = self.cells.iter().map(in_place).collect();
        let shadows = self.arguments(self.shadowed(Mode::Backward), &gradient);
        let arguments =
            [self.arguments(self.parameters.iter(), point), shadows.clone(), result_seeds].concat();
        let results = machine.run(backward, arguments, Detached::Pass)?;
        let scalars = self.parameters.iter().filter(|it| it.role == Role::Input && it.ty.is_float());
        for (parameter, datum) in
            scalars.zip(&results[self.results.len()..]).chain(self.shadowed(Mode::Backward).zip(&shadows))
        {
            gradient[parameter.cells.clone()].copy_from_slice(&datum.numbers());
        }
        Ok(gradient.into_iter().map(|slope| slope / seed).collect())
    }

    fn row_of_shader(
        &self,
        dispatch: &Dispatch,
        machine: &mut Machine,
        point: &[f64],
        seed: f64,
    ) -> Result<Vec<f64>, String> {
        let arguments = |function: &Function| {
            self.parameters
                .iter()
                .zip(function.param_types())
                .map(|(parameter, ty)| self.argument(parameter, ty, point))
                .collect()
        };
        let mut row = vec![0.0; point.len()];
        let buffers = self.parameters.iter().filter(|parameter| parameter.ty.as_buffer().is_some());
        for (parameter, gradients) in buffers.zip(dispatch.gradients(machine, arguments, seed)?) {
            row[parameter.cells.start..][..gradients.len()].copy_from_slice(&gradients);
        }
        Ok(row)
    }
}

fn floats_in(result: Type) -> u32 {
    scalars_of(result).filter(|_| result.is_float()).map_or(0, |(_, len)| len)
}

/// For a parameter of `function` that is a buffer. A layer's weights are a plain row for each output, and are made
/// smaller the more inputs it has, so that values keep their size from layer to layer.
fn length_and_scale(module: &Module, function: FunctionId, position: usize) -> (usize, f64) {
    let mut layers = module.layers.iter().filter(|layer| layer.function == function);
    let Some(layer) = layers.find(|layer| (layer.position..layer.position + 2).contains(&position)) else {
        return (BUFFER_LENGTH, 1.0);
    };
    let LayerShape { inputs, outputs, .. } = layer.shape;
    match position == layer.position {
        true => ((inputs * outputs) as usize, f64::from(inputs).sqrt().recip()),
        false => (outputs as usize, 1.0),
    }
}

/// Adds the cells of one parameter. For a buffer, gives how many each leaf has in one element.
fn flatten(
    module: &Module,
    name: &str,
    (ty, length): (Type, usize),
    role: Role,
    cells: &mut Vec<Cell>,
) -> Result<Vec<u32>, String> {
    let mut add = |name: String, scalar: Scalar, len: u32| {
        let role = if scalar.is_float() { role } else { Role::Constant };
        let name = |k| if len == 1 { name.clone() } else { format!("{name}[{k}]") };
        cells.extend((0..len).map(|k| Cell { name: name(k), scalar, role, scale: 1.0, fixed: None }));
    };
    match (scalars_of(ty), ty.as_buffer()) {
        (Some((scalar, len)), _) => add(name.to_owned(), scalar, len),
        (_, Some(element)) => {
            let (leaves, mut paths) = (module.shape(element).leaves(), Vec::new());
            leaf_paths(module.shape(element), "", &mut paths);
            for (leaf, path) in leaves.iter().zip(paths) {
                (0..length).for_each(|k| add(format!("{name}[{k}]{path}"), leaf.scalar, leaf.cells()));
            }
            return Ok(leaves.iter().map(|leaf| leaf.cells()).collect());
        }
        _ => {
            return Err(format!(
                "no value can be made up for `{name}`; check a function that calls this one"
            ));
        }
    }
    Ok(Vec::new())
}

fn leaf_paths(shape: &Shape, path: &str, paths: &mut Vec<String>) {
    match shape {
        Shape::Scalar(_) => paths.push(path.to_owned()),
        Shape::Vector(_, len) => {
            paths.extend("xyzw".chars().take(*len as usize).map(|axis| format!("{path}.{axis}")))
        }
        Shape::Array(element, _) => leaf_paths(element, path, paths),
        Shape::Struct { fields, .. } => {
            fields.iter().for_each(|(name, field)| leaf_paths(field, &format!("{path}.{name}"), paths));
        }
    }
}

fn has_halves(function: &Function) -> bool {
    any_inst(&function.body.insts, |inst| {
        inst.results.iter().any(|&result| matches!(scalars_of(function.ty(result)), Some((Scalar::F16, _))))
    })
}
