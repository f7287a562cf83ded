//! Turns `break`, `continue` and early `return` into flags and branches.

use crate::repair_scopes;
use dreamc_ir::{Binary, Builder, Compare, Function, Inst, Label, Op, Region, Unary, Value, any_inst};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// Each exit nests the code after it one level deeper. After this many, a flag starts a new level.
const MAX_NESTED_EXITS: usize = 8;

type Labels = SmallVec<[Label; 2]>;

/// Removes every `Block` and `Exit`.
pub fn structurize(function: &mut Function) {
    Builder::rewrite(function, |builder, insts, yields| {
        let mut pass = Structurize { builder, flags: FxHashMap::default() };
        let (region, _) = pass.region(Region { params: Vec::new(), insts, yields });
        let region = repair_scopes(builder, region);
        builder.insts().extend(region.insts);
        region.yields
    });
}

struct Structurize<'a> {
    builder: &'a mut Builder,
    /// For each enclosing block, a local that is true once an exit to it was taken.
    flags: FxHashMap<Label, Value>,
}

impl Structurize<'_> {
    /// Also gives the labels that the region may exit to.
    fn region(&mut self, region: Region) -> (Region, Labels) {
        self.builder.open();
        let exits = self.sequence(region.insts);
        (self.builder.close(region.params, region.yields), exits)
    }

    fn sequence(&mut self, insts: Vec<Inst>) -> Labels {
        let mut exits = Labels::new();
        let mut rest = insts.into_iter().peekable();
        while rest.peek().is_some() {
            let mut exiting = 0;
            let mut chunk = Vec::new();
            while let Some(inst) = rest.next_if(|_| exiting < MAX_NESTED_EXITS) {
                exiting += usize::from(self.may_exit(&inst));
                chunk.push(inst);
            }
            self.unless_exited(&mut exits, chunk);
        }
        exits
    }

    fn may_exit(&self, inst: &Inst) -> bool {
        let leaves = |inst: &Inst| matches!(inst.op, Op::Exit(label) if self.flags.contains_key(&label));
        any_inst(std::slice::from_ref(inst), leaves)
    }

    fn unless_exited(&mut self, exits: &mut Labels, insts: Vec<Inst>) {
        let more = match self.still_running(exits) {
            None => self.nested(insts),
            Some(running) => {
                self.builder.open();
                let more = self.nested(insts);
                let region = self.builder.close(Vec::new(), Vec::new());
                self.builder.emit_if(running, region, Region::default());
                more
            }
        };
        merge(exits, more);
    }

    fn still_running(&mut self, exits: &Labels) -> Option<Value> {
        let taken: Vec<Value> = exits.iter().map(|label| self.builder.get(self.flags[label])).collect();
        let any = taken.into_iter().reduce(|a, b| self.builder.binary(Binary::Or, a, b))?;
        Some(self.builder.unary(Unary::Not, any))
    }

    /// Emits `insts`, nesting what follows each exit.
    fn nested(&mut self, insts: Vec<Inst>) -> Labels {
        let mut rest = insts.into_iter();
        while let Some(mut inst) = rest.next() {
            // What follows `if c { exit }` is its other branch, and needs no flag.
            if inst.op == Op::If
                && inst.results.is_empty()
                && let [first, second] = &mut inst.regions[..]
                && always_exits(first) != always_exits(second)
            {
                let staying = if always_exits(first) { second } else { first };
                staying.insts.extend(rest.by_ref());
            }
            let mut exits = self.inst(inst);
            if !exits.is_empty() {
                if rest.len() > 0 {
                    self.unless_exited(&mut exits, rest.collect());
                }
                return exits;
            }
        }
        Labels::new()
    }

    fn inst(&mut self, mut inst: Inst) -> Labels {
        self.builder.span = inst.span;
        match inst.op {
            Op::Exit(label) => {
                let taken = self.builder.bool(true);
                self.builder.set(self.flags[&label], taken);
                Labels::from_slice(&[label])
            }
            Op::Block(label) => {
                let not_taken = self.builder.bool(false);
                let flag = self.builder.variable(not_taken);
                self.flags.insert(label, flag);
                let mut exits = self.sequence(inst.regions.remove(0).insts);
                self.flags.remove(&label);
                exits.retain(|exit| *exit != label);
                exits
            }
            Op::Loop | Op::Repeat if self.may_exit(&inst) => self.exiting_loop(inst),
            _ => {
                let mut exits = Labels::new();
                for region in std::mem::take(&mut inst.regions) {
                    let (region, more) = self.region(region);
                    inst.regions.push(region);
                    merge(&mut exits, more);
                }
                self.builder.push(inst);
                exits
            }
        }
    }

    /// A loop that may be left early stops on the flags too. A `Repeat` becomes a `Loop` for that.
    fn exiting_loop(&mut self, mut inst: Inst) -> Labels {
        let Region { params, insts, mut yields } = inst.regions.remove(0);
        self.builder.open();
        let exits = self.sequence(insts);
        self.builder.span = inst.span;
        // No flag is set when a step begins. Saying so spares the loop from carrying them.
        let steps = std::mem::take(self.builder.insts());
        let not_taken = self.builder.bool(false);
        exits.iter().for_each(|label| self.builder.set(self.flags[label], not_taken));
        self.builder.insts().extend(steps);
        let count = (inst.op == Op::Repeat).then(|| inst.args[0]);
        if let Some(count) = count {
            let next = self.builder.binary_with(Binary::Add, params[0], 1.0);
            yields.splice(0..0, [self.builder.compare(Compare::Less, next, count), next]);
        }
        if let Some(running) = self.still_running(&exits) {
            yields[0] = self.builder.binary(Binary::And, running, yields[0]);
        }
        let body = self.builder.close(params, yields);
        let Some(count) = count else {
            self.builder.push(Inst { regions: vec![body], ..inst });
            return exits;
        };
        inst.args[0] = self.builder.i32(0);
        let entered = self.builder.compare_with(Compare::Greater, count, 0.0);
        let run = self.builder.region(|builder| builder.emit_loop(&inst.args, body)[1..].to_vec());
        let skip = Region { yields: inst.args[1..].to_vec(), ..Region::default() };
        self.builder.push(Inst { op: Op::If, args: [entered][..].into(), regions: vec![run, skip], ..inst });
        exits
    }
}

fn always_exits(region: &Region) -> bool {
    region.insts.last().is_some_and(|last| match last.op {
        Op::Exit(_) => true,
        Op::If => last.regions.iter().all(always_exits),
        _ => false,
    })
}

fn merge(exits: &mut Labels, more: Labels) {
    for label in more {
        if !exits.contains(&label) {
            exits.push(label);
        }
    }
}
