//! Says, line by line, what each backward pass stores and recomputes, and which path each cooperative
//! operation takes.

use crate::Compilation;
use dreamc_autodiff::{Kept, LoopReport, Report, ShaderReport, Strategy};
use dreamc_diagnostics::{Sources, Span};
use dreamc_ir::{LayerOp, Module, Op, Shader, TileOp, any_inst};
use dreamc_plan::{Choice, Contract, Path, Profile, Variant};
use std::collections::BTreeMap;

impl Compilation {
    /// `devices` gives a name and a profile for each device. It is asked only if the answer matters.
    pub fn explain(&self, devices: impl FnOnce() -> Vec<(String, Profile)>) -> String {
        let mut text = self.explain_backward_passes();
        let Some(module) = &self.module else { return text };
        let shaders: Vec<&Shader> =
            module.shaders.iter().filter(|shader| is_cooperative(module, shader)).collect();
        let devices = if shaders.is_empty() { Vec::new() } else { devices() };
        for shader in shaders {
            for (name, profile) in &devices {
                if profile.target.is_none_or(|target| shader.is_built_for(target)) {
                    text += &format!("\nshader `{}` on {name}\n", shader.name);
                    text += &explain_paths(&self.sources, module, shader, profile);
                }
            }
        }
        text
    }

    fn explain_backward_passes(&self) -> String {
        if self.reports.is_empty() {
            return "no shader, `main` or test of this program runs a backward pass\n".to_owned();
        }
        let passes: Vec<String> =
            self.reports.iter().map(|report| explain_pass(&self.sources, report)).collect();
        passes.join("\n")
    }
}

fn position(sources: &Sources, span: Span) -> (&str, usize) {
    (&sources.file(span.file).name, sources.location(span).line)
}

fn explain_pass(sources: &Sources, report: &Report) -> String {
    let mut kept: BTreeMap<_, Vec<Kept>> = BTreeMap::new();
    // Beside what a tape saves for a shader, the values in its registers would only distract.
    for value in report.kept.iter().filter(|_| report.shader.is_none()) {
        kept.entry(position(sources, value.span)).or_default().push(value.clone());
    }
    let mut entries: Vec<_> =
        kept.iter().map(|(&at, values)| (at, vec![format!("stores {}", list(values))])).collect();
    entries
        .extend(report.loops.iter().map(|looping| (position(sources, looping.span), explain_loop(looping))));
    for logged in report.shader.iter().flat_map(|shader| &shader.logged) {
        let what =
            format!("logs {} each time, which it cannot compute again", list(std::slice::from_ref(logged)));
        entries.push((position(sources, logged.span), vec![what]));
    }
    entries.sort_by_key(|entry| entry.0);
    // A helper that is called twice is reversed twice, in the same way.
    entries.dedup();

    let (file, line) = position(sources, report.site);
    let mut text = match &report.shader {
        None => format!("backward pass of `{}`, called at {file}:{line}\n", report.function),
        Some(shader) => format!(
            "reverse of the shader `{}`, at {file}:{line}\n{}",
            report.function,
            explain_shader(shader)
        ),
    };
    for ((file, line), lines) in entries {
        text += &format!("  {file}:{line}: {}\n", lines.join("\n      "));
    }
    let (values, arrays) = (Kept::total(&report.kept), report.array_bytes);
    text + &format!(
        "  {} bytes per thread: {values} in stored values, {arrays} in arrays, tapes and checkpoints\n",
        values + arrays
    )
}

fn explain_shader(shader: &ShaderReport) -> String {
    let quoted = |names: &[String]| Vec::from_iter(names.iter().map(|name| format!("`{name}`"))).join(", ");
    let mut text = match &shader.saved[..] {
        [] => "  it reads no old values, so a tape saves nothing for it\n".to_owned(),
        saved => format!(
            "  it reads the old values of {}, which a tape saves if they are overwritten\n",
            quoted(saved)
        ),
    };
    if !shader.summed.is_empty() {
        text += &format!(
            "  threads may meet in the gradients of {}, so it uses atomics there\n",
            quoted(&shader.summed)
        );
    }
    text
}

fn explain_loop(looping: &LoopReport) -> Vec<String> {
    let mut lines = match looping.strategy {
        Strategy::Stateless => {
            vec!["this loop stores nothing, and recomputes each step from its number".to_owned()]
        }
        Strategy::Taped { steps } => vec![
            format!("this loop stores {} for each of at most {steps} steps", list(&looping.taped)),
            "and recomputes the rest of a step from that".to_owned(),
        ],
        Strategy::Linked { steps } => vec![
            format!(
                "this loop stores {} for those of its at most {steps} steps that have a derivative,",
                list(&looping.taped)
            ),
            "and reverses only those".to_owned(),
        ],
        Strategy::LinkedBlocks { slots, block, kept } => vec![
            format!(
                "this loop stores {} for those of its last {} steps that have a derivative,",
                list(&looping.taped),
                kept * block
            ),
            format!(
                "and reverses only those. It recomputes earlier ones from up to {slots} checkpoints of {}",
                list(&looping.state)
            ),
        ],
        Strategy::Checkpointed { slots, block, in_registers } => {
            let mut lines =
                vec![format!("this loop stores up to {slots} checkpoints of {}", list(&looping.state))];
            if block == 1 {
                lines.push("and recomputes each step from them".to_owned());
            } else {
                let home = if in_registers { "in registers" } else { "on a tape" };
                lines.push(format!("and recomputes blocks of {block} steps from them,"));
                lines.push(format!("keeping {} {home} for each step of a block", list(&looping.taped)));
            }
            lines
        }
    };
    if !looping.copied.is_empty() {
        lines.push(format!("it first copies {}, which later code overwrites", list(&looping.copied)));
    }
    lines
}

fn list(values: &[Kept]) -> String {
    let mut parts: Vec<String> =
        values.iter().filter_map(|value| Some(format!("`{}`", value.name.as_ref()?))).collect();
    parts.sort();
    parts.dedup();
    match values.iter().filter(|value| value.name.is_none()).count() {
        0 if parts.is_empty() => return "nothing".to_owned(),
        0 => {}
        1 => parts.push("1 intermediate value".to_owned()),
        count => parts.push(format!("{count} intermediate values")),
    }
    format!("{} ({} bytes)", parts.join(", "), Kept::total(values))
}

fn is_cooperative(module: &Module, shader: &Shader) -> bool {
    any_inst(&module.functions[shader.function].body.insts, |inst| {
        matches!(inst.op, Op::Layer(..) | Op::Tile(_))
    })
}

fn explain_paths(sources: &Sources, module: &Module, shader: &Shader, profile: &Profile) -> String {
    let plan = Contract::of(module, shader)
        .and_then(|contract| dreamc_plan::plan(module, shader, &contract, profile, &Variant::default()));
    let describe = |Choice { op, span, path }: &Choice| {
        let what = match op {
            Op::Layer(op, shape) => {
                let part = match op {
                    LayerOp::Apply => "the layer",
                    LayerOp::Transposed => "the input's gradient for the layer",
                    LayerOp::Accumulate => "the gradients of the layer",
                };
                format!("{part} from {} to {} values", shape.inputs, shape.outputs)
            }
            Op::Tile(TileOp::ScaledProduct) => "the derivative of the tile product".to_owned(),
            _ => "the tile product".to_owned(),
        };
        let how = match path {
            Path::Vectors => "cooperative vectors",
            Path::Matrices => "cooperative matrices",
            Path::Ordinary => "ordinary arithmetic",
        };
        let (file, line) = position(sources, *span);
        format!("  {file}:{line}: {what}: {how}\n")
    };
    match plan {
        Ok(plan) => {
            let mut lines: Vec<String> = plan.choices.iter().map(describe).collect();
            lines.dedup();
            lines.concat()
        }
        Err(refusal) => format!("  it cannot run there: {}\n", refusal.message),
    }
}
