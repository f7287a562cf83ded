//! Decides which tensors get buffers, and so which nodes share a shader.
//!
//! Going from results to operands, a node joins its users' shader if they all want each of its cells once, at the same
//! place. A cheap one is computed again wherever it is wanted. Any other is the *root* of a shader of its own.

use crate::size::{self, Size};
use crate::target::Target;
use crate::tensor::{Op, Tensor};
use dreamc_runtime::device::Buffer;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// Of one shader, besides those that are computed again.
const MOST_FUSED_NODES: usize = 96;
/// Of an expression that is computed again at each use: with a load, with none, and with nothing but views.
const MOST_REPEATED_NODES: u32 = 14;
const MOST_GENERATED_NODES: u32 = 32;
const MOST_VIEWED_NODES: u32 = 64;

/// The nodes of one shader.
pub struct Group {
    pub root: Tensor,
    /// Whether its buffer outlives the plan.
    pub is_kept: bool,
    /// Whose sums the rest of the shader finishes.
    pub product: Option<Tensor>,
    /// The length of the rows, if a team of threads takes each.
    pub columns: Option<Size>,
    /// Over those rows, in order.
    pub reductions: Vec<Tensor>,
    /// Whether the root has one cell for each row.
    pub is_per_row: bool,
    nodes: usize,
}

/// Where a shader evaluates a node.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// At the number of the thread's own cell.
    Cell,
    Row,
    /// Wherever the node at this position looks.
    Through(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Demand {
    None,
    /// In this group.
    Once(usize, Place),
    Often,
}

struct Entry {
    tensor: Tensor,
    operands: SmallVec<[usize; 3]>,
    uses: usize,
    /// The nodes and the loads of computing it again, if that may be done.
    repeat: Option<(u32, u32)>,
    has_packed: bool,
    /// Whether it follows from a product, cell by cell.
    has_product: bool,
    /// The length of the rows of a team's reduction from which it follows, cell by cell.
    reduced: Option<Size>,
    /// For a broadcast, that length if it repeats such a result along each row.
    spread: Option<Size>,
    is_root: bool,
    is_kept: bool,
    demand: Demand,
}

/// All that some tensors are made from, with operands first.
pub struct Fusion {
    entries: Vec<Entry>,
    target: Target,
}

/// Whether a shader holds its numbers itself, as literals or arguments.
pub fn is_inline(tensor: &Tensor) -> bool {
    let numbers = tensor.known.as_deref().filter(|_| tensor.op == Op::Known);
    numbers.is_some_and(|all| all.iter().all(|it| *it == all[0]) || !all.iter().all(|it| it.is_fixed()))
}

/// What a product's reverse adds to, which it finds by looking through views.
fn behind_views(factor: &Tensor) -> Tensor {
    let mut tensor = factor.clone();
    // A fill may have a gradient of its own.
    let is_plain = |view: &Tensor| {
        view.operands()[1..].iter().all(|it| it.is_constant() || it.element == crate::Element::I32)
    };
    while tensor.op.is_view() && !tensor.is_given() && is_plain(&tensor) {
        tensor = tensor.operand(0);
    }
    tensor
}

impl Fusion {
    /// A constant for which `folded` has a buffer is not looked into.
    pub fn of(wanted: &[Tensor], target: Target, folded: impl Fn(u128) -> Option<Buffer>) -> Self {
        let (mut tensors, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), wanted.to_vec());
        while let Some(tensor) = pending.pop() {
            if seen.insert(tensor.order) {
                if let Some(buffer) = (!tensor.is_given()).then(|| folded(tensor.constant_key()?)).flatten() {
                    tensor.set_stored(buffer);
                }
                pending.extend(tensor.operands().iter().cloned());
                tensors.push(tensor);
            }
        }
        tensors.sort_unstable_by_key(|tensor| tensor.order);
        let positions = FxHashMap::from_iter(tensors.iter().map(|tensor| tensor.order).zip(0..));
        let mut this = Self { entries: Vec::with_capacity(tensors.len()), target };
        for tensor in tensors {
            let operands = tensor.operands().iter().map(|operand| positions[&operand.order]).collect();
            this.add(tensor, operands);
        }
        for position in 0..this.entries.len() {
            let tensor = this.entries[position].tensor.clone();
            for factor in tensor.operands().iter().filter(|_| matches!(tensor.op, Op::Product(_))) {
                let base = match target {
                    Target { is_cpu: true, .. } => factor.strided().base,
                    Target { is_taped: true, .. } => behind_views(factor),
                    _ => continue,
                };
                this.entries[positions[&base.order]].is_root = true;
            }
        }
        for tensor in wanted {
            let entry = &mut this.entries[positions[&tensor.order]];
            (entry.is_root, entry.is_kept) = (true, true);
        }
        this
    }

    fn add(&mut self, tensor: Tensor, operands: SmallVec<[usize; 3]>) {
        operands.iter().for_each(|&operand| self.entries[operand].uses += 1);
        let (target, own) = (self.target, || operands.iter().map(|&operand| &self.entries[operand]));
        let cost = |of: fn(&Entry) -> Option<(u32, u32)>| {
            own().try_fold((1, 0), |(nodes, loads), it| of(it).map(|cost| (nodes + cost.0, loads + cost.1)))
        };
        let mut is_root = match tensor.op {
            Op::Store | Op::Join(_) | Op::Scan(_) | Op::Scatter(_) | Op::Forbid(_) => true,
            Op::Opaque => target.is_taped,
            Op::Product(_) => target.is_taped || target.is_cpu,
            _ => false,
        };
        let repeat = match tensor.op {
            _ if tensor.is_given() => Some((1, (!is_inline(&tensor) && tensor.count() != Size::ONE).into())),
            _ if is_root => Some((1, 1)),
            Op::Iota => Some((1, 0)),
            // It shows either a buffer or what may be computed again, unless it is fused.
            Op::Reshape | Op::Broadcast | Op::View(_) => {
                cost(|it| it.repeat.or(Some((1, 1)))).map(|(nodes, loads)| {
                    is_root = nodes > MOST_VIEWED_NODES;
                    if is_root { (1, 1) } else { (nodes, if tensor.op == Op::Broadcast { 0 } else { loads }) }
                })
            }
            Op::Map(function)
                if function.is_cheap(tensor.element)
                    && !own().any(|it| it.has_product || it.reduced.is_some()) =>
            {
                cost(|it| it.repeat).filter(|&cost| {
                    matches!(cost, (..=MOST_GENERATED_NODES, 0) | (..=MOST_REPEATED_NODES, 1..=2))
                })
            }
            _ => None,
        };
        let is_aligned = matches!(tensor.op, Op::Map(_) | Op::Reshape | Op::Store | Op::Opaque);
        let reduced = match tensor.op {
            Op::Reduce { is_serial: false, .. } if !target.is_cpu => {
                own().next().and_then(|rows| rows.tensor.shape.last().copied())
            }
            _ => own().find_map(|it| it.reduced.filter(|_| is_aligned && !it.is_root)),
        };
        let spread = own().next().filter(|_| tensor.op == Op::Broadcast).and_then(|source| {
            let row_axes =
                source.tensor.shape.iter().rposition(|&size| size != Size::ONE).map_or(0, |last| last + 1);
            let is_by_rows = source.tensor.shape[..row_axes] == tensor.shape[..row_axes];
            source.reduced.filter(|&len| is_by_rows && len == size::product(&tensor.shape[row_axes..]))
        });
        let has_product = !is_root
            && match tensor.op {
                Op::Product(_) => !tensor.is_given(),
                _ => is_aligned && own().any(|it| it.has_product) && own().all(|it| it.spread.is_none()),
            };
        let (has_packed, demand) = (tensor.is_packed() || own().any(|it| it.has_packed), Demand::None);
        self.entries.push(Entry {
            tensor,
            operands,
            uses: 0,
            repeat,
            has_packed,
            has_product,
            reduced,
            spread,
            is_root,
            is_kept: false,
            demand,
        });
    }

    /// The constants that should be computed once, ahead of the rest. Those that are only views stay as they are, and so
    /// do cheap ones that would take more memory than what they are made from.
    pub fn constants_to_fold(&self) -> Vec<Tensor> {
        let (mut is_read, mut found) = (Vec::from_iter(self.entries.iter().map(|it| it.is_kept)), Vec::new());
        for (position, entry) in self.entries.iter().enumerate().rev() {
            let Entry { tensor, repeat, has_packed, is_root, .. } = entry;
            let is_light = tensor.op.is_view() || repeat.is_some_and(|(_, loads)| loads == 0 || *has_packed);
            if is_read[position] && tensor.is_constant() && !tensor.is_given() && (*is_root || !is_light) {
                found.push(tensor.clone());
            } else if is_read[position] {
                entry.operands.iter().for_each(|&operand| is_read[operand] = true);
            }
        }
        found
    }

    /// Keeps the nodes that anything else still refers to, so that later shaders do not compute them again.
    pub fn keep_shared(&mut self) {
        let mut is_shared = Vec::from_iter(self.entries.iter().map(|it| it.tensor.holders() > it.uses + 1));
        for (position, entry) in self.entries.iter_mut().enumerate().rev() {
            if is_shared[position] && entry.tensor.op.is_view() {
                entry.operands.iter().for_each(|&operand| is_shared[operand] = true);
            } else if is_shared[position] && !entry.tensor.is_constant() {
                (entry.is_root, entry.is_kept) = (true, true);
            }
        }
    }

    /// In an order in which they can run.
    pub fn groups(mut self) -> Vec<Group> {
        let mut groups: Vec<Group> = Vec::new();
        for position in (0..self.entries.len()).rev() {
            let entry = &self.entries[position];
            if entry.tensor.is_given() {
                continue;
            }
            let demand = if Self::fuses(entry, &groups) {
                entry.demand
            } else {
                Self::start_group(entry, &mut groups)
            };
            let mut group = if let Demand::Once(group, _) = demand { Some(&mut groups[group]) } else { None };
            group.iter_mut().for_each(|group| group.nodes += 1);
            let first = Self::demand_on_first(entry, position, demand, group);
            let is_cellwise = matches!(entry.tensor.op, Op::Map(_) | Op::View(_) | Op::Reduce { .. });
            for (k, operand) in entry.operands.clone().into_iter().enumerate() {
                let (new, old) =
                    (if k > 0 && is_cellwise { demand } else { first }, &mut self.entries[operand].demand);
                let is_apart = matches!(new, Demand::Once(_, Place::Through(by)) if by == position)
                    && *old != Demand::None;
                *old = if !is_apart && (*old == Demand::None || *old == new) { new } else { Demand::Often };
            }
        }
        groups.iter_mut().for_each(|group| group.reductions.reverse());
        groups.reverse();
        groups
    }

    fn fuses(entry: &Entry, groups: &[Group]) -> bool {
        let (group, place) = match entry.demand {
            _ if entry.is_root => return false,
            Demand::Once(group, place) => (&groups[group], place),
            _ => return entry.repeat.is_some(),
        };
        // What follows a product is best done while its sums are in registers.
        let leaves_product = place != Place::Cell || group.columns.is_some() && entry.uses > 1;
        group.nodes < MOST_FUSED_NODES
            && match entry.tensor.op {
                Op::Product(_) => place == Place::Cell && group.product.is_none() && group.columns.is_none(),
                Op::Reduce { .. } if entry.reduced.is_some() => {
                    place == Place::Row && group.columns == entry.reduced
                }
                Op::Reduce { .. } => place != Place::Row,
                Op::Reshape => true,
                _ => !(entry.has_product && leaves_product),
            }
    }

    fn start_group(entry: &Entry, groups: &mut Vec<Group>) -> Demand {
        let Entry { ref tensor, is_kept, reduced, .. } = *entry;
        let (root, is_per_row, reductions) = (tensor.clone(), reduced.is_some(), Vec::new());
        groups.push(Group {
            root,
            is_kept,
            product: None,
            columns: reduced,
            reductions,
            is_per_row,
            nodes: 0,
        });
        Demand::Once(groups.len() - 1, if is_per_row { Place::Row } else { Place::Cell })
    }

    /// Also gives the group its product or its rows.
    fn demand_on_first(entry: &Entry, position: usize, demand: Demand, group: Option<&mut Group>) -> Demand {
        let (tensor, Demand::Once(number, place), Some(group)) = (&entry.tensor, demand, group) else {
            return demand;
        };
        let at = |place| Demand::Once(number, place);
        match &tensor.op {
            Op::Map(_) | Op::Reshape | Op::Store | Op::Opaque => demand,
            Op::Product(_) => {
                group.product = Some(tensor.clone());
                Demand::Often
            }
            Op::Reduce { .. } if entry.reduced.is_some() => {
                group.reductions.push(tensor.clone());
                at(Place::Cell)
            }
            Op::Broadcast
                if place == Place::Cell
                    && group.product.is_none()
                    && entry.spread.is_some_and(|len| *group.columns.get_or_insert(len) == len) =>
            {
                at(Place::Row)
            }
            Op::Broadcast | Op::Join(_) => Demand::Often,
            Op::View(coordinates) => {
                let steps = || coordinates.iter().flat_map(|it| &it.steps);
                let moves = |axis: usize| steps().any(|&(own, step)| own == axis && step.is_fixed());
                let repeats = coordinates.iter().any(|it| it.steps.len() > 1 || it.has_lookup)
                    || (0..tensor.rank()).any(|axis| tensor.shape[axis] != Size::ONE && !moves(axis));
                if repeats || place == Place::Row { Demand::Often } else { at(Place::Through(position)) }
            }
            _ if place == Place::Row => Demand::Often,
            _ => at(Place::Through(position)),
        }
    }
}
