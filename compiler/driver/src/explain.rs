//! Says, line by line, what each backward pass stores and what it recomputes.

use crate::Compilation;
use dreamc_autodiff::{Kept, LoopReport, Report, Strategy};
use dreamc_diagnostics::{Sources, Span};
use std::collections::BTreeMap;

impl Compilation {
    pub fn explain(&self) -> String {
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
    for value in &report.kept {
        kept.entry(position(sources, value.span)).or_default().push(value.clone());
    }
    let mut entries: Vec<_> =
        kept.iter().map(|(&at, values)| (at, vec![format!("stores {}", list(values))])).collect();
    entries
        .extend(report.loops.iter().map(|looping| (position(sources, looping.span), explain_loop(looping))));
    entries.sort_by_key(|entry| entry.0);
    // A helper that is called twice is reversed twice, in the same way.
    entries.dedup();

    let (file, line) = position(sources, report.site);
    let mut text = format!("backward pass of `{}`, called at {file}:{line}\n", report.function);
    for ((file, line), lines) in entries {
        text += &format!("  {file}:{line}: {}\n", lines.join("\n      "));
    }
    let (values, arrays) = (Kept::total(&report.kept), report.array_bytes);
    text + &format!(
        "  {} bytes per thread: {values} in stored values, {arrays} in arrays, tapes and checkpoints\n",
        values + arrays
    )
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
