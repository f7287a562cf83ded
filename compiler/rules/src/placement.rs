//! A function runs on the host, in shaders or in both, whichever its body allows. This follows the
//! calls from each entry point to what does not belong on its side.

use crate::codes;
use crate::host_only::Obstacle;
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use dreamc_ir::{Differentiability, Function, FunctionId, Inst, Item, Module, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many calls of a chain are shown with their source lines.
const SHOWN_CALLS: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Host,
    Shader,
}

/// Visits the instructions that run on one side: a branch on `Debugging` or `OnHost` runs its first
/// region on the host and its second on a device.
pub(crate) fn live_insts(function: &Function, side: Side) -> Vec<&Inst> {
    fn collect<'a>(insts: &'a [Inst], side: Side, tests: &mut FxHashSet<Value>, live: &mut Vec<&'a Inst>) {
        for inst in insts {
            live.push(inst);
            let regions = match inst.op {
                Op::Debugging | Op::OnHost => {
                    tests.insert(inst.results[0]);
                    continue;
                }
                Op::If if tests.contains(&inst.args[0]) => &inst.regions[side as usize..][..1],
                _ => &inst.regions[..],
            };
            regions.iter().for_each(|region| collect(&region.insts, side, tests, live));
        }
    }
    let mut live = Vec::new();
    collect(&function.body.insts, side, &mut FxHashSet::default(), &mut live);
    live
}

/// Also gives the functions that shaders reach.
pub(crate) fn check(module: &Module) -> (Vec<Diagnostic>, Vec<FunctionId>) {
    let mut shaders = Walk::new(module, Side::Shader);
    module.shaders.iter().for_each(|shader| shaders.start(shader.function));
    module.exports.iter().for_each(|export| shaders.start(export.shader.function));
    let mut host = Walk::new(module, Side::Host);
    module.host_roots().for_each(|root| host.start(root));
    let mut reached: Vec<_> = shaders.verdicts.keys().map(|&(function, _)| function).collect();
    reached.sort_unstable();
    reached.dedup();
    shaders.diagnostics.extend(host.diagnostics);
    (shaders.diagnostics, reached)
}

#[derive(Clone)]
enum Verdict {
    Fine,
    Reported,
    /// In a library function, to be reported where the user calls it.
    Blocked(Obstacle),
}

/// A function in the chain of calls, and where it calls the next.
#[derive(Clone, Copy)]
struct Frame {
    function: FunctionId,
    call: Span,
}

struct Walk<'a> {
    module: &'a Module,
    side: Side,
    chain: Vec<Frame>,
    active: FxHashSet<FunctionId>,
    /// The declarations that have been reported for recursion.
    recursive: FxHashSet<Span>,
    /// For each function, called plainly or under differentiation.
    verdicts: FxHashMap<(FunctionId, bool), Verdict>,
    /// Custom derivatives, with the functions that name them. One may call its own function, which is
    /// no recursion, so each starts a chain of its own.
    custom: Vec<(FunctionId, FunctionId)>,
    entry: Option<FunctionId>,
    diagnostics: Vec<Diagnostic>,
}

impl<'a> Walk<'a> {
    fn new(module: &'a Module, side: Side) -> Self {
        let (chain, active, recursive, verdicts, custom, diagnostics) = Default::default();
        Self { module, side, chain, active, recursive, verdicts, custom, entry: None, diagnostics }
    }

    fn start(&mut self, entry: FunctionId) {
        self.entry = Some(entry);
        if let Verdict::Blocked(obstacle) = self.visit(entry, false) {
            self.report(&obstacle, self.module.functions[entry].span, None);
        }
        while let Some((owner, custom)) = self.custom.pop() {
            self.chain = vec![Frame { function: owner, call: self.module.functions[owner].span }];
            self.visit(custom, false);
            self.chain.clear();
        }
    }

    fn visit(&mut self, id: FunctionId, differentiated: bool) -> Verdict {
        if let Some(known) = self.verdicts.get(&(id, differentiated)) {
            return known.clone();
        }
        let function = &self.module.functions[id];
        if differentiated && let Differentiability::Marked(custom) = &function.differentiability {
            self.custom.extend(custom.forward.iter().chain(&custom.backward).map(|&custom| (id, custom)));
        }
        self.active.insert(id);
        let verdict = self.body(id, differentiated);
        self.active.remove(&id);
        self.verdicts.insert((id, differentiated), verdict.clone());
        verdict
    }

    /// One string or array brings many host operations with it, so a function is reported once, and
    /// with it those that it exchanges objects with.
    fn body(&mut self, id: FunctionId, differentiated: bool) -> Verdict {
        let module = self.module;
        let function = &module.functions[id];
        let mut verdict = Verdict::Fine;
        for inst in live_insts(function, self.side) {
            let is_reported = matches!(verdict, Verdict::Reported);
            let callee = match &inst.op {
                Op::Call(callee) => Some((*callee, differentiated)),
                Op::Differentiate(request) => Some((request.function, true)),
                Op::FunctionAddress(callee) if self.side == Side::Host => Some((*callee, false)),
                _ => None,
            };
            let mut operands = inst.args.iter().chain(&inst.results);
            let shares_objects = operands.any(|&value| function.ty(value).item() == Item::Object);
            let found = match callee {
                Some(_) if is_reported && shares_objects && self.side == Side::Shader => continue,
                Some((callee, differentiated)) => self.call(id, inst.span, callee, differentiated),
                None if is_reported => continue,
                None if self.side == Side::Host => {
                    Obstacle::on_host(function, inst).map_or(Verdict::Fine, Verdict::Blocked)
                }
                None => Obstacle::in_shader(module, function, inst).map_or(Verdict::Fine, Verdict::Blocked),
            };
            match found {
                Verdict::Blocked(obstacle) if !is_reported => {
                    // The user wrote the call of a constructor, not the allocation in it.
                    let is_constructor = obstacle == Obstacle::Classes && matches!(inst.op, Op::New(_));
                    if function.origin == Origin::Library || is_constructor {
                        return Verdict::Blocked(obstacle);
                    }
                    self.chain.push(Frame { function: id, call: inst.span });
                    self.report(&obstacle, inst.span, callee.map(|(callee, _)| &module.functions[callee]));
                    self.chain.pop();
                    verdict = Verdict::Reported;
                }
                Verdict::Reported if shares_objects => verdict = Verdict::Reported,
                _ => {}
            }
        }
        verdict
    }

    fn call(&mut self, caller: FunctionId, span: Span, callee: FunctionId, differentiated: bool) -> Verdict {
        self.chain.push(Frame { function: caller, call: span });
        let verdict = match self.side {
            _ if !self.active.contains(&callee) => self.visit(callee, differentiated),
            Side::Host => Verdict::Fine,
            Side::Shader if self.module.functions[caller].origin == Origin::Library => {
                Verdict::Blocked(Obstacle::Runtime)
            }
            Side::Shader => {
                self.report_recursion(callee, span);
                Verdict::Fine
            }
        };
        self.chain.pop();
        verdict
    }

    fn report_recursion(&mut self, callee: FunctionId, span: Span) {
        let function = &self.module.functions[callee];
        // A function that calls itself twice is one mistake.
        if self.recursive.insert(function.span) {
            let message = format!("`{}` is recursive, and shaders allow no recursion", function.name);
            let error = Diagnostic::error(codes::RECURSION, message)
                .label(span, format!("this calls `{}` while it is running", function.name))
                .help("write it as a loop, with a fixed array if it needs a stack");
            self.diagnostics.push(self.with_chain(error));
        }
    }

    fn report(&mut self, obstacle: &Obstacle, span: Span, callee: Option<&Function>) {
        let (code, subject, label) = match self.side {
            Side::Shader => (codes::HOST_ONLY, "a shader", "this works only on the host"),
            Side::Host => (codes::SHADER_ONLY, "host code", "this works only in a shader"),
        };
        // A call that the user wrote is named; one that stands for `+` or `{x}` is not, nor is
        // the constructor that the compiler wrote for a class of theirs.
        let written = callee
            .filter(|callee| callee.origin == Origin::Library && callee.span.file != span.file)
            .map(|callee| callee.name.as_str())
            .filter(|name| {
                self.side == Side::Host || name.contains(char::is_uppercase) && !name.ends_with("to_string")
            });
        let makes_text = callee.is_some_and(|callee| callee.name.contains("string"));
        let obstacle = match (written, obstacle) {
            (None, _) if makes_text => &Obstacle::Strings,
            (Some(_), _) if self.side == Side::Shader && *obstacle != Obstacle::Bytes => &Obstacle::Runtime,
            _ => obstacle,
        };
        let (what, help) = obstacle.describe();
        let message = match written {
            Some(name) => format!("{subject} cannot call `{name}`"),
            None => format!("{subject} cannot use {what}"),
        };
        let error = Diagnostic::error(code, message).label(span, label).help(help);
        self.diagnostics.push(self.with_chain(error));
    }

    /// Adds the user's calls that lead to the last function of the chain.
    fn with_chain(&self, mut error: Diagnostic) -> Diagnostic {
        let function = |frame: &Frame| &self.module.functions[frame.function];
        let frames: Vec<_> =
            self.chain.iter().filter(|frame| function(frame).origin == Origin::User).collect();
        let mut shown: Vec<Span> = error.labels.iter().map(|label| label.span).collect();
        for pair in frames.windows(2).rev().take(SHOWN_CALLS) {
            let (caller, callee) = (function(pair[0]), function(pair[1]));
            if caller.name != callee.name && !shown.contains(&pair[0].call) {
                shown.push(pair[0].call);
                error = error.label(pair[0].call, format!("`{}` calls `{}`", caller.name, callee.name));
            }
        }
        let entry =
            self.entry.filter(|_| self.side == Side::Shader).map(|entry| &self.module.functions[entry]);
        let mut names: Vec<&str> =
            entry.into_iter().chain(frames.into_iter().map(function)).map(|it| &*it.name).collect();
        names.dedup();
        if names.len() > 2 * SHOWN_CALLS {
            names.splice(SHOWN_CALLS..names.len() - SHOWN_CALLS, ["..."]);
        }
        match names.len() {
            0 | 1 => error,
            _ => error.note(format!("the chain of calls is {}", names.join(" -> "))),
        }
    }
}
