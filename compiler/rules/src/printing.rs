//! Printing, and at times assertions, are left out of a shader. Their arguments go with them, so those
//! must change nothing.

use crate::codes;
use crate::host_only::Obstacle;
use crate::placement::{Side, live_insts};
use dreamc_diagnostics::{Diagnostic, Origin, Severity};
use dreamc_ir::{Function, FunctionId, Inst, Module, Op, Value, any_inst, walk};
use dreamc_passes::{Places, written_buffers};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many places the note points at.
const SHOWN: usize = 3;

/// What stays in shaders of their printing and assertions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Debugging {
    /// For a host that is no Dream program.
    Nothing,
    #[default]
    Assertions,
    /// For `--checked`, which also keeps every operation that may fault.
    All,
}

pub(crate) fn check(module: &Module, in_shaders: &[FunctionId], kept: Debugging) -> Vec<Diagnostic> {
    let mut writes = Writes { module, known: FxHashMap::default() };
    let (mut diagnostics, mut sites) = (Vec::new(), Vec::new());
    for &id in in_shaders {
        let function = &module.functions[id];
        let branches = printing_branches(function);
        if branches.is_empty() {
            continue;
        }
        let places = Places::of(function, &function.body.insts);
        for branch in branches {
            let asserts = any_inst(&branch.regions[0].insts, |inst| module.assertion(inst).is_some());
            if function.origin == Origin::User
                && (kept == Debugging::Nothing || kept == Debugging::Assertions && !asserts)
            {
                sites.push(branch.span);
            }
            let changes = writes.of(function, &places, &branch.regions[0].insts);
            let changed = match () {
                () if changes.device_memory => "a buffer or workgroup memory",
                () if !changes.places.is_empty() || !branch.results.is_empty() => "a variable",
                () => continue,
            };
            let message = format!("the arguments of printing or an assertion in a shader change {changed}");
            let error = Diagnostic::error(codes::PRINTING_HAS_EFFECTS, message)
                .label(branch.span, "a GPU may leave all of this out, and would compute something else")
                .help("compute the value in a `let` first");
            diagnostics.push(error);
        }
    }
    sites.sort_unstable();
    sites.dedup();
    if !sites.is_empty() && diagnostics.is_empty() {
        let message = match kept {
            Debugging::Nothing => {
                "printing and assertions are left out of shaders that another language runs"
            }
            _ => "printing is left out of shaders",
        };
        let note = Diagnostic::new(Severity::Note, codes::PRINTING_LEFT_OUT, message)
            .help("`dreamc run --checked` runs all of a shader, on the CPU device");
        diagnostics.push(sites.iter().take(SHOWN).fold(note, |note, &span| note.label(span, "left out")));
    }
    diagnostics
}

/// Checks a shader whose assertions have become ordinary code, with their calls inlined.
pub fn check_assertions(module: &Module, function: &Function) -> Result<(), Diagnostic> {
    let obstacle = |inst: &Inst| match inst.op {
        Op::Call(callee) => {
            Some((format!("`{}`, which is recursive", module.functions[callee].name), "write it as a loop"))
        }
        _ => Obstacle::in_shader(module, function, inst).map(|obstacle| obstacle.describe()),
    };
    let found =
        live_insts(function, Side::Shader).into_iter().find_map(|inst| Some((inst.span, obstacle(inst)?)));
    found.map_or(Ok(()), |(span, (what, help))| {
        Err(Diagnostic::error(codes::HOST_ONLY, format!("an assertion in a shader cannot test {what}"))
            .label(span, "the device tests the condition, and this works only on the host")
            .help(help))
    })
}

fn printing_branches(function: &Function) -> Vec<&Inst> {
    let (mut tests, mut branches) = (FxHashSet::default(), Vec::new());
    for inst in live_insts(function, Side::Shader) {
        match inst.op {
            Op::Debugging => tests.extend(inst.results.iter().copied()),
            Op::If if tests.contains(&inst.args[0]) => branches.push(inst),
            _ => {}
        }
    }
    branches
}

/// What some instructions change that outlives them, apart from the heap.
#[derive(Clone, Default)]
struct Changes {
    device_memory: bool,
    places: FxHashSet<Value>,
}

struct Writes<'a> {
    module: &'a Module,
    known: FxHashMap<FunctionId, Changes>,
}

impl Writes<'_> {
    fn of(&mut self, function: &Function, places: &Places, insts: &[Inst]) -> Changes {
        let mut changes = Changes::default();
        walk(insts, &mut |inst| match &inst.op {
            op if matches!(op, Op::Barrier(_)) || written_buffers(function, inst).next().is_some() => {
                changes.device_memory = true
            }
            Op::Store => changes.places.extend([places.root(inst.args[0])]),
            Op::Call(callee) => {
                let within = self.of_function(*callee);
                changes.device_memory |= within.device_memory;
                let passed = self.module.functions[*callee].body.params.iter().zip(&inst.args);
                let written = passed.filter(|(param, _)| within.places.contains(param));
                changes.places.extend(written.map(|(_, &argument)| places.root(argument)));
            }
            Op::Differentiate(request) if request.mode == dreamc_ir::Mode::Backward => {
                let shadows = &inst.args[request.roles.len()..];
                changes.device_memory |=
                    shadows.iter().any(|&shadow| function.ty(shadow).as_buffer().is_some());
            }
            _ => {}
        });
        for inst in insts {
            inst.for_each_definition(&mut |value| _ = changes.places.remove(&value));
        }
        changes
    }

    fn of_function(&mut self, id: FunctionId) -> Changes {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        // A recursive call adds nothing to what the function does itself.
        self.known.insert(id, Changes::default());
        let function = &self.module.functions[id];
        let changes = self.of(function, &Places::of(function, &function.body.insts), &function.body.insts);
        self.known.insert(id, changes.clone());
        changes
    }
}
