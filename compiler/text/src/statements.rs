//! Definitions, branches and loops. What a region yields or carries lives in a variable.

use crate::{Body, Expr, Names};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Constant, Function, Inst, Item, Op, Region, Scalar, Value, substitute};
use rustc_hash::FxHashSet;
use std::fmt::{Display, Write};

/// A longer expression gets a name.
const MOST_INLINE_CHARACTERS: usize = 60;

pub type Written = Result<(), Diagnostic>;

/// A writer of one function. It supplies its language's types and instructions, and gets the rest.
pub trait Statements: Sized {
    fn source(&self) -> &Function;

    fn body(&self) -> &Body;

    fn body_mut(&mut self) -> &mut Body;

    fn names(&mut self) -> &mut Names;

    /// Of the value, or of what the place holds.
    fn type_of(&self, value: Value) -> String;

    fn literal(&self, constant: Constant) -> Expr;

    fn insts(&mut self, insts: &[Inst]) -> Written;

    /// What stands before a variable's first value.
    fn declaration(&self, ty: &str, name: &str, is_constant: bool) -> String {
        format!("{}{ty} {name}", if is_constant { "const " } else { "" })
    }

    fn before_counted_loop(&mut self) {}

    // A language that keeps its own mask of the lanes that run together replaces the next four.

    /// The condition of an `If`, and the lanes on its two sides unless they are the present ones.
    fn lanes_of_branch(&mut self, inst: &Inst) -> (Expr, Option<[Expr; 2]>) {
        (self.value(inst.decider()), None)
    }

    /// A variable for the lanes that are still in a loop, unless all stay to its end.
    fn lanes_of_loop(&mut self, _: &Inst) -> Option<Expr> {
        None
    }

    /// `condition`, which also takes the lanes that fail it out of that variable.
    fn stays(&self, _lanes: &Expr, condition: Expr) -> Expr {
        condition
    }

    /// Writes a nested block that only `lanes` reach, if there are any, or else the present ones.
    fn with_lanes<T>(&mut self, _lanes: Option<Expr>, write: impl FnOnce(&mut Self) -> T) -> T {
        self.nested(write)
    }

    fn line(&mut self, line: impl Display) {
        let Body { text, depth, .. } = self.body_mut();
        _ = writeln!(text, "{:indent$}{line}", "", indent = 4 * *depth);
    }

    /// Indents the lines that `write` adds.
    fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.body_mut().depth += 1;
        let result = write(self);
        self.body_mut().depth -= 1;
        result
    }

    fn scalar(&self, value: Value) -> Scalar {
        match self.source().ty(value).item() {
            Item::Scalar(scalar) => scalar,
            _ => unreachable!("the verifier allows only scalars here"),
        }
    }

    fn value(&self, value: Value) -> Expr {
        match self.source().constant(value) {
            Some(constant) => self.literal(constant),
            None => self.body().values.get(&value).expect("a value is defined before its use").clone(),
        }
    }

    fn values(&self, values: &[Value]) -> Vec<Expr> {
        values.iter().map(|&value| self.value(value)).collect()
    }

    fn is_used(&self, value: Value) -> bool {
        self.body().uses.all.contains(&value)
    }

    /// A new identifier: the user's name for `value`, or else `fallback`.
    fn name_for(&mut self, value: Value, fallback: &str) -> String {
        let given = self.source().value_name(value).cloned();
        self.names().fresh(given.as_deref().unwrap_or(fallback))
    }

    /// Lets `expr`, which must be cheap and keep its meaning, stand for `value`.
    fn alias(&mut self, value: Value, expr: Expr) {
        self.body_mut().values.insert(value, expr);
    }

    /// Evaluates `expr` here, for `value` if anything uses that.
    fn define(&mut self, value: Value, expr: Expr) {
        if !self.is_used(value) {
            return self.line(format_args!("{expr};"));
        }
        let name = self.name_for(value, "t");
        self.line(format!("{} = {expr};", self.declaration(&self.type_of(value), &name, true)));
        self.alias(value, Expr::primary(name));
    }

    /// As [`Self::define`], for an expression that depends on nothing but `operands`, and so may wait
    /// until its use.
    fn define_pure(&mut self, value: Value, expr: Expr, operands: &[Value]) {
        let waits = self.source().value_name(value).is_none()
            && (expr.is_plain() || !self.body().uses.pinned.contains(&value))
            && expr.to_string().len() <= MOST_INLINE_CHARACTERS;
        if waits {
            let reads = operands.iter().flat_map(|&operand| self.body().variables_in(operand)).collect();
            self.body_mut().inlined.insert(value, reads);
            self.alias(value, expr);
        } else if self.is_used(value) {
            self.define(value, expr);
        }
    }

    /// Evaluates `expr` here, into a new constant.
    fn hold(&mut self, name: &str, ty: &str, expr: impl Display) -> Expr {
        let name = self.names().fresh(name);
        self.line(format!("{} = {expr};", self.declaration(ty, &name, true)));
        Expr::primary(name)
    }

    /// Declares a variable that stands for `value`.
    fn variable(&mut self, value: Value, initial: Option<Value>) {
        let (ty, name) = (self.type_of(value), self.name_for(value, "t"));
        let declaration = self.declaration(&ty, &name, false);
        match initial {
            Some(initial) => self.line(format!("{declaration} = {};", self.value(initial))),
            None => self.line(format_args!("{declaration};")),
        }
        self.alias(value, Expr::primary(name));
    }

    /// Gives each variable its value, all at once.
    fn assign(&mut self, variables: &[Value], values: &[Value]) {
        let (mut changed, mut assignments) = (FxHashSet::default(), Vec::new());
        for (&variable, &value) in variables.iter().zip(values).filter(|(variable, value)| variable != value)
        {
            let mut expr = self.value(value);
            if self.body().variables_in(value).iter().any(|read| changed.contains(read)) {
                expr = self.hold(&format!("next_{}", self.value(variable)), &self.type_of(value), expr);
            }
            changed.insert(variable);
            assignments.push(format!("{} = {expr};", self.value(variable)));
        }
        assignments.into_iter().for_each(|assignment| self.line(assignment));
    }

    fn branch(&mut self, inst: &Inst) -> Written {
        inst.results.iter().for_each(|&result| self.variable(result, None));
        let (condition, lanes) = self.lanes_of_branch(inst);
        let has_code = |region: &Region| !region.insts.is_empty() || !region.yields.is_empty();
        let mut opened = false;
        for (side, region) in inst.regions.iter().enumerate().filter(|(_, region)| has_code(region)) {
            match (side, opened) {
                (0, _) => self.line(format_args!("if ({condition}) {{")),
                (_, false) => self.line(format_args!("if ({}) {{", condition.prefixed("!"))),
                (_, true) => self.line("} else {"),
            }
            opened = true;
            self.with_lanes(lanes.as_ref().map(|lanes| lanes[side].clone()), |writer| {
                writer.insts(&region.insts).map(|()| writer.assign(&inst.results, &region.yields))
            })?;
        }
        if opened {
            self.line("}");
        }
        Ok(())
    }

    fn repetition(&mut self, inst: &Inst) -> Written {
        let (region, counted) = (&inst.regions[0], inst.op == Op::Repeat);
        for (initial, parameter, _, result) in inst.carried() {
            self.variable(parameter, Some(initial));
            self.alias(result, self.value(parameter));
        }
        let (carried, next) =
            (&region.params[usize::from(counted)..], &region.yields[usize::from(!counted)..]);
        let lanes = self.lanes_of_loop(inst);
        let stays = |writer: &Self, condition: Expr| match &lanes {
            Some(lanes) => writer.stays(lanes, condition),
            None => condition,
        };
        if counted {
            let step = Expr::primary(self.name_for(region.params[0], "step"));
            let runs = stays(self, step.infix("<", &self.value(inst.args[0])));
            let counter = self.declaration(&self.type_of(region.params[0]), &step.to_string(), false);
            self.before_counted_loop();
            self.line(format_args!("for ({counter} = 0; {runs}; {step}++) {{"));
            self.alias(region.params[0], step);
        } else {
            self.line("while (true) {");
        }
        self.with_lanes(lanes.clone(), |writer| {
            if let Some((branch, before)) =
                region.insts.split_last().filter(|(last, _)| lanes.is_none() && is_while(inst, last))
            {
                return writer.insts(before).and_then(|()| writer.tested_step(branch, carried, next));
            }
            writer.insts(&region.insts)?;
            let again = (!counted).then(|| writer.hold("again", "bool", writer.value(region.yields[0])));
            writer.assign(carried, next);
            if let Some(again) = again {
                writer.line(format!("if ({}) {{ break; }}", stays(writer, again).prefixed("!")));
            }
            Written::Ok(())
        })?;
        self.line("}");
        Ok(())
    }

    /// Leaves at the test itself. A compiler may keep both the branch and a second test at the end of each step.
    fn tested_step(&mut self, branch: &Inst, carried: &[Value], next: &[Value]) -> Written {
        let [staying, leaving] = [0, 1].map(|side| {
            let (mut next, yields) = (next.to_vec(), branch.regions[side].yields.iter().copied());
            substitute(&mut next, &branch.results.iter().copied().zip(yields).collect());
            next
        });
        self.line(format!("if ({}) {{", self.value(branch.args[0]).prefixed("!")));
        self.nested(|writer| {
            writer.assign(carried, &leaving);
            writer.line("break;");
        });
        self.line("}");
        self.insts(&branch.regions[0].insts).map(|()| self.assign(carried, &staying))
    }
}

/// Whether `last` is the body of a `while` loop: it runs exactly in the steps that stay.
fn is_while(looping: &Inst, last: &Inst) -> bool {
    looping.op == Op::Loop
        && last.op == Op::If
        && last.args[0] == looping.decider()
        && last.regions[1].insts.is_empty()
}
