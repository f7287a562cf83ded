//! Decides which vectors need no array of their own.
//!
//! Arithmetic that only one instruction needs is *fused* into it: done a lane at a time, in that one's loop.

use dreamc_ir::{Function, Inst, LaneOp, Op, Region, Value};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub(super) struct Fusion {
    /// For each fused value, the result of the instruction that it is fused into.
    pub roots: FxHashMap<Value, Value>,
    /// The results of the insertions after which nothing reads the old vector, so that they may overwrite it.
    /// So too the results of a branch, if nothing else reads what its sides yield.
    pub in_place: FxHashSet<Value>,
    /// For each vector, the root and the depth in loops of its uses, unless they differ or cannot fuse.
    users: FxHashMap<Value, Option<(Value, u32)>>,
    counts: FxHashMap<Value, u32>,
    /// For each root, the arrays that the fused arithmetic reads.
    reads: FxHashMap<Value, Vec<Value>>,
}

impl Fusion {
    pub fn of(function: &Function) -> Self {
        let mut fusion = Self::default();
        fusion.find_roots(function, &function.body, 0);
        fusion.find_last_uses(function, &function.body, FxHashSet::default());
        fusion
    }

    pub fn is_used_once(&self, vector: Value) -> bool {
        self.counts.get(&vector) == Some(&1)
    }

    fn note_use(&mut self, value: Value, user: Option<(Value, u32)>) {
        *self.counts.entry(value).or_default() += 1;
        self.users.entry(value).and_modify(|known| *known = known.filter(|_| *known == user)).or_insert(user);
    }

    fn find_roots(&mut self, function: &Function, region: &Region, depth: u32) {
        let is_vector = |value: &&Value| function.ty(**value).as_vector().is_some();
        region.yields.iter().filter(is_vector).for_each(|&value| self.note_use(value, None));
        for inst in region.insts.iter().rev() {
            let inner = depth + u32::from(inst.is_loop());
            inst.regions.iter().for_each(|region| self.find_roots(function, region, inner));
            let mut root = inst.results.first().copied();
            if function.is_lanewise(inst)
                && let Some(&Some((user, at))) = self.users.get(&inst.results[0])
                && at == depth
            {
                self.roots.insert(inst.results[0], user);
                self.reads.entry(user).or_default().extend(&inst.args);
                root = Some(user);
            }
            for (position, arg) in inst.args.iter().enumerate().filter(|(_, arg)| is_vector(arg)) {
                let fuses = takes_lane_by_lane(function, inst, position);
                self.note_use(*arg, root.filter(|_| fuses).map(|root| (root, depth)));
            }
        }
    }

    /// From the vectors that are read after `region` to those that are read from its start on.
    fn find_last_uses(
        &mut self,
        function: &Function,
        region: &Region,
        mut live: FxHashSet<Value>,
    ) -> FxHashSet<Value> {
        let is_vector = |value: &Value| function.ty(*value).as_vector().is_some();
        live.extend(region.yields.iter().copied().filter(is_vector));
        for inst in region.insts.iter().rev() {
            let result = inst.results.first().copied();
            inst.results.iter().for_each(|result| _ = live.remove(result));
            live.extend(result.and_then(|root| self.reads.get(&root)).into_iter().flatten());
            if matches!(inst.op, Op::Lanes(LaneOp::Insert | LaneOp::InsertSlice { .. }))
                && !live.contains(&inst.args[0])
            {
                self.in_place.extend(result);
            }
            for (position, &result) in inst.results.iter().enumerate().filter(|_| inst.op == Op::If) {
                let is_last_use = |side: &Region| {
                    let yielded = side.yields[position];
                    !live.contains(&yielded)
                        && side.yields.iter().filter(|&&other| other == yielded).count() == 1
                };
                self.in_place
                    .extend((is_vector(&result) && inst.regions.iter().all(is_last_use)).then_some(result));
            }
            if inst.is_loop() {
                // The next step reads them again.
                let mut outer = FxHashSet::default();
                inst.regions[0]
                    .insts
                    .iter()
                    .for_each(|inner| inner.for_each_use(&mut |value| _ = outer.insert(value)));
                outer.extend(&inst.regions[0].yields);
                inst.for_each_definition(&mut |value| _ = outer.remove(&value));
                live.extend(outer.into_iter().filter(is_vector));
            }
            let after = if inst.regions.is_empty() { FxHashSet::default() } else { live.clone() };
            for region in &inst.regions {
                let before = self.find_last_uses(function, region, after.clone());
                live.extend(before.into_iter().filter(|value| !region.params.contains(value)));
            }
            live.extend(inst.args.iter().copied().filter(is_vector));
        }
        live
    }
}

fn takes_lane_by_lane(function: &Function, inst: &Inst, position: usize) -> bool {
    match inst.op {
        Op::Lanes(LaneOp::Extract | LaneOp::ExtractSlice { .. } | LaneOp::Sum) => true,
        Op::Lanes(LaneOp::InsertSlice { .. }) => position == 1,
        _ => function.is_lanewise(inst),
    }
}
