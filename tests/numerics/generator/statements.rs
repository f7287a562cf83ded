//! Random statements and functions.

use super::Generator;
use super::tree::{FIRST_FREE_SLOT, Function, Kind, LoopForm, Statement, VARIABLES, Value, code};
use crate::support::Random;

const KINDS: [Kind; 5] = [Kind::Float, Kind::Float, Kind::Vector, Kind::Body, Kind::Array];
const FORMS: [LoopForm; 5] =
    [LoopForm::Range, LoopForm::Rising, LoopForm::Falling, LoopForm::While, LoopForm::DoWhile];
const MAX_LOOP_DEPTH: usize = 3;

/// A helper with a random signature or, with no name, a function of `a`, `b` and `c`.
pub fn function(random: &mut Random, helpers: &[Function], name: Option<String>, budget: usize) -> Function {
    let (mut parameters, mut by_ref, mut result) = (vec![0, 1, 2], None, Some(Kind::Float));
    if name.is_some() {
        by_ref = random.one_in(2).then(|| 1 + random.below(VARIABLES.len() - 1));
        parameters =
            (0..VARIABLES.len()).filter(|&k| k == 0 || Some(k) != by_ref && random.one_in(4)).collect();
        result = (by_ref.is_none() || random.one_in(2)).then(|| random.pick(&KINDS));
    }
    let mut generator = Generator {
        random,
        helpers,
        result,
        kinds: Vec::new(),
        floats: Vec::new(),
        arrays: Vec::new(),
        counters: vec![("n".to_owned(), 0)],
        loops: Vec::new(),
        in_switch: false,
        next_slot: FIRST_FREE_SLOT,
        budget,
    };
    let is_parameter = |k: &usize| parameters.contains(k) || by_ref == Some(*k);
    (0..VARIABLES.len()).filter(is_parameter).for_each(|variable| generator.declare(variable));
    let mut locals = Vec::new();
    for variable in (0..VARIABLES.len()).filter(|k| !is_parameter(k)) {
        let is_needed =
            helpers.iter().any(|helper| helper.changed_kinds().any(|kind| kind == VARIABLES[variable].1));
        if !(is_needed && name.is_none() || generator.random.one_in(4)) {
            continue;
        }
        locals.push((variable, generator.built(VARIABLES[variable].1)));
        generator.declare(variable);
    }
    let mut body = Vec::new();
    while generator.budget > 0 {
        body.push(generator.statement());
    }
    let last = generator.result_value();
    Function { name: name.unwrap_or_default(), parameters, by_ref, result, locals, body, last }
}

impl Generator<'_> {
    fn declare(&mut self, variable: usize) {
        let (name, kind, slot) = VARIABLES[variable];
        self.kinds.push(kind);
        let fields: &[&str] = match kind {
            Kind::Float => &[""],
            Kind::Vector => &[".x", ".y", ".z"],
            Kind::Body => &[".mass", ".at.x", ".at.y"],
            Kind::Array => &[],
        };
        self.floats.extend(fields.iter().zip(slot..).map(|(field, slot)| (format!("{name}{field}"), slot)));
        match kind {
            Kind::Body => self.arrays.push(("body.trail".to_owned(), slot + 3, 3)),
            Kind::Array => self.arrays.push((name.to_owned(), slot, kind.leaves())),
            _ => {}
        }
    }

    fn result_value(&mut self) -> Value {
        match self.result {
            None => code("", |_| Vec::new()),
            Some(Kind::Float) => self.summary(),
            Some(kind) => self.value(kind),
        }
    }

    fn slots(&mut self, count: usize) -> usize {
        self.next_slot += count;
        self.next_slot - count
    }

    fn block(&mut self) -> Vec<Statement> {
        (0..1 + self.random.below(3)).map(|_| self.statement()).collect()
    }

    fn statement(&mut self) -> Statement {
        self.budget = self.budget.saturating_sub(1);
        let callee = self.random.below(self.helpers.len().max(1));
        let can_call = self
            .helpers
            .get(callee)
            .is_some_and(|helper| helper.changed_kinds().all(|kind| self.kinds.contains(&kind)));
        match self.random.below(if self.budget == 0 { 6 } else { 20 }) {
            6 => {
                let kind = self.random.pick(&self.kinds);
                Statement::Assign(self.target(kind), self.built(kind))
            }
            7 | 8 => self.scope(),
            9 | 10 => {
                let (condition, then) = (self.condition(1), self.block());
                Statement::If(condition, then, if self.random.one_in(2) { self.block() } else { Vec::new() })
            }
            11 => {
                let was_in_switch = std::mem::replace(&mut self.in_switch, true);
                let switch =
                    Statement::Switch(self.index(4), (0..3).map(|_| vec![self.statement()]).collect());
                self.in_switch = was_in_switch;
                switch
            }
            12..=15 if self.loops.len() < MAX_LOOP_DEPTH => self.repetition(),
            16 | 17 if !self.loops.is_empty() || self.random.one_in(3) => self.exit(),
            4 | 5 | 18 | 19 if can_call => self.call(callee),
            _ => {
                let target = self.target(Kind::Float);
                let value = self.update(&target);
                Statement::Assign(target, value)
            }
        }
    }

    fn scope(&mut self) -> Statement {
        let (floats, arrays) = (self.floats.len(), self.arrays.len());
        let len = self.random.pick(&[1, 1, 2, 4]);
        let slot = self.slots(len);
        let name = format!("t{slot}");
        let (declaration, value) = match len {
            1 => (name.clone(), self.built(Kind::Float)),
            _ => (format!("{name}: [float; {len}]"), self.array(len)),
        };
        // Listed several times, so that the block is likely to use it.
        match len {
            1 => self.floats.extend(vec![(name, slot); 4]),
            _ => self.arrays.extend(vec![(name, slot, len); 4]),
        }
        let body = self.block();
        self.floats.truncate(floats);
        self.arrays.truncate(arrays);
        Statement::Scope { declaration, slot, value, body }
    }

    fn repetition(&mut self) -> Statement {
        let (form, slot, condition) = (self.random.pick(&FORMS), self.slots(1), self.condition(1));
        // Some loops are long enough to fill their checkpoints several times.
        let count = match self.loops.is_empty() && self.random.one_in(4) {
            true => code("(23 * n)", |frame| 23 * frame.slots[0] as usize),
            false => self.count(),
        };
        self.counters.push((format!("i{slot}"), slot));
        self.loops.push(slot);
        let was_in_switch = std::mem::replace(&mut self.in_switch, false);
        let body = self.block();
        self.in_switch = was_in_switch;
        self.loops.pop();
        self.counters.pop();
        Statement::Loop { form, slot, count, condition, body }
    }

    /// A way out, under a condition and perhaps after other statements.
    fn exit(&mut self) -> Statement {
        let mut then = if self.random.one_in(3) { vec![self.statement()] } else { Vec::new() };
        if self.loops.is_empty() || self.random.one_in(4) {
            then.push(Statement::Return(self.result_value()));
        } else {
            let label = self.random.pick(&self.loops);
            let is_named = self.in_switch || self.loops.last() != Some(&label);
            then.push(if self.random.one_in(2) {
                Statement::Break(label, is_named)
            } else {
                Statement::Continue(label, is_named)
            });
        }
        Statement::If(self.condition(1), then, Vec::new())
    }

    fn call(&mut self, callee: usize) -> Statement {
        let helper = &self.helpers[callee];
        let index = self.index(5);
        Statement::Call {
            target: helper.result.map(|kind| self.target(kind)),
            callee,
            arguments: helper.parameters.iter().map(|&variable| self.value(VARIABLES[variable].1)).collect(),
            by_ref: helper.by_ref.map(|variable| self.target(VARIABLES[variable].1)),
            n: index,
        }
    }
}
