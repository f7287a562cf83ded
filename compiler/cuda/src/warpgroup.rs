//! Products by `wgmma`, which only `sm_90a` has. Each shape gets a function with one `asm` statement, so
//! that nothing touches a register while the hardware works on it.

use crate::tile::SIDE;
use crate::writer::Writer;
use dreamc_ir::{Barrier, Inst, Op, Order, WarpOp, any_inst, walk};
use dreamc_text::{Expr, Statements};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;

/// Lets the hardware see what a thread has stored to workgroup memory, after the next barrier.
const FENCE: &str = r#"asm volatile("fence.proxy.async.shared::cta;" ::: "memory");"#;

#[derive(Default)]
pub(crate) struct Warpgroups {
    /// The function for each product that has been met.
    functions: FxHashMap<Product, String>,
    /// The barriers that may be the first after a store to a right operand. Only those get a fence,
    /// since it also waits for every load that is under way.
    fenced: FxHashSet<*const Inst>,
}

impl Warpgroups {
    pub fn of(insts: &[Inst]) -> Self {
        let mut arrays = FxHashSet::default();
        walk(insts, &mut |inst| {
            arrays.extend(matches!(inst.op, Op::Warp(WarpOp::GroupProduct { .. })).then(|| inst.args[0]))
        });
        let mut groups = Self::default();
        if !arrays.is_empty() {
            groups.fence(
                insts,
                &|inst| matches!(inst.op, Op::BufferStore { .. }) && arrays.contains(&inst.args[0]),
                false,
            );
        }
        groups
    }

    fn fence(&mut self, insts: &[Inst], stores: &dyn Fn(&Inst) -> bool, mut has_stored: bool) {
        for inst in insts {
            if matches!(inst.op, Op::Barrier(Barrier::Workgroup | Barrier::Storage | Barrier::Vote))
                && std::mem::take(&mut has_stored)
            {
                self.fenced.insert(inst);
            }
            let stores_here = any_inst(std::slice::from_ref(inst), stores);
            for region in &inst.regions {
                self.fence(&region.insts, stores, has_stored || stores_here && inst.is_loop());
            }
            has_stored |= stores_here;
        }
    }

    /// What must come before `barrier`.
    pub fn before(&self, barrier: &Inst) -> Option<&'static str> {
        self.fenced.contains(&std::ptr::from_ref(barrier)).then_some(FENCE)
    }
}

/// The sizes count tiles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Product {
    order: Order,
    pitch: u32,
    bands: u32,
    terms: u32,
    columns: u32,
    /// Whether the sums start from zero, which takes no instruction.
    is_fresh: bool,
}

impl Writer<'_> {
    pub fn group_product(&mut self, inst: &Inst, order: Order, bands: u32, pitch: u32) {
        let (lefts, sums) = inst.args[2..].split_at(inst.args.len() - 2 - inst.results.len());
        let [terms, columns] = [lefts, sums].map(|tiles| tiles.len() as u32 / bands);
        let is_fresh = sums.iter().all(|&sum| self.source.constant(sum).is_some());
        let product = Product { order, pitch, bands, terms, columns, is_fresh };
        let function = self.warpgroups.functions.entry(product).or_insert_with(|| {
            let name = self.names.fresh("warpgroup_product");
            self.types.declarations += &product.definition(&name);
            name
        });
        let function = function.clone();
        let [left, sum] = [(lefts, "left"), (sums, "sums")].map(|(tiles, name)| {
            let values: Vec<String> = self.values(tiles).iter().map(ToString::to_string).collect();
            let (ty, name) = (self.type_of(tiles[0]), self.names.fresh(name));
            self.line(format_args!("{ty} {name}[] = {{{}}};", values.join(", ")));
            name
        });
        let right = format!("&{}[{}]", self.buffers[&inst.args[0]].name, self.value(inst.args[1]));
        self.line(format_args!("{function}({left}, {right}, {sum});"));
        for (k, &result) in inst.results.iter().enumerate() {
            self.alias(result, Expr::primary(format!("{sum}[{k}]")));
        }
    }
}

impl Product {
    fn definition(self, name: &str) -> String {
        let Self { order, pitch, bands, terms, columns, is_fresh } = self;
        // A thread's share of an F32 tile and of an F16 tile.
        let (cells, pairs) = (8, 4);
        let (sums, lefts) = (bands * columns * cells, bands * terms * pairs);
        // A descriptor counts in chunks. It has the address, and the steps between blocks of 8 by 8.
        let (term_step, column_step) = if order == Order::RowMajor { (8, pitch) } else { (pitch, 8) };
        let mut ptx = vec!["{ .reg .b32 low; .reg .b64 right;".into(), "wgmma.fence.sync.aligned;".into()];
        for term in 0..terms {
            let low = 2 * term * term_step + (term_step << 16);
            ptx.push(format!(
                "add.u32 low, %{}, {low}; mov.b64 right, {{low, {column_step}}};",
                sums + lefts
            ));
            ptx.extend((0..bands).map(|band| {
                format!(
                    "wgmma.mma_async.sync.aligned.m64n{}k16.f32.f16.f16 {{{}}}, {{{}}}, right, {}, 1, 1, {};",
                    columns * SIDE,
                    registers(band * columns * cells, columns * cells),
                    registers(sums + (band * terms + term) * pairs, pairs),
                    u32::from(term > 0 || !is_fresh),
                    u32::from(order == Order::RowMajor),
                )
            }));
        }
        ptx.push("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }".into());
        let mut text = format!(
            "__device__ __forceinline__ void {name}(\n    \
             const dream::half_tile* left, const void* right, dream::float_tile* sums) {{\n    \
             const unsigned chunk = (unsigned)__cvta_generic_to_shared(right) % (1u << 18) / 16;\n    \
             asm volatile(\n"
        );
        ptx.iter().for_each(|line: &String| _ = writeln!(text, "        \"{line}\\n\""));
        let outputs = operands(if is_fresh { "=f" } else { "+f" }, "sums", "cells", bands * columns, cells);
        let inputs = operands("r", "left", "pairs", bands * terms, pairs);
        text + &format!(
            "        : {outputs}\n        : {inputs}, \"r\"(chunk)\n        : \"memory\");\n}}\n\n"
        )
    }
}

pub(crate) fn registers(first: u32, count: u32) -> String {
    Vec::from_iter((first..first + count).map(|k| format!("%{k}"))).join(",")
}

/// For an `asm` statement: `each` members of so many tiles.
pub(crate) fn operands(constraint: &str, array: &str, member: &str, tiles: u32, each: u32) -> String {
    let tile = |tile| {
        Vec::from_iter((0..each).map(|k| format!("\"{constraint}\"({array}[{tile}].{member}[{k}])")))
            .join(", ")
    };
    Vec::from_iter((0..tiles).map(tile)).join(",\n          ")
}
