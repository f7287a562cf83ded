//! A random kernel: its text and its smaller relatives. Each leaf also holds what it does.

use super::machine::Thread;
use super::memory::{Number, Pointer};
use super::variables::{BUFFERS, LOCALS, READ_ONLY, WORKGROUP_ARRAYS, named, slot};
use crate::support::{Shrinkable, smaller};
use std::rc::Rc;

/// A piece of Dream, and what it gives in one thread. `#` in its text stands for the kernel's number.
#[derive(Clone)]
pub struct Code<T> {
    pub text: String,
    pub run: Rc<dyn Fn(&Thread) -> T>,
}

pub fn code<T>(text: impl Into<String>, run: impl Fn(&Thread) -> T + 'static) -> Code<T> {
    Code { text: text.into(), run: Rc::new(run) }
}

/// A scalar of any type. A `bool` is 0 or 1.
pub type Expression = Code<Number>;
pub type Place = Code<Pointer>;
/// What the threads of a workgroup that reach a statement do there.
type Action = Rc<dyn Fn(&[&Thread])>;

#[derive(Clone)]
pub enum Statement {
    Simple(String, Action),
    /// An `if` or a `switch`. Each arm has the line that opens it.
    Branch {
        choice: Code<usize>,
        arms: Vec<(String, Vec<Statement>)>,
    },
    /// `steps` gives the values of its counter, and its text opens the loop. `depth` counts those around it.
    Loop {
        depth: usize,
        steps: Code<Vec<f64>>,
        body: Vec<Statement>,
        end: String,
    },
}

impl Statement {
    /// One that each thread runs by itself.
    pub fn each(text: impl Into<String>, run: impl Fn(&Thread) + 'static) -> Self {
        Self::together(text, move |threads| threads.iter().for_each(|thread| run(thread)))
    }

    pub fn together(text: impl Into<String>, run: impl Fn(&[&Thread]) + 'static) -> Self {
        Self::Simple(text.into(), Rc::new(run))
    }

    pub fn text(&self) -> String {
        match self {
            Self::Simple(text, _) => text.clone(),
            Self::Branch { arms, .. } => {
                arms.iter().map(|(head, body)| format!("{head}\n{}", block(body))).collect::<String>() + "}"
            }
            Self::Loop { steps, body, end, .. } => format!("{}\n{}{end}", steps.text, block(body)),
        }
    }
}

impl Shrinkable for Statement {
    fn blocks(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::Simple(..) => Vec::new(),
            Self::Branch { arms, .. } => arms.iter_mut().map(|(_, body)| body).collect(),
            Self::Loop { body, .. } => vec![body],
        }
    }

    fn is_branch(&self) -> bool {
        matches!(self, Self::Branch { .. })
    }
}

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn block(statements: &[Statement]) -> String {
    statements.iter().map(|statement| indented(&statement.text())).collect()
}

fn mentions(text: &str, name: &str) -> bool {
    text.split(|letter: char| !letter.is_ascii_alphanumeric()).any(|word| word == name)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Shader,
    Helper,
    /// What the shader differentiates.
    Objective,
    /// A helper of that.
    Term,
}

impl Role {
    pub fn is_differentiable(self) -> bool {
        matches!(self, Self::Objective | Self::Term)
    }

    /// The locals that are parameters, and whether each is a `ref`.
    pub fn parameters(self) -> &'static [(&'static str, bool)] {
        match self {
            Self::Shader => &[],
            Self::Helper => &[("i0", true), ("i1", true), ("f0", true), ("ns", true), ("s", false)],
            Self::Objective => &[("f0", false), ("v", false)],
            Self::Term => &[("f0", true), ("s", true), ("v", false)],
        }
    }

    /// The buffers that follow them, in a function that is no shader.
    pub fn buffers(self) -> &'static [&'static str] {
        if self == Self::Helper { &["fsrc", "src", "fsum", "out"] } else { &["fsrc", "src"] }
    }
}

#[derive(Clone)]
pub struct Function {
    pub role: Role,
    /// The length of `fs`.
    pub cells: usize,
    pub body: Vec<Statement>,
    pub result: Option<Expression>,
}

impl Function {
    fn body_text(&self) -> String {
        let result = self.result.iter().map(|result| format!("    return {};\n", result.text));
        block(&self.body) + &result.collect::<String>()
    }
}

#[derive(Clone)]
pub struct Dispatch {
    pub groups: [usize; 3],
    /// The number of elements in each of `BUFFERS`.
    pub lengths: Vec<usize>,
    pub n: usize,
}

#[derive(Clone)]
pub struct Kernel {
    pub seed: u64,
    pub shape: [usize; 3],
    /// Each may call those before it. The last is the shader.
    pub functions: Vec<Function>,
    pub dispatches: Vec<Dispatch>,
}

impl Kernel {
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn shader(&self) -> &Function {
        self.functions.last().expect("a shader")
    }

    /// The positions in `BUFFERS` of those that the shader takes.
    pub fn buffers(&self) -> Vec<usize> {
        let body = self.shader().body_text();
        (0..BUFFERS.len()).filter(|&k| mentions(&body, BUFFERS[k].name)).collect()
    }

    /// The shader `kernelSEED`, and the functions that it calls.
    pub fn text(&self) -> String {
        let mut text = self.function_text(self.functions.len() - 1);
        for k in (0..self.functions.len() - 1).rev() {
            if text.contains(&format!("h{k}_#")) {
                text = self.function_text(k) + &text;
            }
        }
        text.replace('#', &self.seed.to_string())
    }

    fn function_text(&self, position: usize) -> String {
        let function = &self.functions[position];
        let (role, body, [x, y, z]) = (function.role, function.body_text(), self.shape);
        let buffer = |name: &str| format!("{name}: GpuBuffer<{}>", named(name).element);
        let local = |&(name, is_ref): &(&str, bool)| {
            format!("{}{name}: {}", if is_ref { "ref " } else { "" }, LOCALS[slot(name)].ty)
        };
        let mut parameters: Vec<_> = role.parameters().iter().map(local).collect();
        match role {
            Role::Shader => parameters.extend(self.buffers().into_iter().map(|k| {
                format!("{}{}", if k < READ_ONLY { "@readonly " } else { "" }, buffer(BUFFERS[k].name))
            })),
            _ => parameters.extend(role.buffers().iter().map(|name| buffer(name))),
        }
        parameters.push("n: int, z: int".to_owned());
        let parameters = parameters.join(", ");
        let mut text = match role {
            Role::Shader => format!("@compute({x}, {y}, {z})\nfun kernel#({parameters}): void"),
            Role::Helper => format!("fun h{position}_#({parameters}): int"),
            _ => format!("@differentiable\nfun h{position}_#({parameters}): float"),
        };
        text += &format!(
            " {{
    let (x, y, l, w) = (global_id().x, global_id().y, (int)local_index(), workgroup_id().x);
    let g = x + workgroup_count().x * {x} * (y + workgroup_count().y * {y} * global_id().z);\n"
        );
        for local in LOCALS.iter().filter(|local| mentions(&body, local.name)) {
            if role.parameters().iter().all(|parameter| parameter.0 != local.name) {
                let declaration = format!("    let {}: {} = {};\n", local.name, local.ty, local.text);
                text += &declaration.replace("CELLS", &function.cells.to_string());
            }
        }
        for array in WORKGROUP_ARRAYS.iter().filter(|array| mentions(&body, array.name)) {
            let length = array.needed(self.size()).expect("a known length");
            text += &format!("    let {} = workgroup_array<{}>({length});\n", array.name, array.element);
        }
        text + &body + "}\n\n"
    }

    /// Each kernel that has one dispatch or statement fewer, or one branch replaced by an arm.
    pub fn smaller(&self) -> Vec<Self> {
        let mut found = Vec::new();
        if self.dispatches.len() > 1 {
            found.extend(
                self.dispatches.chunks(1).map(|one| Self { dispatches: one.to_vec(), ..self.clone() }),
            );
        }
        for (k, function) in self.functions.iter().enumerate().rev() {
            for body in smaller(&function.body) {
                let mut kernel = self.clone();
                kernel.functions[k].body = body;
                found.push(kernel);
            }
        }
        let text = self.text();
        found.retain(|kernel| kernel.dispatches.len() < self.dispatches.len() || kernel.text() != text);
        found
    }
}
