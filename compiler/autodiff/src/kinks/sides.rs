//! The one-sided version of a function, in which each length that is zero is the linear function of its
//! vector that it equals a little way along a direction. Forward mode finds where the vector goes.

use super::{lengths, span_of_any, with_role};
use crate::activity::ValueSet;
use crate::derive::{Differentiator, Request};
use crate::linear::{convert_like, widen, zero_derivative};
use crate::opaque::is_repeatable;
use crate::{codes, forward, norm, rules};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    Binary, Builder, Compare, Constant, Differentiability, Differentiation, Function, FunctionId, Inst,
    Module, Op, Region, Role, Scalar, Substitution, Unary, Value, walk,
};
use dreamc_passes::{Settings, optimize_with};
use rustc_hash::FxHashMap;

/// The host's functions that end the program.
const STOPS: [&str; 2] = ["panic", "index_out_of_range"];

/// For each length, the vector whose tangent says which way it leaves zero.
type Guides = FxHashMap<Value, Vec<Value>>;

/// The state of one forward pass.
pub(crate) struct Sides {
    /// 1 along the direction, or -1 against it.
    sign: Value,
    guides: Guides,
    /// Those of a second pass, for vectors whose own tangent is zero, such as that of `abs(x * x)`.
    next: Guides,
}

impl Differentiator {
    /// After its own parameters, it takes a tangent for each input, and then the sign as an F32.
    pub(crate) fn one_sided(
        &mut self,
        module: &mut Module,
        original: &Function,
        request: &Request,
        site: &Inst,
    ) -> Result<FunctionId, Diagnostic> {
        let roles = &request.differentiation.roles;
        let mut function = silenced(module, original);
        function.differentiability = Differentiability::Inferred;
        let (id, lengths) = (module.functions.alloc(function.clone()), lengths(module, &function, roles));
        if !is_repeatable(module, id) {
            return Err(runs_once(&function, &lengths));
        }
        let mut guides = Guides::default();
        walk(&function.body.insts, &mut |inst| {
            let length = inst.results.first().filter(|result| lengths.contains(result));
            guides.extend(length.map(|&length| (length, inst.args.to_vec())));
        });
        let inputs = request.shadow_types(original).zip(roles).filter(|(_, role)| **role == Role::Input);
        for ty in inputs.map(|(ty, _)| ty).chain([Scalar::F32.into()]) {
            let param = function.new_value(ty);
            function.body.params.push(param);
        }
        let guides = self.take_sides(module, &mut function, roles, guides)?;

        // That pass called the derivatives of custom functions, which must be inlined before the next.
        let stand_ins = hide_lengths(module, &mut function, &guides);
        module.functions[id] = function;
        let wanted = Differentiation { function: id, ..request.differentiation.clone() };
        let mut function = self.prepared(module, &wanted, site, &stand_ins)?;
        let guides = reveal_lengths(&mut function, &stand_ins);
        self.take_sides(module, &mut function, roles, guides)?;
        module.functions[id] = function;
        Ok(id)
    }

    /// Gives the guides of a next pass.
    fn take_sides(
        &mut self,
        module: &mut Module,
        function: &mut Function,
        roles: &[Role],
        guides: Guides,
    ) -> Result<Guides, Diagnostic> {
        let (&sign, tangents) = function.body.params[roles.len()..].split_last().expect("the sign");
        let inputs = with_role(&function.body.params, roles, Role::Input);
        let direction: Vec<(Value, Value)> = inputs.into_iter().zip(tangents.iter().copied()).collect();
        let mut sides = Sides { sign, guides, next: Guides::default() };
        let plain_twins = self.plain_twins(module, function);
        forward::take_sides(module, function, &direction, &mut sides, plain_twins)?;
        Ok(sides.next)
    }
}

/// Makes each length a call that takes its guide too, so that the passes keep the two together.
fn hide_lengths(module: &mut Module, function: &mut Function, guides: &Guides) -> Vec<FunctionId> {
    let mut stand_ins = Vec::new();
    let mut body = std::mem::take(&mut function.body);
    body.walk_mut(&mut |inst| {
        let Some(guide) = inst.results.first().and_then(|result| guides.get(result)) else { return };
        let mut b = Builder::new(Function::new("length", inst.span, function.origin));
        let params: Vec<Value> =
            inst.args.iter().chain(guide).map(|&arg| b.param(function.ty(arg))).collect();
        let length = b.value(inst.op.clone(), &params[..guide.len()], function.ty(inst.results[0]));
        let stand_in = module.functions.alloc(b.finish(vec![length]));
        inst.op = Op::Call(stand_in);
        inst.args.extend(guide.iter().copied());
        stand_ins.push(stand_in);
    });
    function.body = body;
    stand_ins
}

fn reveal_lengths(function: &mut Function, stand_ins: &[FunctionId]) -> Guides {
    let mut guides = Guides::default();
    function.body.walk_mut(&mut |inst| {
        if matches!(inst.op, Op::Call(callee) if stand_ins.contains(&callee)) {
            let count = inst.args.len() / 2;
            guides.insert(inst.results[0], inst.args.drain(count..).collect());
            inst.op = if count == 1 { Op::Unary(Unary::Abs) } else { Op::Norm };
        }
    });
    guides
}

/// A copy for running again: it prints nothing, and takes no branch that would have ended the first run.
fn silenced(module: &Module, original: &Function) -> Function {
    let mut function = original.clone();
    let [no, yes] = [false, true].map(|answer| function.intern(Constant::bool(answer)));
    let stops = |region: &Region| {
        region.insts.iter().any(|inst| matches!(&inst.op, Op::Host(name) if STOPS.contains(&&**name)))
    };
    function.body.walk_mut(&mut |inst| match inst.op {
        Op::Debugging => (inst.op, inst.args) = (Op::Select, [no; 3][..].into()),
        Op::If if stops(&inst.regions[0]) => inst.args[0] = no,
        Op::If if stops(&inst.regions[1]) => inst.args[0] = yes,
        _ => {}
    });
    optimize_with(module, &mut function, Settings::DIFFERENTIABLE);
    function
}

fn runs_once(function: &Function, lengths: &ValueSet) -> Diagnostic {
    let message = format!("a second derivative must run `{}` again, but it has side effects", function.name);
    Diagnostic::error(codes::NOT_REPEATABLE, message)
        .label(span_of_any(function, lengths), "finding the curvature where this is zero takes another run")
        .help("draw random numbers and change memory in the caller, and pass the values in")
}

impl Sides {
    /// The values whose tangents the pass needs.
    pub(crate) fn guides(&self) -> impl Iterator<Item = Value> {
        self.guides.values().flatten().copied()
    }

    /// If `inst` is a length, emits its one-sided version and its tangent, and says so.
    pub(crate) fn take(&mut self, b: &mut Builder, inst: &Inst, tangents: &mut Substitution) -> bool {
        let Some(guide) = inst.results.first().and_then(|result| self.guides.remove(result)) else {
            return false;
        };
        let change =
            |value: &Value| tangents.get(value).copied().unwrap_or_else(|| zero_derivative(b, *value));
        let changes: Vec<Value> = guide.iter().map(change).collect();
        let sign = convert_like(b, self.sign, changes[0]);
        let heading: Vec<Value> =
            changes.iter().map(|&change| b.binary(Binary::Multiply, sign, change)).collect();

        let (result, mut plain) = (inst.results[0], inst.clone());
        let length = b.values_like(&[result])[0];
        plain.results[0] = length;
        b.push(plain.clone());

        let fixed: Vec<Value> = heading.iter().map(|&x| b.unary(Unary::Detach, x)).collect();
        let mut linear = b.number_like(sign, 0.0);
        for (position, &component) in inst.args.iter().enumerate() {
            let (cosine, component) = (norm::slope(b, &fixed, position), widen(b, component));
            let term = b.binary(Binary::Multiply, cosine, component);
            linear = b.binary(Binary::Add, linear, term);
        }
        let linear = convert_like(b, linear, result);
        let speed = b.value(Op::Norm, &changes, b.ty(sign));
        let (is_zero, moves) =
            (b.compare_with(Compare::Equal, length, 0.0), b.compare_with(Compare::Greater, speed, 0.0));
        let leaves_zero = b.binary(Binary::And, is_zero, moves);
        b.define(result, Op::Select, &[leaves_zero, linear, length]);

        if let Some(mut tangent) = rules::tangent(b, &plain, tangents) {
            if guide[..] == inst.args[..] {
                let growth = b.binary(Binary::Multiply, sign, speed);
                tangent = b.select(is_zero, growth, tangent);
            }
            tangents.insert(result, tangent);
        }
        self.next.extend([(length, heading), (speed, changes)]);
        true
    }
}
