//! A random program: its text, its value, and its smaller relatives.

use crate::support::{Shrinkable, smaller};
use std::fmt::Write;
use std::rc::Rc;

/// The most statements that one evaluation may run.
const MAX_STEPS: usize = 2500;
pub const SLOTS: usize = 256;

/// What an evaluation learns about how far `float` arithmetic can be trusted to follow it.
#[derive(Default)]
pub struct Trace {
    /// A hash of every decision.
    pub path: u64,
    /// Whether a decision was close, a value was large, or the run was long.
    pub is_fragile: bool,
    steps: usize,
}

impl Trace {
    /// Decides on the sign of `gap`.
    pub fn decide(&mut self, gap: f64) -> bool {
        self.is_fragile |= gap.abs() < 2e-3;
        self.path = self.path.wrapping_mul(0x100_0000_01b3) ^ (1 + u64::from(gap > 0.0));
        gap > 0.0
    }

    /// For `abs`, `min` and the like, which an exact tie that lasts does no harm.
    pub fn bend(&mut self, gap: f64) {
        if gap != 0.0 {
            self.decide(gap);
        }
    }
}

/// The variables of one call. Integers are held as floats.
pub struct Frame<'a> {
    pub slots: [f64; SLOTS],
    pub trace: &'a mut Trace,
}

/// An expression: its text, and what it computes.
#[derive(Clone)]
pub struct Code<T> {
    pub text: String,
    pub run: Rc<dyn Fn(&mut Frame) -> T>,
}

pub fn code<T>(text: impl Into<String>, run: impl Fn(&mut Frame) -> T + 'static) -> Code<T> {
    Code { text: text.into(), run: Rc::new(run) }
}

/// The leaves of a value.
pub type Value = Code<Vec<f64>>;
/// The first slot of something that can be assigned.
pub type Target = Code<usize>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Float,
    Vector,
    Body,
    Array,
}

impl Kind {
    pub fn text(self) -> &'static str {
        ["float", "GpuVec3", "Body", "[float; 5]"][self as usize]
    }

    pub fn leaves(self) -> usize {
        [1, 3, 6, 5][self as usize]
    }
}

/// The variables that a function may have: name, kind and first slot. `n` is in slot 0.
pub const VARIABLES: [(&str, Kind, usize); 6] = [
    ("a", Kind::Float, 1),
    ("b", Kind::Float, 2),
    ("c", Kind::Float, 3),
    ("v", Kind::Vector, 4),
    ("body", Kind::Body, 7),
    ("cells", Kind::Array, 13),
];
pub const FIRST_FREE_SLOT: usize = 18;

#[derive(Clone, Copy, PartialEq)]
pub enum LoopForm {
    Range,
    Rising,
    Falling,
    While,
    DoWhile,
}

#[derive(Clone)]
pub enum Statement {
    Assign(Target, Value),
    /// A block that starts by declaring a variable.
    Scope {
        declaration: String,
        slot: usize,
        value: Value,
        body: Vec<Statement>,
    },
    If(Code<bool>, Vec<Statement>, Vec<Statement>),
    Switch(Code<usize>, Vec<Vec<Statement>>),
    /// Its label and its counter are named after `slot`. `While` and `DoWhile` also test `condition`.
    Loop {
        form: LoopForm,
        slot: usize,
        count: Code<usize>,
        condition: Code<bool>,
        body: Vec<Statement>,
    },
    /// With the slot of its loop, and whether it names that.
    Break(usize, bool),
    Continue(usize, bool),
    Return(Value),
    Call {
        target: Option<Target>,
        callee: usize,
        arguments: Vec<Value>,
        by_ref: Option<Target>,
        n: Code<usize>,
    },
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// Positions in `VARIABLES`.
    pub parameters: Vec<usize>,
    pub by_ref: Option<usize>,
    pub result: Option<Kind>,
    /// The other variables, with their first values.
    pub locals: Vec<(usize, Value)>,
    pub body: Vec<Statement>,
    pub last: Value,
}

impl Function {
    /// What its caller needs variables of: its result and its `ref` parameter.
    pub fn changed_kinds(&self) -> impl Iterator<Item = Kind> {
        self.result.into_iter().chain(self.by_ref.map(|variable| VARIABLES[variable].1))
    }
}

#[derive(Clone)]
pub struct Program {
    pub functions: Vec<Function>,
}

enum Flow {
    Break(usize),
    Continue(usize),
    Return(Vec<f64>),
}

impl Frame<'_> {
    fn write(&mut self, slot: usize, leaves: &[f64]) {
        self.trace.is_fragile |= leaves.iter().any(|leaf| leaf.abs() > 100.0 || leaf.is_nan());
        self.slots[slot..slot + leaves.len()].copy_from_slice(leaves);
    }
}

impl Program {
    pub fn evaluate(&self, at: [f64; 3], n: i32, trace: &mut Trace) -> f64 {
        let arguments = at.map(|x| vec![x]).to_vec();
        self.call(self.functions.len() - 1, arguments, n.into(), trace).0.first().copied().unwrap_or(f64::NAN)
    }

    /// The result, and the `ref` parameter, which is the last of `arguments`.
    fn call(
        &self,
        callee: usize,
        arguments: Vec<Vec<f64>>,
        n: f64,
        trace: &mut Trace,
    ) -> (Vec<f64>, Vec<f64>) {
        let function = &self.functions[callee];
        let mut frame = Frame { slots: [n; SLOTS], trace };
        for (&variable, leaves) in function.parameters.iter().chain(&function.by_ref).zip(arguments) {
            frame.write(VARIABLES[variable].2, &leaves);
        }
        for (variable, value) in &function.locals {
            let leaves = (value.run)(&mut frame);
            frame.write(VARIABLES[*variable].2, &leaves);
        }
        let result = match self.run(&function.body, &mut frame) {
            Err(Flow::Return(leaves)) => leaves,
            _ => (function.last.run)(&mut frame),
        };
        let changed = function.by_ref.map(|variable| VARIABLES[variable]);
        (
            result,
            changed.map_or(Vec::new(), |(_, kind, slot)| frame.slots[slot..slot + kind.leaves()].to_vec()),
        )
    }

    fn run(&self, statements: &[Statement], frame: &mut Frame) -> Result<(), Flow> {
        statements.iter().try_for_each(|statement| self.step(statement, frame))
    }

    fn step(&self, statement: &Statement, frame: &mut Frame) -> Result<(), Flow> {
        frame.trace.steps += 1;
        if frame.trace.steps > MAX_STEPS {
            frame.trace.is_fragile = true;
            return Err(Flow::Return(Vec::new()));
        }
        match statement {
            Statement::Assign(target, value) => {
                let (slot, leaves) = ((target.run)(frame), (value.run)(frame));
                frame.write(slot, &leaves);
            }
            Statement::Scope { slot, value, body, .. } => {
                let leaves = (value.run)(frame);
                frame.write(*slot, &leaves);
                self.run(body, frame)?;
            }
            Statement::If(condition, then, otherwise) => {
                self.run(if (condition.run)(frame) { then } else { otherwise }, frame)?
            }
            Statement::Switch(subject, cases) => {
                self.run(&cases[(subject.run)(frame).min(cases.len() - 1)], frame)?
            }
            Statement::Loop { form, slot, count, condition, body } => {
                let count = (count.run)(frame);
                for step in 0..count.max(usize::from(*form == LoopForm::DoWhile)) {
                    let is_tested = *form == LoopForm::While || *form == LoopForm::DoWhile && step > 0;
                    if is_tested && !(condition.run)(frame) {
                        break;
                    }
                    frame.slots[*slot] = match form {
                        LoopForm::Range | LoopForm::Rising => step,
                        LoopForm::Falling => count - step,
                        LoopForm::While | LoopForm::DoWhile => step + 1,
                    } as f64;
                    match self.run(body, frame) {
                        Err(Flow::Break(label)) if label == *slot => break,
                        Err(Flow::Continue(label)) if label == *slot => {}
                        other => other?,
                    }
                }
            }
            Statement::Break(label, _) => return Err(Flow::Break(*label)),
            Statement::Continue(label, _) => return Err(Flow::Continue(*label)),
            Statement::Return(value) => return Err(Flow::Return((value.run)(frame))),
            Statement::Call { target, callee, arguments, by_ref, n } => {
                let target = target.as_ref().map(|target| (target.run)(frame));
                let mut arguments: Vec<_> = arguments.iter().map(|argument| (argument.run)(frame)).collect();
                let lent = by_ref.as_ref().map(|place| (place.run)(frame));
                let kind = self.functions[*callee].by_ref.map(|variable| VARIABLES[variable].1);
                arguments.extend(
                    lent.zip(kind).map(|(slot, kind)| frame.slots[slot..slot + kind.leaves()].to_vec()),
                );
                let (result, changed) = self.call(*callee, arguments, (n.run)(frame) as f64, frame.trace);
                lent.into_iter().for_each(|slot| frame.write(slot, &changed));
                target.into_iter().for_each(|slot| frame.write(slot, &result));
            }
        }
        Ok(())
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for function in &self.functions {
            let declare =
                |&variable: &usize| format!("{}: {}", VARIABLES[variable].0, VARIABLES[variable].1.text());
            let by_ref = function.by_ref.iter().map(|variable| format!("ref {}", declare(variable)));
            let parameters: Vec<_> = function.parameters.iter().map(declare).chain(by_ref).collect();
            let result = function.result.map_or("void", Kind::text);
            let _ = writeln!(
                text,
                "@differentiable\nfun {}({}, n: int): {result} {{",
                function.name,
                parameters.join(", ")
            );
            for (variable, value) in &function.locals {
                let _ = writeln!(text, "    let {} = {};", declare(variable), value.text);
            }
            let _ = writeln!(text, "{}    return {};\n}}", self.block(&function.body), function.last.text);
        }
        text
    }

    fn block(&self, statements: &[Statement]) -> String {
        let lines = statements
            .iter()
            .flat_map(|it| self.show(it).lines().map(|line| format!("    {line}\n")).collect::<Vec<_>>());
        lines.collect()
    }

    fn show(&self, statement: &Statement) -> String {
        let jump = |word, label: &usize, is_named: &bool| {
            if *is_named { format!("{word} loop{label};") } else { format!("{word};") }
        };
        match statement {
            Statement::Assign(target, value) => match value.text.strip_prefix(&format!("{} + ", target.text))
            {
                Some(added) => format!("{} += {added};", target.text),
                None => format!("{} = {};", target.text, value.text),
            },
            Statement::Scope { declaration, value, body, .. } => {
                format!("let {declaration} = {};\n{{\n{}}}", value.text, self.block(body))
            }
            Statement::If(condition, then, otherwise) if otherwise.is_empty() => {
                format!("if {} {{\n{}}}", condition.text, self.block(then))
            }
            Statement::If(condition, then, otherwise) => {
                format!(
                    "if {} {{\n{}}} else {{\n{}}}",
                    condition.text,
                    self.block(then),
                    self.block(otherwise)
                )
            }
            Statement::Switch(subject, cases) => {
                let label = |k| if k + 1 == cases.len() { "default".to_owned() } else { format!("case {k}") };
                let cases: String = cases
                    .iter()
                    .enumerate()
                    .map(|(k, body)| format!("{}:\n{}", label(k), self.block(body)))
                    .collect();
                format!("switch ({}) {{\n{cases}}}", subject.text)
            }
            Statement::Loop { form, slot, count, condition, body } => {
                let (i, count, condition, body) =
                    (format!("i{slot}"), &count.text, &condition.text, self.block(body));
                let label = if body.contains(&format!(" loop{slot};")) {
                    format!("loop{slot}: ")
                } else {
                    String::new()
                };
                match form {
                    LoopForm::Range => format!("{label}for (let {i} in 0..{count}) {{\n{body}}}"),
                    LoopForm::Rising => {
                        format!("{label}for (let {i} = 0; {i} < {count}; {i}++) {{\n{body}}}")
                    }
                    LoopForm::Falling => {
                        format!("{label}for (let {i} = {count}; {i} > 0; {i} -= 1) {{\n{body}}}")
                    }
                    LoopForm::While => format!(
                        "let {i} = 0;\n{label}while {i} < {count} && {condition} {{\n    {i}++;\n{body}}}"
                    ),
                    LoopForm::DoWhile => format!(
                        "let {i} = 0;\n{label}do {{\n    {i}++;\n{body}}} while {i} < {count} && {condition};"
                    ),
                }
            }
            Statement::Break(label, is_named) => jump("break", label, is_named),
            Statement::Continue(label, is_named) => jump("continue", label, is_named),
            Statement::Return(value) => format!("return {};", value.text),
            Statement::Call { target, callee, arguments, by_ref, n } => {
                let target = target.as_ref().map_or(String::new(), |target| format!("{} = ", target.text));
                let by_ref = by_ref.iter().map(|place| format!("ref {}", place.text));
                let arguments: Vec<_> = arguments.iter().map(|it| it.text.clone()).chain(by_ref).collect();
                format!("{target}{}({}, {});", self.functions[*callee].name, arguments.join(", "), n.text)
            }
        }
    }

    /// Each program that has one statement fewer, or one `if` replaced by a branch.
    pub fn smaller(&self) -> Vec<Program> {
        let with_body = |k: usize, body| {
            let mut program = self.clone();
            program.functions[k].body = body;
            program
        };
        let functions = self.functions.iter().enumerate().rev();
        functions
            .flat_map(|(k, function)| smaller(&function.body).into_iter().map(move |body| with_body(k, body)))
            .collect()
    }
}

impl Shrinkable for Statement {
    fn blocks(&mut self) -> Vec<&mut Vec<Statement>> {
        match self {
            Self::Scope { body, .. } | Self::Loop { body, .. } => vec![body],
            Self::If(_, then, otherwise) => vec![then, otherwise],
            Self::Switch(_, cases) => cases.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    fn is_branch(&self) -> bool {
        matches!(self, Self::If(..))
    }
}
