//! Where a derivative has met a zero length, its results pass through a function that changes nothing.
//! The custom derivatives of that function learn the direction, and differentiate the one-sided versions.

use super::with_role;
use crate::derive::Request;
use crate::linear::clear;
use crate::subject::local_like;
use dreamc_ir::{
    Binary, Builder, Compare, Derivatives, Differentiability, Differentiation, Function, FunctionId, Mode,
    Module, Op, Role, Scalar, Type, Value,
};

/// The signature of the function that the results pass through. It takes the derivative's parameters,
/// a copy of each of its output places, and its results.
struct Handover<'a> {
    request: &'a Request,
    /// An empty function with the derivative's name.
    blank: Function,
    params: Vec<Type>,
    roles: Vec<Role>,
    /// For each parameter, the type of its derivative.
    shadows: Vec<Type>,
    /// All the results of the derivative, and the positions of those that pass through.
    results: Vec<Type>,
    passed: Vec<usize>,
    /// How many of those results are the original function's.
    own_results: usize,
}

/// `derivative` was made from a function that [`super::watch_for_zeros`] has changed. This takes the
/// result that was added out again.
pub(crate) fn hand_over(
    module: &mut Module,
    derivative: &mut Function,
    request: &Request,
    one_sided: FunctionId,
) {
    let own_results = module.functions[one_sided].body.yields.len();
    let met = derivative.body.yields.remove(own_results);
    let handover = Handover::of(derivative, request, own_results);
    let identity = module.functions.alloc(handover.identity());
    let mean = module.functions.alloc(handover.mean(one_sided));
    let forward = Some(module.functions.alloc(handover.forward(identity, mean)));
    let backward = Some(module.functions.alloc(handover.backward(mean)));
    module.functions[identity].differentiability =
        Differentiability::Marked(Derivatives { roles: handover.roles.clone(), forward, backward });

    Builder::rewrite(derivative, |b, insts, mut yields| {
        b.insts().extend(insts);
        let given: Vec<Value> = handover.passed.iter().map(|&position| yields[position]).collect();
        let call = |b: &mut Builder| {
            let mut args = b.body.params.clone();
            for output in with_role(&args, &handover.roles, Role::Output) {
                let copy = local_like(b, output);
                b.copy(copy, output);
                args.push(copy);
            }
            args.extend(&given);
            b.emit(Op::Call(identity), &args, &handover.passed_types()).to_vec()
        };
        for (&position, result) in handover.passed.iter().zip(b.if_else(met, call, |_| given.clone())) {
            yields[position] = result;
        }
        yields
    });
}

impl<'a> Handover<'a> {
    fn of(derivative: &Function, request: &'a Request, own_results: usize) -> Self {
        let Differentiation { mode, roles: own_roles, .. } = &request.differentiation;
        let mut params: Vec<Type> = derivative.param_types().collect();
        let mut roles = own_roles.clone();
        for (&ty, &role) in params.iter().zip(own_roles) {
            match (mode, role) {
                (_, Role::Constant) => {}
                (Mode::Forward, _) => roles.push(role),
                (Mode::Backward, _) if ty.is_float() => {}
                (Mode::Backward, _) if ty.as_buffer().is_some() => roles.push(Role::Constant),
                (Mode::Backward, Role::Input) => roles.push(Role::Output),
                (Mode::Backward, Role::Output) => roles.push(Role::Input),
            }
        }
        // The seeds.
        roles.resize(params.len(), Role::Input);

        let results: Vec<Type> = derivative.result_types().collect();
        let is_wanted = |position: usize| position.checked_sub(own_results).is_none_or(|k| request.wanted[k]);
        let passed: Vec<usize> =
            (0..results.len()).filter(|&k| results[k].is_float() && is_wanted(k)).collect();
        params.extend(
            derivative
                .body
                .params
                .iter()
                .zip(&roles)
                .filter_map(|(&param, &role)| (role == Role::Output).then_some(derivative.ty(param))),
        );
        params.extend(passed.iter().map(|&position| results[position]));
        roles.resize(params.len(), Role::Constant);

        let mut shadows: Vec<Type> = request.shadow_types(derivative).collect();
        shadows.extend(&params[shadows.len()..]);
        let mut blank = derivative.emptied();
        blank.differentiability = Differentiability::Inferred;
        Self { request, blank, params, roles, shadows, results, passed, own_results }
    }

    fn passed_types(&self) -> Vec<Type> {
        self.passed.iter().map(|&position| self.results[position]).collect()
    }

    fn own_roles(&self) -> &[Role] {
        &self.request.differentiation.roles
    }

    fn start(&self) -> (Builder, Vec<Value>) {
        let mut b = Builder::new(self.blank.clone());
        let params = self.params.iter().map(|&ty| b.param(ty)).collect();
        (b, params)
    }

    /// The positions of the parameters that are not constant.
    fn varied(&self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|&position| self.roles[position] != Role::Constant)
    }

    /// The positions of the original function's inputs.
    fn inputs(&self) -> impl Iterator<Item = usize> {
        (0..self.own_roles().len()).filter(|&position| self.roles[position] == Role::Input)
    }

    fn identity(&self) -> Function {
        let (mut b, params) = self.start();
        let outputs = with_role(&params, &self.roles, Role::Output);
        let (copies, results) =
            params[self.own_roles().len() + self.request.shadows.len()..].split_at(outputs.len());
        outputs.into_iter().zip(copies).for_each(|(output, &copy)| b.copy(output, copy));
        b.finish(results.to_vec())
    }

    /// The mean of the derivative on both sides. It takes the direction after the other parameters.
    fn mean(&self, one_sided: FunctionId) -> Function {
        let (mut b, params) = self.start();
        let direction: Vec<Value> = self.inputs().map(|position| b.param(self.shadows[position])).collect();
        let own = self.own_roles().len();
        let mut args = params[..own + self.request.shadows.len()].to_vec();
        for (position, &(ty, nonzero)) in (own..).zip(&self.request.shadows) {
            // A buffer of gradients has had its share.
            if !nonzero || self.roles[position] == Role::Constant {
                args[position] = b.zero(ty.item());
            }
        }
        let mut outputs = Vec::new();
        for (arg, _) in args.iter_mut().zip(&self.roles).filter(|(_, role)| **role == Role::Output) {
            let part = local_like(&mut b, *arg);
            clear(&mut b, *arg);
            outputs.push((std::mem::replace(arg, part), part));
        }
        let add_half = |b: &mut Builder, sum: Value, part: Value| {
            let half = b.binary_with(Binary::Multiply, part, 0.5);
            b.binary(Binary::Add, sum, half)
        };
        let zeros: Vec<Value> = self.passed_types().into_iter().map(|ty| b.zero(ty.item())).collect();
        let (two, like) = (b.i32(2), b.zero(Scalar::F32));
        let means = b.repeat(two, &zeros, |b, side, sums| {
            let [along, against] = [1.0, -1.0].map(|sign| b.number_like(like, sign));
            let is_first = b.compare_with(Compare::Equal, side, 0.0);
            let args =
                [&args[..own], &direction, &[b.select(is_first, along, against)], &args[own..]].concat();
            let op =
                request(one_sided, self.request.differentiation.mode, self.own_roles(), direction.len() + 1);
            let results = b.emit(op, &args, &self.results);
            for &(output, part) in &outputs {
                b.for_each_cell(b.place_type(part).len, |b, cell| {
                    let (sum, part) = (b.load(output, cell), b.load(part, cell));
                    let sum = add_half(b, sum, part);
                    b.store(output, cell, sum);
                });
            }
            sums.iter()
                .zip(&self.passed)
                .map(|(&sum, &position)| add_half(b, sum, results[position]))
                .collect()
        });
        b.finish(means.to_vec())
    }

    /// The tangents that a derivative in forward mode was given.
    fn inner_direction(&self, params: &[Value]) -> Option<Vec<Value>> {
        let own = self.own_roles().len();
        let tangents = &params[own..own + self.request.shadows.len()];
        let is_forward = self.request.differentiation.mode == Mode::Forward;
        is_forward.then(|| with_role(tangents, &self.roles[own..], Role::Input))
    }

    fn forward(&self, identity: FunctionId, mean: FunctionId) -> Function {
        let (mut b, params) = self.start();
        let tangents: Vec<Value> = self.varied().map(|position| b.param(self.shadows[position])).collect();
        let direction = self.inner_direction(&params).unwrap_or_else(|| {
            let own = self.own_roles().iter().copied().filter(|&role| role != Role::Constant);
            with_role(&tangents, &own.collect::<Vec<_>>(), Role::Input)
        });
        let (op, types) = (request(mean, Mode::Forward, &self.roles, direction.len()), self.passed_types());
        let changes = b.emit(op, &[&params[..], &direction, &tangents].concat(), &types.repeat(2));
        let results = b.emit(Op::Call(identity), &params, &types);
        b.finish([&results[..], &changes[types.len()..]].concat())
    }

    fn backward(&self, mean: FunctionId) -> Function {
        let (mut b, mut params) = self.start();
        let (scalars, shadowed): (Vec<usize>, Vec<usize>) =
            self.varied().partition(|&position| self.params[position].is_float());
        let shadows: Vec<Value> = shadowed.iter().map(|&position| b.param(self.shadows[position])).collect();
        let mut types = self.passed_types();
        let seeds: Vec<Value> = types.iter().map(|&ty| b.param(ty)).collect();

        // A Hessian is symmetric, so the seeds of the inner gradient are the direction.
        let direction = self.inner_direction(&params).unwrap_or_else(|| {
            let own = self.own_roles().len();
            let mut results = self.own_results..;
            let places = shadowed.iter().zip(&shadows);
            let mut places = places.filter(|&(&k, _)| k >= own && self.roles[k] == Role::Output);
            let seed_of = |position: usize| {
                let ty = self.shadows[position];
                let seed = if ty.is_float() {
                    let result = results.next();
                    self.passed.iter().position(|&passed| Some(passed) == result).map(|k| seeds[k])
                } else {
                    ty.as_place().and_then(|_| places.next()).map(|(_, &seeds)| seeds)
                };
                seed.unwrap_or_else(|| b.zero(ty.item()))
            };
            self.inputs().map(seed_of).collect()
        });
        for (param, _) in params.iter_mut().zip(&self.roles).filter(|(_, role)| **role == Role::Output) {
            *param = local_like(&mut b, *param);
        }
        types.extend(scalars.iter().map(|&position| self.params[position]));
        let op = request(mean, Mode::Backward, &self.roles, direction.len());
        let results = b.emit(op, &[&params[..], &direction, &shadows, &seeds].concat(), &types);
        b.finish(results[seeds.len()..].to_vec())
    }
}

/// For a function whose last parameters, beyond `roles`, are constants.
fn request(function: FunctionId, mode: Mode, roles: &[Role], constants: usize) -> Op {
    let roles = [roles, &vec![Role::Constant; constants]].concat();
    Op::Differentiate(Box::new(Differentiation { function, mode, roles }))
}
