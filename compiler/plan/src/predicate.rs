//! Replaces branches by masks.

use crate::emit::{Emit, any_inst, is_arithmetic, substitute};
use dreamc_ir::{Builder, Inst, Op, Region, Substitution, Value};

/// Branches nested deeper than this are laid out one after another.
const TALLEST_BRANCH: usize = 24;

/// Whether `insts` only compute, read buffers and update single variables.
pub(crate) fn can_run_masked(insts: &[Inst]) -> bool {
    !any_inst(insts, |inst| {
        let harmless = matches!(
            inst.op,
            Op::If | Op::BufferLoad { .. } | Op::BufferLength | Op::Builtin(_) | Op::Load | Op::Store
        );
        !(harmless || is_arithmetic(&inst.op))
    })
}

/// Appends `insts` with no branches, so that they change nothing unless `mask` holds.
pub(crate) fn run_masked(b: &mut Builder, insts: Vec<Inst>, mask: Value, map: &mut Substitution) {
    for mut inst in insts {
        substitute(&mut inst.args, map);
        b.span = inst.span;
        match inst.op {
            Op::If => {
                take_both_branches(b, inst, Some(mask), map, run_masked);
                continue;
            }
            // A masked load touches no new memory.
            Op::BufferLoad { .. } => inst.args[1] = b.keep_if(mask, inst.args[1], 0),
            Op::Load | Op::Store if b.constant(inst.args[1]).is_none() => {
                inst.args[1] = b.keep_if(mask, inst.args[1], -1);
            }
            Op::Store => {
                let old = b.load(inst.args[0], inst.args[1]);
                inst.args[2] = b.select(mask, inst.args[2], old);
            }
            _ => {}
        }
        b.push(inst);
    }
}

/// Runs each region of an `If` under its own mask, and selects between what they yield.
fn take_both_branches(
    b: &mut Builder,
    inst: Inst,
    mask: Option<Value>,
    map: &mut Substitution,
    run: fn(&mut Builder, Vec<Inst>, Value, &mut Substitution),
) {
    let condition = inst.args[0];
    let conditions = [condition, b.invert(condition)];
    let mut yields = Vec::new();
    for (mut region, condition) in inst.regions.into_iter().zip(conditions) {
        let mask = b.also(mask, condition);
        run(b, region.insts, mask, map);
        substitute(&mut region.yields, map);
        yields.push(region.yields);
    }
    for (k, result) in inst.results.into_iter().enumerate() {
        map.insert(result, b.select(condition, yields[0][k], yields[1][k]));
    }
}

/// Bounds the nesting of branches, which shading languages limit and which a long `else if` chain or
/// a run of early returns would pass.
pub(crate) fn flatten_tall_branches(b: &mut Builder) {
    let insts = std::mem::take(b.insts());
    let mut locals = Vec::new();
    let mut body = Region { insts, ..Region::default() };
    if is_tall(&body.insts) {
        take_locals(&mut body, &mut locals);
        b.insts().extend(locals);
        flatten(b, body.insts, None, &mut Substitution::default());
    } else {
        *b.insts() = body.insts;
    }
}

fn is_tall(insts: &[Inst]) -> bool {
    fn exceeds(insts: &[Inst], height: usize) -> bool {
        let mut regions = insts.iter().flat_map(|inst| &inst.regions);
        regions.any(|region| height == 0 || exceeds(&region.insts, height - 1))
    }
    exceeds(insts, TALLEST_BRANCH)
}

/// A place cannot be yielded, so each is made before all branches.
fn take_locals(region: &mut Region, locals: &mut Vec<Inst>) {
    locals.extend(region.insts.extract_if(.., |inst| matches!(inst.op, Op::Local | Op::Table(_))));
    region.insts.iter_mut().flat_map(|inst| &mut inst.regions).for_each(|inner| take_locals(inner, locals));
}

fn flatten(b: &mut Builder, insts: Vec<Inst>, mask: Option<Value>, map: &mut Substitution) {
    let mut run = Vec::new();
    for mut inst in insts {
        if inst.op == Op::If && is_tall(std::slice::from_ref(&inst)) {
            flush(b, std::mem::take(&mut run), mask, map);
            substitute(&mut inst.args, map);
            take_both_branches(b, inst, mask, map, |b, insts, mask, map| flatten(b, insts, Some(mask), map));
        } else {
            run.push(inst);
        }
    }
    flush(b, run, mask, map);
}

/// Appends `run` under `mask`, and makes all that it defines visible afterwards.
fn flush(b: &mut Builder, run: Vec<Inst>, mask: Option<Value>, map: &mut Substitution) {
    let mut defined: Vec<Value> = run.iter().flat_map(|inst| &inst.results).copied().collect();
    let append = |b: &mut Builder, map: &mut Substitution| {
        for mut inst in run {
            substitute(&mut inst.args, map);
            for region in &mut inst.regions {
                b.open();
                flatten(b, std::mem::take(&mut region.insts), None, map);
                region.insts = b.close(Vec::new(), Vec::new()).insts;
                substitute(&mut region.yields, map);
            }
            b.push(inst);
        }
    };
    let Some(mask) = mask else { return append(b, map) };
    defined.retain(|&value| b.ty(value).as_scalar().is_some() || b.ty(value).as_tile().is_some());
    let zeros = b.types(&defined).into_iter().map(|ty| b.zero_of(ty)).collect();
    let taken = b.region(|b| {
        append(b, map);
        defined.clone()
    });
    let results = b.emit_if(mask, taken, Region { yields: zeros, ..Region::default() });
    map.extend(defined.into_iter().zip(results));
}
