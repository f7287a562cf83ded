//! Finds the atomics whose outcome depends on the order in which threads arrive.

use crate::codes;
use crate::emit::Address;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{AtomicOp, Function, Inst, Module, Op, Shader, Value, used_values, walk};
use dreamc_passes::Ranges;
use rustc_hash::{FxHashMap, FxHashSet};

/// The first reason why `shader` cannot run in exact mode.
pub fn unrepeatable(module: &Module, shader: &Shader) -> Option<Diagnostic> {
    let function = &module.functions[shader.function];
    let used = used_values(&function.body.insts);
    let (ranges, is_reverse) = (Ranges::of(function), shader.is_reverse);
    let mut search = Search { function, used, ranges, is_reverse, buffers: FxHashMap::default() };
    let mut found = None;
    // It does not matter which thread reports a false assertion.
    let report = function.body.params.last().filter(|_| module.has_report(shader));
    walk(&function.body.insts, &mut |inst| {
        if found.is_none() && report.is_none_or(|report| !inst.args.contains(report)) {
            found = search.check(inst);
        }
    });
    found.map(|refusal| refusal.note(format!("`{}` is to run in exact mode", shader.name)))
}

/// How one buffer has been used so far.
#[derive(Default)]
struct Uses<'a> {
    in_workgroup: bool,
    plain: Option<&'a Inst>,
    float_sum: Option<&'a Inst>,
    /// Its first addition of a float, and its first minimum or maximum of one.
    floats: [Option<&'a Inst>; 2],
    /// For each other kind of atomic: its first use, and the least and greatest element of any.
    kinds: Vec<(AtomicOp, &'a Inst, i64, i64)>,
}

struct Search<'a> {
    function: &'a Function,
    used: FxHashSet<Value>,
    ranges: Ranges,
    /// A reverse shader keeps its additions, loads and exchanges of a gradient apart by itself.
    is_reverse: bool,
    buffers: FxHashMap<Value, Uses<'a>>,
}

fn name(function: &Function, inst: &Inst) -> &'static str {
    let Op::Atomic { op, .. } = inst.op else { return "" };
    match op {
        AtomicOp::Add if function.ty(inst.results[0]).is_float() => "add_float",
        AtomicOp::Add => "add",
        AtomicOp::Subtract => "sub",
        AtomicOp::Min => "min",
        AtomicOp::Max => "max",
        AtomicOp::And => "and",
        AtomicOp::Or => "or",
        AtomicOp::Xor => "xor",
        AtomicOp::Exchange => "exchange",
        AtomicOp::CompareExchange => "compare_exchange",
    }
}

fn refusal(inst: &Inst, what: impl std::fmt::Display, why: &str) -> Diagnostic {
    Diagnostic::error(codes::NOT_REPEATABLE, format!("{what} cannot be made repeatable"))
        .label(inst.span, why)
}

fn mixing(function: &Function, inst: &Inst, other: &Inst) -> Diagnostic {
    let [own_name, other_name] = [inst, other].map(|it| name(function, it));
    let what = format!("mixing `GpuAtomic.{own_name}` with `GpuAtomic.{other_name}`");
    refusal(inst, what, "this may touch an element")
        .label(other.span, "that this does too")
        .help("give each kind of operation its own buffer")
}

impl<'a> Search<'a> {
    fn check(&mut self, inst: &'a Inst) -> Option<Diagnostic> {
        if let Op::WorkgroupArray { .. } = inst.op {
            self.buffers.entry(inst.results[0]).or_default().in_workgroup = true;
        }
        let at = Address::of(inst).filter(|at| self.function.constant(at.buffer).is_none())?;
        let (name, uses) = (name(self.function, inst), self.buffers.entry(at.buffer).or_default());
        if matches!(inst.op, Op::Atomic { .. }) && self.function.ty(inst.results[0]).is_float() {
            uses.floats[usize::from(inst.op.is_atomic_extreme())].get_or_insert(inst);
        }
        if let [Some(sum), Some(extreme)] = uses.floats {
            return Some(mixing(self.function, extreme, sum));
        }
        match inst.op {
            Op::Atomic { op: AtomicOp::Exchange, .. }
                if self.is_reverse && self.function.ty(inst.results[0]).is_float() => {}
            Op::Atomic { op: AtomicOp::Exchange | AtomicOp::CompareExchange, .. } => {
                let why = "what it leaves depends on which thread comes first";
                return Some(
                    refusal(inst, format_args!("`GpuAtomic.{name}`"), why)
                        .help("use `min` or `max` to pick one thread's value"),
                );
            }
            Op::Atomic { .. } if self.used.contains(&inst.results[0]) => {
                let why = "this is whatever the threads before it left";
                let refusal = refusal(inst, format_args!("the result of `GpuAtomic.{name}`"), why);
                return Some(
                    refusal.help("leave the result unused, and read the buffer in a later dispatch"),
                );
            }
            // Barriers order these against the other accesses, or else the shader has a race.
            Op::Atomic { .. } if name == "add_float" && (uses.in_workgroup || self.is_reverse) => {}
            Op::Atomic { .. } if name == "add_float" => _ = uses.float_sum.get_or_insert(inst),
            Op::Atomic { op, .. } => {
                let kind = if op == AtomicOp::Subtract { AtomicOp::Add } else { op };
                let range = self.ranges.get(self.function, at.element);
                let clashes =
                    |&&(other, _, low, high): &&_| other != kind && range.low <= high && low <= range.high;
                if let Some(&(_, other, ..)) = uses.kinds.iter().find(clashes) {
                    return Some(mixing(self.function, inst, other));
                }
                match uses.kinds.iter_mut().find(|known| known.0 == kind) {
                    Some((_, _, low, high)) => (*low, *high) = (range.low.min(*low), range.high.max(*high)),
                    None => uses.kinds.push((kind, inst, range.low, range.high)),
                }
            }
            _ => _ = uses.plain.get_or_insert(inst),
        }
        let (plain, sum) = uses.plain.zip(uses.float_sum)?;
        let refusal = refusal(
            plain,
            "reading or writing a buffer that receives `GpuAtomic.add_float`",
            "this may come before or after",
        );
        Some(
            refusal
                .label(sum.span, "another thread's addition here")
                .help("give the sums a buffer of their own"),
        )
    }
}
