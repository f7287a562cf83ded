//! What the reverse sweep knows about a shader's threads, and the memory that they share.

use super::accesses::{Access, Addresses, Kind, accesses, all_accesses};
use super::log::Site;
use super::ownership::Owners;
use super::snapshots::Copies;
use dreamc_ir::{Barrier, Effects, Function, Inst, Module, Op, Region, Type, Value, any_inst};
use dreamc_passes::{Liveness, Places, Scope, Uniformity, prune};
use rustc_hash::FxHashMap;

pub(crate) struct Threads {
    /// In a workgroup.
    pub count: u32,
    /// Each workgroup array, with its length and the type of its shadow.
    pub arrays: Vec<(Value, u32, Type)>,
    pub copies: Copies,
    /// The `Select`s that have the value of their first side, from the log, and the derivative of their second.
    pub recalled: FxHashMap<Value, Site>,
    /// Whether each subgroup has its own tiles. Otherwise the workgroup computes each tile once.
    pub has_tiles_per_subgroup: bool,
    /// The kind that orders the gradients which one thread takes and another adds to.
    pub barrier: Barrier,
    pub in_subgroup: Uniformity,
    owners: Owners,
    addresses: Addresses,
    accesses: Vec<Access>,
}

impl Threads {
    pub(super) fn new(
        module: &mut Module,
        function: &Function,
        workgroup_size: [u32; 3],
        owners: Owners,
        copies: Copies,
        sites: &[Site],
    ) -> Self {
        let insts = &function.body.insts;
        let (addresses, uniformity) = (Addresses::of(function), Uniformity::of(function, workgroup_size));
        let differs = |&arg: &Value| function.ty(arg).as_scalar().is_some() && !uniformity.is_uniform(arg);
        let accesses = all_accesses(function, &addresses, insts);
        let meets_in_buffers = accesses.iter().any(|write| {
            let meets = |other: &Access| other.kind != write.kind && other.overlaps(write);
            write.writes()
                && function.body.params.contains(&write.buffer)
                && (accesses.iter().any(meets) && !owners.is_owned(*write)
                    || write.kind == Kind::Store && !owners.has_one_writer(*write))
        });
        Self {
            count: workgroup_size.iter().product(),
            arrays: super::shadowed_arrays(module, function),
            copies,
            recalled: sites.iter().map(|&site| (site.value, site)).collect(),
            has_tiles_per_subgroup: any_inst(insts, |inst| {
                matches!(inst.op, Op::Tile(_)) && inst.args.iter().any(differs)
            }),
            barrier: if meets_in_buffers { Barrier::Storage } else { Barrier::Workgroup },
            in_subgroup: Uniformity::within(Scope::Subgroup, function, insts),
            owners,
            addresses,
            accesses,
        }
    }

    pub fn is_written(&self, buffer: Value) -> bool {
        self.accesses.iter().any(|access| access.buffer == buffer && access.writes())
    }

    /// Whether each cell that `load` may read belongs to one thread.
    pub fn is_owned(&self, function: &Function, load: &Inst) -> bool {
        accesses(function, &self.addresses, load).into_iter().all(|access| self.owners.is_owned(access))
    }

    pub fn has_one_writer(&self, function: &Function, store: &Inst) -> bool {
        accesses(function, &self.addresses, store)
            .into_iter()
            .all(|access| self.owners.has_one_writer(access))
    }

    fn is_array(&self, buffer: Value) -> bool {
        self.arrays.iter().any(|array| array.0 == buffer)
    }

    /// As [`prune`] does, but a write to the shader's own memory goes. If the code `restores` the workgroup arrays, a
    /// write to one stays where kept code reads it.
    pub fn prune(
        &self,
        function: &Function,
        code: &mut Region,
        places: &Places,
        restores: bool,
        essential: impl Fn(&Inst) -> bool,
    ) -> Liveness {
        let own = |all: Vec<Access>| {
            let rooted = all
                .into_iter()
                .map(|it| Access { buffer: self.addresses.places.root(places.root(it.buffer)), ..it });
            rooted.filter(|it| self.is_written(it.buffer))
        };
        let mut read: Vec<Access> = Vec::new();
        loop {
            let mut kept = code.clone();
            let live = prune(function, &mut kept, places, |inst| {
                match own(accesses(function, &self.addresses, inst)).find(Access::writes) {
                    Some(write) => read.iter().any(|load| load.overlaps(&write)),
                    None => essential(inst) || matches!(inst.op, Op::Barrier(_)) && !read.is_empty(),
                }
            });
            let known = read.len();
            let loads = own(all_accesses(function, &self.addresses, &kept.insts)).filter(|it| !it.writes());
            for load in loads.filter(|it| restores && self.is_array(it.buffer)) {
                super::accesses::include(&mut read, load);
            }
            if read.len() == known {
                *code = kept;
                return live;
            }
        }
    }

    /// Removes the arrays whose values a finished reverse does not need, and the barriers that then order nothing.
    pub(super) fn drop_unread_arrays(&self, function: &mut Function) {
        let mut body = std::mem::take(&mut function.body);
        let places = Places::of(function, &body.insts);
        self.prune(function, &mut body, &places, true, |inst| {
            function.effects(inst).contains(Effects::WRITES_BUFFER)
        });
        super::barriers::merge(function, &mut body);
        function.body = body;
    }
}
