//! What was found about one function.

use dreamc_diagnostics::{Sources, Span};
use dreamc_ir::{Differentiability, FunctionId, Module};

/// How many findings of one kind a report spells out.
const SHOWN: usize = 6;

#[derive(Clone, Copy)]
pub(crate) enum Verdict {
    Right,
    /// The slopes on the two sides differ, so there is no derivative to be right about.
    Kink {
        left: f64,
        right: f64,
    },
    /// Rounding or the step size decides: the function is too sensitive here, or its domain ends.
    Unsettled,
    Wrong {
        expected: f64,
        forward: bool,
        backward: bool,
    },
}

pub(crate) struct Finding {
    pub verdict: Verdict,
    pub input: String,
    pub output: String,
    pub point: String,
    /// A shader has no forward mode.
    pub forward: Option<f64>,
    pub backward: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    /// No derivative could be judged.
    Skipped,
}

pub struct Report {
    name: String,
    span: Span,
    /// The functions that it reaches with a `@custom_forward`, and with a `@custom_derivative`.
    customised: [Vec<String>; 2],
    right: usize,
    unsettled: usize,
    /// The first of each for each input.
    kinks: Vec<Finding>,
    faults: Vec<Finding>,
    pub(crate) points: usize,
    /// Why the last point that could not be used was of no use.
    pub(crate) obstacle: Option<String>,
    /// The first seeded point at which threads raced, with the reason.
    pub(crate) race: Option<String>,
    /// The given points that could not be used, each with the reason.
    pub(crate) refused_points: Vec<String>,
}

impl Report {
    pub(crate) fn new(module: &Module, id: FunctionId) -> Self {
        let mut customised = [Vec::new(), Vec::new()];
        for function in module.reachable([id]).into_iter().map(|id| &module.functions[id]) {
            if let Differentiability::Marked(custom) = &function.differentiability {
                customised[0].extend(custom.forward.map(|_| function.name.clone()));
                customised[1].extend(custom.backward.map(|_| function.name.clone()));
            }
        }
        let function = &module.functions[id];
        let (kinks, faults, refused_points) = Default::default();
        let (name, span) = (function.name.clone(), function.span);
        Self {
            name,
            span,
            customised,
            right: 0,
            unsettled: 0,
            kinks,
            faults,
            points: 0,
            obstacle: None,
            race: None,
            refused_points,
        }
    }

    pub(crate) fn add(&mut self, verdict: Verdict, finding: impl FnOnce(Verdict) -> Finding) {
        let findings = match verdict {
            Verdict::Right => return self.right += 1,
            Verdict::Unsettled => return self.unsettled += 1,
            Verdict::Kink { .. } => &mut self.kinks,
            Verdict::Wrong { .. } => &mut self.faults,
        };
        let finding = finding(verdict);
        if findings.iter().all(|earlier| earlier.input != finding.input) {
            findings.push(finding);
        }
    }

    pub fn status(&self) -> Status {
        match () {
            () if !self.faults.is_empty() => Status::Failed,
            () if self.right > 0 || !self.kinks.is_empty() => Status::Passed,
            () => Status::Skipped,
        }
    }

    pub fn render(&self, sources: &Sources) -> String {
        let (name, file, line) =
            (&self.name, &sources.file(self.span.file).name, sources.location(self.span).line);
        let mut lines = vec![match (self.status(), &self.obstacle) {
            (Status::Passed, _) => {
                format!(
                    "ok      {name}: {} at {}",
                    counted(self.right, "derivative"),
                    counted(self.points, "point")
                )
            }
            (Status::Failed, _) => format!("FAILED  {name} ({file}:{line})"),
            (Status::Skipped, Some(reason)) if self.points == 0 => format!("skipped {name}: {reason}"),
            (Status::Skipped, _) => format!("skipped {name}: no derivative could be measured"),
        }];
        for findings in [&self.faults, &self.kinks] {
            lines.extend(findings.iter().take(SHOWN).flat_map(describe));
            if findings.len() > SHOWN {
                lines.push(format!("  and likewise along {}", counted(findings.len() - SHOWN, "more input")));
            }
        }
        lines.extend(
            self.refused_points
                .iter()
                .chain(self.race.as_ref().filter(|_| self.points > 0))
                .map(|point| format!("  not checked at {point}")),
        );
        if self.unsettled > 0 {
            let count = counted(self.unsettled, "derivative");
            lines.push(format!(
                "  {count} not judged, because rounding or the step size decides the answer there"
            ));
        }
        if !self.faults.is_empty() {
            lines.push(self.suspects());
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }

    fn suspects(&self) -> String {
        let in_forward = self.faults.iter().any(|fault| {
            fault.forward.is_some() && matches!(fault.verdict, Verdict::Wrong { forward: true, .. })
        });
        let [forward, backward] = &self.customised;
        let (attribute, functions) = match (forward.is_empty(), backward.is_empty()) {
            (true, true) => {
                return "  it has no custom derivative, so this may be a fault in dreamc; please report it"
                    .to_owned();
            }
            (false, false) if in_forward => ("@custom_forward", forward),
            (false, true) => ("@custom_forward", forward),
            (_, false) => ("@custom_derivative", backward),
        };
        format!("  look at the `{attribute}` of `{}`", functions.join("`, `"))
    }
}

fn describe(finding: &Finding) -> Vec<String> {
    let Finding { input, output, point, .. } = finding;
    let (in_forward, in_backward) = (finding.forward.map(number), number(finding.backward));
    let mark = |is_wrong| if is_wrong { "  <- wrong" } else { "" };
    match finding.verdict {
        Verdict::Wrong { expected, forward, backward } => [
            Some(format!("  the derivative of {output} along `{input}`, at {point}")),
            Some(format!("    differences    {}", number(expected))),
            in_forward.map(|slope| format!("    forward mode   {slope}{}", mark(forward))),
            Some(format!("    backward mode  {in_backward}{}", mark(backward))),
        ]
        .into_iter()
        .flatten()
        .collect(),
        Verdict::Kink { left, right } => vec![
            format!("  {output} has a kink or jump along `{input}`, at {point}"),
            format!(
                "    its slope is {} on the left and {} on the right; {} {in_backward}",
                number(left),
                number(right),
                in_forward.map_or("its reverse gives".to_owned(), |slope| format!(
                    "forward mode gives {slope}, backward"
                )),
            ),
        ],
        Verdict::Right | Verdict::Unsettled => Vec::new(),
    }
}

/// To six significant digits.
fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 => "0".to_owned(),
        1e-4..1e9 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
