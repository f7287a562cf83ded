//! Loop vectorisation: whether a fast loop can run four steps at once. Each lane does just what its step
//! would, so the results are the same to the bit.

use super::aliases::may_overlap;
use super::induction::{Affine, Induction};
use super::{Context, Precondition};
use crate::lanes::{LaneShape, LaneShapes, fits_lane, has_vector_form};
use dreamc_ir::{Inst, Item, Op, Scalar, Unary, Value};
use rustc_hash::FxHashMap;

/// An access to an array or a buffer.
#[derive(Clone, Copy)]
struct Access {
    holder: Value,
    index: Affine,
    item: Item,
    writes: bool,
}

pub(super) struct Vectorizer<'a> {
    context: Context<'a>,
    induction: &'a Induction<'a>,
    indices: &'a FxHashMap<(Value, Value), Affine>,
    shapes: LaneShapes,
    elements: FxHashMap<Value, Access>,
    accesses: Vec<Access>,
    preconditions: Vec<Precondition>,
}

impl<'a> Vectorizer<'a> {
    /// Also gives the preconditions under which no step depends on another. `counters` are all that steps are given.
    pub fn find(
        context: Context<'a>,
        induction: &'a Induction,
        indices: &'a FxHashMap<(Value, Value), Affine>,
        counters: &[(Value, i32)],
        insts: &[Inst],
    ) -> Option<(LaneShapes, Vec<Precondition>)> {
        let shapes = counters.iter().map(|&(value, stride)| (value, LaneShape::Strided(stride))).collect();
        let mut lanes = Self {
            context,
            induction,
            indices,
            shapes,
            elements: FxHashMap::default(),
            accesses: Vec::new(),
            preconditions: Vec::new(),
        };
        insts.iter().try_for_each(|inst| lanes.inst(inst, false))?;
        let mut preconditions = lanes.preconditions;
        let written: Vec<&Access> = lanes.accesses.iter().filter(|access| access.writes).collect();
        for store in &written {
            let others =
                lanes.accesses.iter().filter(|other| other.item == store.item && other.index != store.index);
            for other in others {
                match context.function.ty(store.holder).item() {
                    _ if other.holder == store.holder => return None,
                    Item::Object => preconditions.push(Precondition::Differ(store.holder, other.holder)),
                    // A buffer that is written is bound once.
                    _ => {}
                }
            }
        }
        (!written.is_empty()).then_some((lanes.shapes, preconditions))
    }

    fn shape(&self, value: Value) -> Option<LaneShape> {
        self.shapes.get(&value).copied()
    }

    /// Within a branch, all the lanes run both sides.
    fn inst(&mut self, inst: &Inst, in_branch: bool) -> Option<()> {
        let function = self.context.function;
        let form = inst.results.first().and_then(|&result| self.induction.get(result));
        let shape = match inst.op {
            Op::If => {
                inst.regions
                    .iter()
                    .flat_map(|side| &side.insts)
                    .try_for_each(|inst| self.inst(inst, true))?;
                inst.results.iter().all(|&result| fits_lane(function.ty(result))).then_some(())?;
                self.shapes.extend(inst.results.iter().map(|&result| (result, LaneShape::Vector)));
                return Some(());
            }
            Op::Unary(Unary::Detach) => {
                self.elements
                    .extend(self.elements.get(&inst.args[0]).map(|&access| (inst.results[0], access)));
                self.shape(inst.args[0])
            }
            Op::Element { layout, .. } => {
                let access =
                    self.access(inst, inst.results[0], self.context.module.heap_layout(layout).stride)?;
                self.elements.insert(inst.results[0], access);
                self.preconditions.extend(in_branch.then_some(Precondition::Holds(access.holder, layout)));
                (!access.index.is_invariant()).then_some(LaneShape::Consecutive)
            }
            _ if let Some(form) = form => {
                Some(form.stride?).filter(|&stride| stride != 0).map(LaneShape::Strided)
            }
            Op::Load | Op::Store if function.integer(inst.args[1]) != Some(0) => return None,
            Op::Load if !self.elements.contains_key(&inst.args[0]) => {
                let cells = self.context.aliases.cells(function, inst.args[0]);
                return (!self.context.written.iter().any(|&written| may_overlap(written, cells)))
                    .then_some(());
            }
            Op::Load | Op::Store => self.reach(*self.elements.get(&inst.args[0])?, inst, in_branch)?,
            Op::BufferLoad { .. } | Op::BufferStore { .. } if function.integer(inst.args[2]) == Some(0) => {
                let size =
                    self.context.module.shape(function.ty(inst.args[0]).as_buffer()?).packing().stride();
                let access = self.access(inst, *inst.results.first().or(inst.args.last())?, size)?;
                self.reach(access, inst, in_branch)?
            }
            ref op if !op.is_arithmetic() || !function.effects(inst).is_empty() => return None,
            _ if inst.args.iter().all(|&arg| self.shape(arg).is_none()) => None,
            _ => Some(has_vector_form(function, &self.shapes, inst).then_some(LaneShape::Vector)?),
        };
        self.shapes.extend(inst.results.first().copied().zip(shape));
        Some(())
    }

    /// `inst` takes an array or a buffer, and an index. Its elements hold `value` and take `size` bytes.
    fn access(&self, inst: &Inst, value: Value, size: u64) -> Option<Access> {
        let (index, item) =
            (*self.indices.get(&(inst.args[0], inst.args[1]))?, self.context.function.ty(value).item());
        let is_word = matches!(item, Item::Scalar(Scalar::F32 | Scalar::I32 | Scalar::U32));
        (index.is_invariant() || index.stride == Some(1) && size == 4 && is_word).then(|| Access {
            holder: self.induction.original(inst.args[0]),
            index,
            item,
            writes: false,
        })
    }

    /// Takes in a load or a store, and gives the shape of what it loads.
    fn reach(&mut self, access: Access, inst: &Inst, in_branch: bool) -> Option<Option<LaneShape>> {
        let writes = inst.results.is_empty();
        self.accesses.push(Access { writes, ..access });
        match access.index.is_invariant() {
            true => (!writes).then_some(None),
            false => (!writes || !in_branch).then_some(Some(LaneShape::Vector)),
        }
    }
}
