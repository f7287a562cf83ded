//! Proves that a dispatch stores every element of a buffer, whose old values then do not matter.
//!
//! A store whose index is affine in the thread's position says which box of threads would fill the buffer.
//! The proof is that every thread of that box reaches such a store for each cell.

use dreamc_ir::{Binary, Builtin, Compare, Function, Inst, Leaf, Op, Region, Scalar, Shape, Unary, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// Past either, nothing more is looked at, and so nothing more is proved.
const MOST_VISITS: usize = 100_000;
const MOST_DEPTH: usize = 48;
/// A loop of at most so many steps is followed step by step.
const MOST_STEPS: i64 = 64;
const MOST_BOXES: usize = 4;

/// The numbers of one dispatch.
pub(super) struct Extents<'a> {
    pub threads: [i64; 3],
    pub groups: [u32; 3],
    /// The integer and `Bool` arguments, and the length of each buffer.
    pub arguments: &'a FxHashMap<Value, i64>,
}

/// `constant`, plus each of `slopes` times the thread's position along that axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
struct Affine {
    constant: i64,
    slopes: [i64; 3],
}

impl Affine {
    fn of(constant: i64) -> Self {
        Self { constant, slopes: [0; 3] }
    }

    fn as_constant(self) -> Option<i64> {
        (self.slopes == [0; 3]).then_some(self.constant)
    }

    fn plus(self, other: Self, factor: i64) -> Option<Self> {
        let sum = |x: i64, y: i64| x.checked_add(y.checked_mul(factor)?);
        let [x, y, z] = [0, 1, 2].map(|axis| sum(self.slopes[axis], other.slopes[axis]));
        Some(Self { constant: sum(self.constant, other.constant)?, slopes: [x?, y?, z?] })
    }
}

/// An element, a leaf and a cell.
type Store = (Affine, u32, i64);

/// Runs a shader for a whole box of threads at once, as far as its integers are affine.
struct Run<'a> {
    function: &'a Function,
    extents: &'a Extents<'a>,
    buffer: Value,
    threads: [i64; 3],
    values: FxHashMap<Value, Option<Affine>>,
    /// The slopes of every store that some thread may reach.
    slopes: Vec<[i64; 3]>,
    visits: usize,
}

pub(super) fn stores_all(function: &Function, extents: &Extents, buffer: Value, element: &Shape) -> bool {
    let (leaves, len) = (element.leaves(), extents.arguments[&buffer]);
    let bytes = |leaf: &Leaf| u64::from(leaf.cells()) * Shape::Scalar(leaf.scalar).packing().size;
    // Padding keeps its old bytes, which a view as floats can see.
    if leaves.iter().map(bytes).sum::<u64>() != element.packing().stride() {
        return false;
    }
    let cells: i64 = leaves.iter().map(|leaf| i64::from(leaf.cells())).sum();
    let run = |threads| {
        let (values, slopes) = Default::default();
        let mut run = Run { function, extents, buffer, threads, values, slopes, visits: 0 };
        (run.insts(&function.body.insts, 0), run.slopes)
    };
    run(extents.threads).1.into_iter().take(MOST_BOXES).any(|slopes| {
        filling_box(slopes, len, extents.threads).is_some_and(|(threads, share)| {
            let slopes = [0, 1, 2].map(|axis| if threads[axis] > 1 { slopes[axis] } else { 0 });
            let counts = |(index, leaf, cell): &&Store| {
                index.slopes == slopes
                    && (0..share).contains(&index.constant)
                    && (0..leaves[*leaf as usize].cells().into()).contains(cell)
            };
            run(threads).0.iter().filter(counts).count() as i64 == share * cells
        })
    })
}

/// The box in which an index with these slopes runs through `len` elements, and how many each thread takes.
fn filling_box(slopes: [i64; 3], len: i64, grid: [i64; 3]) -> Option<([i64; 3], i64)> {
    let mut axes = [0, 1, 2];
    axes.sort_by_key(|&axis| std::cmp::Reverse(slopes[axis]));
    let (mut threads, mut share) = ([1; 3], len);
    for axis in axes.into_iter().filter(|&axis| slopes[axis] > 0) {
        threads[axis] = Some(share / slopes[axis])
            .filter(|count| share % slopes[axis] == 0 && (1..=grid[axis]).contains(count))?;
        share = slopes[axis];
    }
    Some((threads, share))
}

impl Run<'_> {
    fn get(&self, value: Value) -> Option<Affine> {
        match self.function.constant(value) {
            Some(constant) => {
                let number = constant.as_integer().or(constant.as_bool().map(i128::from))?;
                self.function.ty(value).as_scalar().and(number.try_into().ok().map(Affine::of))
            }
            None => self.values.get(&value).copied().unwrap_or(self.argument(value)),
        }
    }

    fn argument(&self, value: Value) -> Option<Affine> {
        self.extents.arguments.get(&value).copied().map(Affine::of)
    }

    fn bounds(&self, x: Affine) -> (i128, i128) {
        let reaches = [0, 1, 2].map(|axis| i128::from(x.slopes[axis]) * i128::from(self.threads[axis] - 1));
        let from_constant = |pick: fn(i128, i128) -> i128| {
            i128::from(x.constant) + reaches.iter().map(|&reach| pick(reach, 0)).sum::<i128>()
        };
        (from_constant(i128::min), from_constant(i128::max))
    }

    /// A number that might wrap is unknown.
    fn set(&mut self, value: Value, number: Option<Affine>) {
        let (least, most) = match self.function.ty(value).as_scalar() {
            Some(Scalar::I32) => (i32::MIN.into(), i32::MAX.into()),
            Some(Scalar::U32) => (0, u32::MAX.into()),
            Some(Scalar::Bool) => (0, 1),
            _ => return,
        };
        let fits = |(low, high): (i128, i128)| least <= low && high <= most;
        self.values.insert(value, number.filter(|&number| fits(self.bounds(number))));
    }

    /// The stores that every thread makes.
    fn insts(&mut self, insts: &[Inst], depth: usize) -> FxHashSet<Store> {
        let mut stores = FxHashSet::default();
        for inst in insts {
            self.visits += 1;
            let goes_on = depth < MOST_DEPTH && self.visits < MOST_VISITS;
            let results = match inst.op {
                Op::If if goes_on => self.branch(inst, depth + 1, &mut stores),
                Op::Repeat if goes_on => self.repeat(inst, depth + 1, &mut stores),
                Op::BufferStore { leaf, .. } if inst.args[0] == self.buffer => {
                    self.store(inst, leaf, &mut stores);
                    continue;
                }
                _ if inst.results.len() == 1 => {
                    self.set(inst.results[0], self.compute(inst));
                    continue;
                }
                _ => Vec::new(),
            };
            for (position, &result) in inst.results.iter().enumerate() {
                self.set(result, results.get(position).copied().flatten());
            }
        }
        stores
    }

    fn store(&mut self, inst: &Inst, leaf: u32, stores: &mut FxHashSet<Store>) -> Option<()> {
        let (index, first) = (self.get(inst.args[1])?, self.get(inst.args[2])?.as_constant()?);
        let lanes = self.function.ty(inst.args[3]).as_vector().map_or(1, |vector| vector.len);
        stores.extend((0..i64::from(lanes)).filter(|_| first >= 0).map(|lane| (index, leaf, first + lane)));
        self.slopes.extend((!self.slopes.contains(&index.slopes)).then_some(index.slopes));
        Some(())
    }

    fn region(&mut self, region: &Region, depth: usize) -> (FxHashSet<Store>, Vec<Option<Affine>>) {
        (self.insts(&region.insts, depth), region.yields.iter().map(|&value| self.get(value)).collect())
    }

    fn branch(&mut self, inst: &Inst, depth: usize, stores: &mut FxHashSet<Store>) -> Vec<Option<Affine>> {
        if let Some(holds) = self.get(inst.args[0]).and_then(Affine::as_constant) {
            let (made, results) = self.region(&inst.regions[usize::from(holds == 0)], depth);
            stores.extend(made);
            return results;
        }
        let [first, second] = [0, 1].map(|side| self.region(&inst.regions[side], depth));
        stores.extend(first.0.intersection(&second.0));
        first.1.into_iter().zip(second.1).map(|(x, y)| x.filter(|_| x == y)).collect()
    }

    fn repeat(&mut self, inst: &Inst, depth: usize, stores: &mut FxHashSet<Store>) -> Vec<Option<Affine>> {
        let count = self.get(inst.args[0]).and_then(Affine::as_constant).filter(|&count| count <= MOST_STEPS);
        let (Some(count), body) = (count, &inst.regions[0]) else { return Vec::new() };
        let mut carried: Vec<_> = inst.args[1..].iter().map(|&initial| self.get(initial)).collect();
        for step in 0..count {
            let given = [Some(Affine::of(step))].into_iter().chain(carried);
            body.params.iter().zip(given).for_each(|(&param, number)| self.set(param, number));
            let (made, next) = self.region(body, depth);
            stores.extend(made);
            carried = next;
        }
        carried
    }

    fn compute(&self, inst: &Inst) -> Option<Affine> {
        let operand = |position: usize| self.get(inst.args[position]);
        let constant = |position: usize| operand(position)?.as_constant();
        let is_bool = self.function.ty(inst.results[0]).as_scalar()? == Scalar::Bool;
        match inst.op {
            Op::Builtin(Builtin::GlobalId(axis)) => {
                let mut position = Affine::default();
                position.slopes[axis as usize] = (self.threads[axis as usize] > 1).into();
                Some(position)
            }
            Op::Builtin(Builtin::WorkgroupCount(axis)) => {
                Some(Affine::of(self.extents.groups[axis as usize].into()))
            }
            Op::BufferLength => self.argument(inst.args[0]),
            Op::Convert(_) | Op::Bitcast(_) => operand(0),
            Op::Index { len } if constant(0)? >= 0 && (0..len.into()).contains(&constant(1)?) => {
                operand(1)?.plus(operand(0)?, len.into())
            }
            Op::Select => match constant(0) {
                Some(holds) => operand(if holds == 0 { 2 } else { 1 }),
                None => operand(1).filter(|&side| Some(side) == operand(2)),
            },
            Op::Unary(Unary::Not) if is_bool => Some(Affine::of(1 - constant(0)?)),
            Op::Binary(op @ (Binary::And | Binary::Or)) if is_bool => {
                let (decisive, sides) = (i64::from(op == Binary::Or), [constant(0), constant(1)]);
                (if sides.contains(&Some(decisive)) { Some(decisive) } else { sides[0].and(sides[1]) })
                    .map(Affine::of)
            }
            Op::Binary(op) => Self::arithmetic(op, operand(0)?, operand(1)?),
            Op::Compare(op) => {
                let (low, high) = self.bounds(operand(0)?.plus(operand(1)?, -1)?);
                let holds = |op| match op {
                    Compare::Equal => low == 0 && high == 0,
                    Compare::NotEqual => low > 0 || high < 0,
                    Compare::Less => high < 0,
                    Compare::LessEqual => high <= 0,
                    Compare::Greater => low > 0,
                    Compare::GreaterEqual => low >= 0,
                };
                (holds(op) || holds(op.inverted())).then(|| Affine::of(holds(op).into()))
            }
            _ => None,
        }
    }

    fn arithmetic(op: Binary, x: Affine, y: Affine) -> Option<Affine> {
        match (op, x.as_constant(), y.as_constant()) {
            (Binary::Add, ..) => x.plus(y, 1),
            (Binary::Subtract, ..) => x.plus(y, -1),
            (Binary::Multiply, Some(factor), _) => Affine::default().plus(y, factor),
            (Binary::Multiply, _, Some(factor)) => Affine::default().plus(x, factor),
            (Binary::ShiftLeft, _, Some(count @ 0..32)) => Affine::default().plus(x, 1 << count),
            (Binary::ShiftRight, Some(x), Some(count @ 0..32)) => Some(Affine::of(x >> count)),
            (Binary::Divide, Some(x), Some(y)) => x.checked_div(y).map(Affine::of),
            (Binary::Min, Some(x), Some(y)) => Some(Affine::of(x.min(y))),
            (Binary::Max, Some(x), Some(y)) => Some(Affine::of(x.max(y))),
            _ => None,
        }
    }
}
