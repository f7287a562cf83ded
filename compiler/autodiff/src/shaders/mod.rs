//! The reverse of a whole shader, which a tape runs to carry gradients from its outputs to its inputs.
//!
//! Each buffer and workgroup array has a shadow of gradients. The reverse runs the shader again on the values that its
//! buffers held before, without storing to them, and then sweeps backward as any backward pass does. The steps before
//! that make sure that running it again gives the same values: [`reverse_shader`] lists them.

mod accesses;
mod barriers;
mod flatten;
mod forwarding;
mod lockstep;
mod log;
mod ownership;
mod snapshots;
mod stale;
mod tangents;
mod threads;

pub(crate) use accesses::has_barriers;
pub use flatten::custom_flows;
pub use tangents::forward_shader;
pub(crate) use threads::Threads;

use crate::report::{Kept, Report, ShaderReport};
use crate::{Differentiator, backward, picks_float};
use accesses::{Addresses, Kind, all_accesses};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    AtomicOp, Function, Item, Module, Op, Scalar, Shader, ShaderParam, ShaderParamKind, Shape, ShapeId,
    Substitution, Type, Value, any_inst, rewrite_function, used_values, walk,
};
use dreamc_passes::{optimize, written_buffers};
use flatten::{custom_with_effects, finish, flattened, replace, source};
use log::Site;

/// Which reverse of a shader a tape needs. Buffers are numbered in the order of the shader's parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wanted {
    /// For each buffer. One that depends on watched values, before the dispatch or after it, must have gradients.
    pub gradients: Vec<Gradients>,
    /// `(first, again)`: buffers that are the very same view, and that the shader may write. Only `first` is then used.
    pub aliases: Vec<(usize, usize)>,
    /// The axes along which the grid has more than one thread.
    pub axes: [bool; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gradients {
    None,
    Own,
    /// The buffer is only read, and overlaps another, so its gradients are only added to atomically.
    Shared,
}

impl Wanted {
    /// Gradients for every buffer of floats that can have them, on a grid of the workgroup's own axes.
    pub fn everything(module: &Module, shader: &Shader) -> Self {
        let function = &module.functions[shader.function];
        let gradients = buffer_params(shader).zip(buffer_values(function)).map(|((_, element), buffer)| {
            let is_picked =
                any_inst(&function.body.insts, |inst| picks_float(function, inst) && inst.args[0] == buffer);
            let has_floats = module.shape(element).leaves().iter().any(|leaf| leaf.scalar.is_float());
            if has_floats && !is_picked { Gradients::Own } else { Gradients::None }
        });
        let [_, y, z] = shader.workgroup_size.map(|len| len > 1);
        Self { gradients: gradients.collect(), aliases: Vec::new(), axes: [true, y, z] }
    }
}

pub struct Reverse {
    /// Its shader 0 is the reverse, for the same grid. That takes the original's parameters, which it never writes, then
    /// a buffer for each of `gradients`, then the log if there is one.
    pub module: Module,
    /// The buffer that each belongs to. A packed layer has two: its weights', row-major, and its biases'.
    pub gradients: Vec<usize>,
    /// For each buffer: whether the reverse reads the values that it held before the dispatch. Of the others it uses
    /// at most the length.
    pub saved: Vec<bool>,
    pub log: Option<Log>,
    pub report: Report,
}

/// What a reverse cannot compute again: the results of atomics, and loads of what the dispatch itself stored.
///
/// Shader 1 of the module is the original, without its assertions, and with one more parameter: a zeroed buffer of U32s,
/// which it fills. That has one element, and then the same number for each thread of the grid.
#[derive(Clone, Copy, Debug)]
pub struct Log {
    /// That number, if it has a bound. If a thread runs out of room, element 0 becomes the number that would do.
    pub words: Option<u32>,
    /// Whether every run from the same values fills it alike. If not, only the run that really happened can.
    pub is_repeatable: bool,
}

/// The elements of a buffer's gradients, which have a `float` for each `float16`.
pub fn gradient_shape(element: &Shape) -> Shape {
    let widened = |scalar| if scalar == Scalar::F16 { Scalar::F32 } else { scalar };
    match element {
        &Shape::Scalar(scalar) => Shape::Scalar(widened(scalar)),
        &Shape::Vector(scalar, len) => Shape::Vector(widened(scalar), len),
        Shape::Array(element, len) => Shape::Array(Box::new(gradient_shape(element)), *len),
        Shape::Struct { name, fields } => Shape::Struct {
            name: name.clone(),
            fields: fields.iter().map(|(name, field)| (name.clone(), gradient_shape(field))).collect(),
        },
    }
}

/// `shader` is a position in `module`. One that is not differentiable is taken to write constants, so its reverse only
/// clears the gradients of the cells that it stores.
pub fn reverse_shader(module: &Module, shader: usize, wanted: &Wanted) -> Result<Reverse, Diagnostic> {
    let (mut module, shader, source) = source(module, &module.shaders[shader]);
    let mut differentiator = Differentiator::default();
    let mut function = flattened(&mut module, source, &shader, &wanted.aliases, &mut differentiator)?;
    forwarding::forward_stores(&mut function);
    lockstep::align_loops(&mut function, shader.workgroup_size);
    optimize(&module, &mut function);
    let owners = ownership::Owners::of(&function, shader.workgroup_size, wanted.axes);
    let mut sites = stale::sites(&function, &owners)?;
    let subject = Subject { shader: &shader, wanted, function: &function, owners: &owners };

    // Only the derivative shows which of the sites it needs. Logging one may call for the branches around it.
    let (reverse, gradients, mut report) = loop {
        let (reverse, gradients, report, stand_ins) =
            subject.derive(&mut module, &sites, &mut differentiator)?;
        let used = used_values(&reverse.body.insts);
        let needed: Vec<_> = stand_ins.into_iter().filter(|(_, stand_in)| used.contains(stand_in)).collect();
        if needed.is_empty() {
            break (reverse, gradients, report);
        }
        needed.into_iter().for_each(|(site, _)| sites[site].is_logged = true);
    };

    let buffers = buffer_values(&reverse);
    let accesses = all_accesses(&reverse, &Addresses::default(), &reverse.body.insts);
    let is_used = |buffer: Value, kind| accesses.iter().any(|it| it.buffer == buffer && it.kind == kind);
    let names: Vec<&String> = buffer_params(&shader).map(|(param, _)| &param.name).collect();
    let saved: Vec<bool> = buffers[..names.len()].iter().map(|&buffer| is_used(buffer, Kind::Load)).collect();
    let summed =
        gradients.iter().zip(&buffers[names.len()..]).filter(|&(_, &shadow)| is_used(shadow, Kind::Update));
    let mut summed: Vec<String> = summed.map(|(&buffer, _)| names[buffer].clone()).collect();
    summed.dedup();
    let logged: Vec<&Site> = sites.iter().filter(|site| site.is_logged).collect();
    report.measure(&reverse, function.span);
    report.shader = Some(ShaderReport {
        saved: names.iter().zip(&saved).filter(|(_, saved)| **saved).map(|(&name, _)| name.clone()).collect(),
        summed,
        logged: logged.iter().map(|site| Kept::of(&function, site.value, site.span)).collect(),
    });

    let mut extra: Vec<String> =
        gradients.iter().map(|&buffer| format!("{}.gradients", names[buffer])).collect();
    let mut functions = vec![("reverse", reverse)];
    let log = (!logged.is_empty())
        .then(|| Log { words: log::words(&function, &sites), is_repeatable: is_ordered(&function) });
    if let Some(log) = log {
        log::record(&mut module, &mut function, &sites, shader.workgroup_size, log.words.is_none());
        finish(&mut module, &mut function, &mut differentiator)?;
        functions.push(("logging", function));
        extra.push("log".into());
    }
    let mut finished = module.shapes_only();
    finished.is_checked = module.is_checked;
    functions
        .into_iter()
        .for_each(|(part, function)| add_shader(&mut finished, &shader, part, function, &extra));
    Ok(Reverse { module: finished, gradients, saved, log, report })
}

fn buffer_params(shader: &Shader) -> impl Iterator<Item = (&ShaderParam, ShapeId)> {
    shader.params.iter().filter_map(|param| match param.kind {
        ShaderParamKind::Buffer { element, .. } => Some((param, element)),
        ShaderParamKind::Value(_) => None,
    })
}

fn buffer_values(function: &Function) -> Vec<Value> {
    function.body.params.iter().copied().filter(|&param| function.ty(param).as_buffer().is_some()).collect()
}

/// Whether nothing in it depends on the order in which threads reach an atomic.
fn is_ordered(function: &Function) -> bool {
    let used = used_values(&function.body.insts);
    !any_inst(&function.body.insts, |inst| match inst.op {
        Op::Atomic { op: AtomicOp::Exchange | AtomicOp::CompareExchange, .. } => true,
        Op::Atomic { .. } => used.contains(&inst.results[0]),
        _ => false,
    })
}

/// A shader that is ready to be reversed, once it is known what to log.
struct Subject<'a> {
    shader: &'a Shader,
    wanted: &'a Wanted,
    function: &'a Function,
    owners: &'a ownership::Owners,
}

/// A reverse, the buffers that it has gradients for, and what it uses in place of each site that is not logged.
type Attempt = (Function, Vec<usize>, Report, Vec<(usize, Value)>);

impl Subject<'_> {
    fn derive(
        &self,
        module: &mut Module,
        sites: &[Site],
        differentiator: &mut Differentiator,
    ) -> Result<Attempt, Diagnostic> {
        let mut function = self.function.clone();
        let (originals, buffers) = (function.body.params.len(), buffer_values(&function));
        let (mut gradients, mut shadowed, mut shared, mut after) =
            (Vec::new(), Vec::new(), Vec::new(), Substitution::default());
        for (number, (param, element)) in buffer_params(self.shader).enumerate() {
            let buffer = buffers[number];
            match self.wanted.gradients[number] {
                _ if self.wanted.aliases.iter().any(|&(_, again)| again == number) => continue,
                Gradients::None => continue,
                Gradients::Shared => shared.push(buffer),
                Gradients::Own => {}
            }
            let biases = param.layer.map(|_| part_biases(&mut function, buffer));
            after.extend(biases.map(|biases| (biases, buffer)));
            let ty = shadow_type(module, element);
            for part in [buffer].into_iter().chain(biases) {
                gradients.push(number);
                shadowed.push((part, ty));
            }
        }
        let replay = log::replay(module, &mut function, sites, self.shader.workgroup_size);
        let copies = snapshots::insert(module, &mut function, self.shader.workgroup_size);
        dreamc_passes::promote(&mut function);
        let owners = self.owners.without(&shared);
        let threads = Threads::new(module, &function, self.shader.workgroup_size, owners, copies, sites);

        let temporaries = function.body.params.len();
        let report = backward::derive_shader(module, &mut function, &threads, &shadowed)?;
        // In every build: later passes could turn a slip here into a wrong number.
        dreamc_ir::verify_function(module, &function)?;
        replace(&mut function, after);
        rewrite_function(&mut function, |b, inst| {
            let is_dropped =
                inst.op == Op::PairBuffers || written_buffers(b, inst).any(|it| buffers.contains(&it));
            is_dropped.then(|| b.types(&inst.results).into_iter().map(|ty| b.zero(ty.item())).collect())
        });
        finish(module, &mut function, differentiator)?;
        if shared.is_empty() {
            barriers::weaken(&mut function);
        }
        threads.drop_unread_arrays(&mut function);
        optimize(module, &mut function);

        let mut acting = None;
        walk(&function.body.insts, &mut |inst| {
            acting = acting
                .or(written_buffers(&function, inst).any(|it| buffers.contains(&it)).then_some(inst.span));
        });
        if let Some(span) = acting {
            return Err(custom_with_effects(span));
        }
        function.body.params.drain(originals..temporaries);
        function.body.params.extend(replay.log);
        Ok((function, gradients, report, replay.stand_ins))
    }
}

fn shadow_type(module: &mut Module, element: ShapeId) -> Type {
    Item::Buffer(module.intern_shape(gradient_shape(module.shape(element)))).into()
}

/// Each workgroup array, with its length and the type of its shadow.
fn shadowed_arrays(module: &mut Module, function: &Function) -> Vec<(Value, u32, Type)> {
    let shadowed =
        |(array, len)| (array, len, shadow_type(module, function.ty(array).as_buffer().expect("an array")));
    accesses::workgroup_arrays(function).into_iter().map(shadowed).collect()
}

/// Gives a packed layer's biases a parameter of their own, so that they can have their own shadow.
fn part_biases(function: &mut Function, layer: Value) -> Value {
    let biases = function.new_value(function.ty(layer));
    function.body.params.push(biases);
    function.body.walk_mut(&mut |inst| {
        if matches!(inst.op, Op::Layer(..)) && inst.args[1] == layer {
            inst.args[1] = biases;
        }
    });
    biases
}

/// `function` takes the parameters of `original`, and then buffers with the last of the names in `extra`.
fn add_shader(module: &mut Module, original: &Shader, part: &str, function: Function, extra: &[String]) {
    let (buffers, mut written) = (buffer_values(&function), Vec::new());
    walk(&function.body.insts, &mut |inst| written.extend(written_buffers(&function, inst)));
    let (own, added) = buffers.split_at(buffer_params(original).count());
    let mut params = original.params.clone();
    let kinds = params.iter_mut().filter_map(|param| match &mut param.kind {
        ShaderParamKind::Buffer { readonly, .. } => Some(readonly),
        ShaderParamKind::Value(_) => None,
    });
    let keeps_writes = own.iter().any(|buffer| written.contains(buffer));
    kinds.for_each(|readonly| *readonly |= !keeps_writes);
    params.extend(added.iter().zip(&extra[extra.len() - added.len()..]).map(|(buffer, name)| {
        let element = function.ty(*buffer).as_buffer().expect("a buffer");
        let kind = ShaderParamKind::Buffer { element, readonly: !written.contains(buffer) };
        ShaderParam { name: name.clone(), span: function.span, kind, layer: None }
    }));
    let shader = Shader {
        name: format!("{}.{part}", original.name),
        function: module.functions.alloc(function),
        params,
        is_differentiable: false,
        is_reverse: true,
        ..original.clone()
    };
    module.shaders.push(shader);
}
