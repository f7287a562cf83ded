//! A device has one workgroup array for each place that makes one, and zeroes it once, as the workgroup starts.

use crate::{Places, codes};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{
    Barrier, Binary, Builder, Builtin, Compare, Function, Inst, Module, Op, Region, Unary, Value, any_inst,
    walk,
};
use rustc_hash::FxHashSet;

fn is_array(inst: &Inst) -> bool {
    matches!(inst.op, Op::WorkgroupArray { .. })
}

/// Declares every workgroup array at the start, so that copying a loop's body makes no new ones.
pub fn hoist_workgroup_arrays(function: &mut Function) {
    let mut arrays = Vec::new();
    let mut extract = |region: &mut Region| arrays.extend(region.insts.extract_if(.., |inst| is_array(inst)));
    extract(&mut function.body);
    function.body.walk_mut(&mut |inst| inst.regions.iter_mut().for_each(&mut extract));
    function.body.insts.splice(0..0, arrays);
}

/// Has the workgroup's `threads` zero each array that is made in a loop, where it is made. Calls must be inlined.
pub fn clear_workgroup_arrays(
    module: &Module,
    function: &mut Function,
    threads: u32,
) -> Result<(), Diagnostic> {
    let holds_array = |inst: &Inst| inst.is_loop() && any_inst(&inst.regions[0].insts, is_array);
    if !any_inst(&function.body.insts, holds_array) {
        return Ok(());
    }
    let mut escaped = None;
    walk(&function.body.insts, &mut |inst| {
        escaped = escaped.or_else(|| holds_array(inst).then(|| outliving(function, &inst.regions[0]))?);
    });
    if let Some(array) = escaped {
        return Err(Diagnostic::error(
            codes::ARRAY_OUTLIVES_STEP,
            "a workgroup array cannot outlive the step of the loop that makes it",
        )
        .label(array.span, "the next step would clear the same memory")
        .help("make the arrays before the loop"));
    }
    Builder::rewrite(function, |b, insts, yields| {
        clear_in_loops(b, module, threads, insts, false);
        yields
    });
    Ok(())
}

/// An array that is made in `body`, and kept for a later step or for after the loop.
fn outliving<'f>(function: &Function, body: &'f Region) -> Option<&'f Inst> {
    let places = Places::of(function, &body.insts);
    let (mut arrays, mut flows) = (Vec::new(), Vec::new());
    walk(&body.insts, &mut |inst| match inst.op {
        Op::WorkgroupArray { .. } => arrays.push(inst),
        Op::Store => flows.push((inst.args[2], places.root(inst.args[0]))),
        Op::Load | Op::Unary(Unary::Detach) => flows.push((places.root(inst.args[0]), inst.results[0])),
        Op::Loop | Op::Repeat => {
            for (initial, param, next, result) in inst.carried() {
                flows.extend([(initial, param), (next, param), (param, result)]);
            }
        }
        _ => {
            for region in &inst.regions {
                flows.extend(region.yields.iter().copied().zip(inst.results.iter().copied()));
            }
        }
    });
    flows.retain(|&(from, _)| matches!(function.ty(from).item(), dreamc_ir::Item::Buffer(_)));
    let is_kept = |&value: &Value| {
        body.yields.contains(&value) || function.ty(value).as_place().is_some() && !places.is_local(value)
    };
    arrays.into_iter().find(|array| {
        let (mut holders, mut pending) = (FxHashSet::default(), vec![array.results[0]]);
        while let Some(value) = pending.pop() {
            if holders.insert(value) {
                pending.extend(flows.iter().filter(|flow| flow.0 == value).map(|flow| flow.1));
            }
        }
        holders.iter().any(is_kept)
    })
}

fn clear_in_loops(b: &mut Builder, module: &Module, threads: u32, insts: Vec<Inst>, is_in_loop: bool) {
    for mut inst in insts {
        let is_in_loop = is_in_loop || inst.is_loop();
        for region in &mut inst.regions {
            b.open();
            clear_in_loops(b, module, threads, std::mem::take(&mut region.insts), is_in_loop);
            region.insts = b.close(Vec::new(), Vec::new()).insts;
        }
        let array =
            if let Op::WorkgroupArray { len } = inst.op { Some((inst.results[0], len)) } else { None };
        b.span = inst.span;
        b.push(inst);
        if let Some((array, len)) = array.filter(|_| is_in_loop) {
            clear(b, module, threads, array, len);
        }
    }
}

fn clear(b: &mut Builder, module: &Module, threads: u32, array: Value, len: u32) {
    let leaves = b.ty(array).as_buffer().map_or(Vec::new(), |shape| module.shape(shape).leaves());
    // Every thread has to finish with the previous step's contents.
    b.emit(Op::Barrier(Barrier::Workgroup), &[], &[]);
    let lane = b.builtin(Builtin::LocalIndex);
    b.for_each_cell(len.div_ceil(threads), |b, round| {
        let first = b.binary_with(Binary::Multiply, round, threads.into());
        let element = b.binary(Binary::Add, first, lane);
        let exists = b.compare_with(Compare::Less, element, len.into());
        b.when(exists, |b| {
            for (leaf, layout) in (0..).zip(&leaves) {
                let zero = b.zero(layout.scalar);
                b.for_each_cell(layout.cells(), |b, cell| {
                    b.emit(Op::BufferStore { leaf, in_range: false }, &[array, element, cell, zero], &[]);
                });
            }
        });
    });
    b.emit(Op::Barrier(Barrier::Workgroup), &[], &[]);
}
