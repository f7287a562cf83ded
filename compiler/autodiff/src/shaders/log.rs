//! A log of the values that a reverse cannot compute again. The shader writes it, and the reverse reads it.
//!
//! Each thread has a cursor. Its words lie a whole grid apart, so that neighbouring threads touch neighbouring words.

use dreamc_diagnostics::Span;
use dreamc_ir::{
    AtomicOp, Axis, Binary, Builder, Builtin, Compare, Constant, Function, Inst, Item, Module, Op, Scalar,
    Shape, Type, Value, Values, rewrite,
};
use dreamc_passes::Ranges;
use rustc_hash::FxHashMap;

/// A loop's bound is taken for its count up to this many words. Past that, measuring wastes less.
const MOST_RESERVED_WORDS: u64 = 256;

/// A load or an atomic whose result the reverse may need.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub value: Value,
    pub span: Span,
    pub is_atomic: bool,
    pub is_logged: bool,
}

fn words_of(ty: Type) -> u32 {
    ty.lane().map_or(1, |scalar| scalar.bytes().div_ceil(4)) * ty.as_vector().map_or(1, |vector| vector.len)
}

/// The most words that a thread logs, if that is known.
pub(super) fn words(function: &Function, sites: &[Site]) -> Option<u32> {
    fn count(function: &Function, ranges: &Ranges, sites: &[Site], insts: &[Inst]) -> u64 {
        let each = insts.iter().map(|inst| {
            let inner = inst.regions.iter().map(|region| count(function, ranges, sites, &region.insts)).max();
            let is_logged =
                |&&result: &&Value| sites.iter().any(|site| site.is_logged && site.value == result);
            match (&inst.op, inner) {
                (Op::Repeat, Some(words)) => {
                    words.saturating_mul(ranges.get(function, inst.args[0]).high.max(0) as u64)
                }
                (Op::Loop, Some(words)) => words.saturating_mul(u64::MAX),
                (_, Some(words)) => words,
                _ => inst
                    .results
                    .iter()
                    .find(is_logged)
                    .map_or(0, |&result| words_of(function.ty(result)).into()),
            }
        });
        each.fold(0, u64::saturating_add)
    }
    let words = count(function, &Ranges::of(function), sites, &function.body.insts);
    (words <= MOST_RESERVED_WORDS).then_some(words as u32)
}

struct Cursor {
    log: Value,
    /// A variable: the words that this thread has passed.
    passed: Value,
    first: Value,
    threads: Value,
}

impl Cursor {
    fn new(module: &mut Module, b: &mut Builder, workgroup_size: [u32; 3]) -> Self {
        let log = b.param(Item::Buffer(module.intern_shape(Shape::Scalar(Scalar::U32))));
        let (zero, mut threads) = (b.i32(0), b.i32(1));
        let mut first = threads;
        for axis in Axis::ALL {
            let (id, groups) = (b.builtin(Builtin::GlobalId(axis)), b.builtin(Builtin::WorkgroupCount(axis)));
            let (offset, len) = (
                b.binary(Binary::Multiply, id, threads),
                b.binary_with(Binary::Multiply, groups, workgroup_size[axis as usize].into()),
            );
            (first, threads) =
                (b.binary(Binary::Add, first, offset), b.binary(Binary::Multiply, threads, len));
        }
        let passed = b.variable(zero);
        b.suggest_name(passed, "log position");
        Self { log, passed, first, threads }
    }

    /// The words that each thread has room for.
    fn room(&self, b: &mut Builder) -> Value {
        let length = b.value(Op::BufferLength, &[self.log], Type::I32);
        let words = b.binary_with(Binary::Subtract, length, 1.0);
        b.binary(Binary::Divide, words, self.threads)
    }

    /// The operands that locate the next word, and its number among the thread's.
    fn next(&self, b: &mut Builder) -> ([Value; 3], Value) {
        let passed = b.get(self.passed);
        let next = b.binary_with(Binary::Add, passed, 1.0);
        b.set(self.passed, next);
        let offset = b.binary(Binary::Multiply, passed, self.threads);
        ([self.log, b.binary(Binary::Add, self.first, offset), b.i32(0)], passed)
    }

    fn write(&self, b: &mut Builder, value: Value) {
        if let Some(vector) = b.ty(value).as_vector() {
            return b.for_each_cell(vector.len, |b, lane| {
                let scalar = b.extract(value, lane);
                self.write(b, scalar);
            });
        }
        for word in b.split_into_words(value) {
            let ((at, number), room) = (self.next(b), self.room(b));
            let (fits, word) = (b.compare(Compare::Less, number, room), b.bitcast(word, Scalar::U32));
            b.when(fits, |b| {
                _ = b.emit(Op::BufferStore { leaf: 0, in_range: false }, &[&at[..], &[word]].concat(), &[])
            });
        }
    }

    fn read(&self, b: &mut Builder, ty: Type) -> Value {
        if let Some(vector) = ty.as_vector() {
            return b.generate(vector, |b, _| self.read(b, vector.scalar.into()));
        }
        let words = (0..words_of(ty)).map(|_| {
            let at = self.next(b).0;
            let word = b.value(Op::BufferLoad { leaf: 0, in_range: false }, &at, Type::U32);
            b.bitcast(word, Scalar::I32)
        });
        let words: Vec<Value> = words.collect();
        b.join_words(ty.as_scalar().expect("a number"), &words)
    }
}

/// Emits `insts`, and lets `at_site` say what stands for the result of each site, from its number and its instruction.
fn at_sites(
    b: &mut Builder,
    insts: Vec<Inst>,
    sites: &[Site],
    mut at_site: impl FnMut(&mut Builder, usize, &Inst),
) {
    let numbers: FxHashMap<Value, usize> =
        sites.iter().enumerate().map(|(number, site)| (site.value, number)).collect();
    rewrite(b, insts, &mut Default::default(), &mut |b, inst| {
        at_site(b, *numbers.get(inst.results.first()?)?, inst);
        Some(Values::new())
    });
}

/// Makes the shader fill the log, its new last parameter. If it `measures`, it says when that is too short.
pub(super) fn record(
    module: &mut Module,
    function: &mut Function,
    sites: &[Site],
    workgroup_size: [u32; 3],
    measures: bool,
) {
    Builder::rewrite(function, |b, insts, yields| {
        let cursor = Cursor::new(module, b, workgroup_size);
        at_sites(b, insts, sites, |b, site, inst| {
            b.push(inst.clone());
            if sites[site].is_logged {
                cursor.write(b, inst.results[0]);
            }
        });
        if measures {
            let (passed, room, zero) = (b.get(cursor.passed), cursor.room(b), b.i32(0));
            let (is_short, passed) =
                (b.compare(Compare::Greater, passed, room), b.bitcast(passed, Scalar::U32));
            let most = Op::Atomic { op: AtomicOp::Max, leaf: 0, in_range: false };
            b.when(is_short, |b| _ = b.value(most, &[cursor.log, zero, zero, passed], Type::U32));
        }
        yields
    });
}

/// The parameters that [`replay`] adds.
pub(super) struct Replay {
    pub log: Option<Value>,
    /// One for each site that is not logged, with its number. If the reverse uses it, the site must be.
    pub stand_ins: Vec<(usize, Value)>,
}

/// Makes each site a `Select` that gives what the log holds, and has a load of the site's cell as its other side.
pub(super) fn replay(
    module: &mut Module,
    function: &mut Function,
    sites: &[Site],
    workgroup_size: [u32; 3],
) -> Replay {
    let mut replay = Replay { log: None, stand_ins: Vec::new() };
    Builder::rewrite(function, |b, insts, yields| {
        let cursor = sites.iter().any(|site| site.is_logged).then(|| Cursor::new(module, b, workgroup_size));
        replay.log = cursor.as_ref().map(|cursor| cursor.log);
        at_sites(b, insts, sites, |b, site, inst| {
            let ty = b.ty(inst.results[0]);
            let mut stale = b.value(inst.op.clone(), &inst.args, ty);
            if let Op::Atomic { leaf, .. } = inst.op {
                stale = b.value(Op::BufferLoad { leaf, in_range: false }, &inst.args[..3], ty);
            }
            let logged = match cursor.as_ref().filter(|_| sites[site].is_logged) {
                Some(cursor) => cursor.read(b, ty),
                None => replay.stand_ins.push_mut((site, b.param(ty))).1,
            };
            let always = b.constant_like(logged, Constant::bool(true));
            b.define(inst.results[0], Op::Select, &[always, logged, stale]);
        });
        yields
    });
    replay
}
