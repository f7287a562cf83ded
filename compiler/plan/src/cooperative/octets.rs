//! Moves F16s eight at a time, as four words: sixteen bytes are the widest access that a GPU has.
//!
//! That is done for a buffer whose elements are whole octets, and for a workgroup array that tiles
//! are loaded from, provided that the shader writes only whole octets to it.

use super::alignment::Alignment;
use super::warpgroups::Fold;
use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    Builder, Effects, Function, Inst, Item, Op, PairOp, Scalar, Shape, TileOp, Value, WarpOp, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

const OCTET: i32 = 8;

/// An octet: its element if it is in a buffer, and the two parts of the index of its first F16, in
/// that element or in a workgroup array. The second part counts octets.
type Octet = (Option<Value>, Option<Value>, i32);

#[derive(Default)]
struct Layout {
    alignment: Alignment,
    /// The length of each workgroup array of F16s that tiles are loaded from.
    arrays: FxHashMap<Value, u32>,
    /// For the result of each load of a known octet: that of the first load that finds the same words.
    firsts: FxHashMap<Value, Value>,
    folds: FxHashMap<Value, Fold>,
}

impl Layout {
    /// The octet that a load or store touches, and which of its F16s, if those are known.
    fn locate(&self, function: &Function, at: Address) -> Option<(Octet, usize)> {
        let is_array = self.arrays.contains_key(&at.buffer);
        let (base, offset) = self.alignment.parts(function, if is_array { at.element } else { at.cell });
        let is_aligned = base.is_none_or(|base| self.alignment.is_multiple(function, base, OCTET as u32));
        let octet = (Some(at.element).filter(|_| !is_array), base, offset.div_euclid(OCTET));
        (is_aligned && (is_array || offset >= 0)).then_some((octet, offset.rem_euclid(OCTET) as usize))
    }

    /// Removes from `fit` what `insts` use in any way that words cannot serve.
    fn sift(&mut self, function: &Function, insts: &[Inst], fit: &mut FxHashSet<Value>) {
        // The octet that is being written to each, and how much of it is done.
        let mut open: FxHashMap<Value, (Octet, usize)> = FxHashMap::default();
        let mut loaded: FxHashMap<(Value, Octet), Value> = FxHashMap::default();
        for inst in insts {
            if !inst.regions.is_empty() || function.effects(inst).contains(Effects::WRITES_BUFFER) {
                loaded.clear();
            }
            if !inst.regions.is_empty() || matches!(inst.op, Op::Barrier(_) | Op::Tile(_)) {
                open.drain().for_each(|(buffer, _)| _ = fit.remove(&buffer));
            }
            inst.regions.iter().for_each(|region| self.sift(function, &region.insts, fit));
            for &buffer in inst.args.iter().filter(|&&arg| function.ty(arg).as_buffer().is_some()) {
                let position = Address::of(inst).and_then(|at| self.locate(function, at));
                let (begun, is_array) = (open.remove(&buffer), self.arrays.contains_key(&buffer));
                let fits = match (&inst.op, position) {
                    (Op::BufferStore { .. }, Some((octet, half))) => {
                        open.extend((half + 1 < OCTET as usize).then_some((buffer, (octet, half + 1))));
                        begun.unwrap_or((octet, 0)) == (octet, half)
                    }
                    (Op::BufferLoad { .. }, Some((octet, _))) => {
                        let result = inst.results[0];
                        self.firsts.insert(result, *loaded.entry((buffer, octet)).or_insert(result));
                        begun.is_none()
                    }
                    (Op::BufferLoad { .. }, None) => begun.is_none() && is_array,
                    (Op::Tile(TileOp::Load(_)) | Op::Warp(_) | Op::BufferLength, _) => begun.is_none(),
                    _ => false,
                };
                if !fits {
                    fit.remove(&buffer);
                }
            }
        }
        open.keys().for_each(|buffer| _ = fit.remove(buffer));
    }

    fn address(&self, b: &mut Builder, [old, new]: [Value; 2], (element, base, number): Octet) -> Address {
        match element {
            Some(element) => {
                Address { buffer: new, leaf: 0, element, cell: octets_in(b, base, number), in_range: false }
            }
            None => {
                let element = match self.folds.get(&old) {
                    Some(fold) => {
                        let first = octets_in(b, base, 0);
                        fold.moved(b, (first, number), self.arrays[&old] / OCTET as u32)
                    }
                    None => octets_in(b, base, number),
                };
                b.word(new, element)
            }
        }
    }

    /// `index`, which is a multiple of eight, in octets.
    fn divided(&self, b: &mut Builder, index: Value) -> Value {
        match self.alignment.parts(b, index) {
            (base, offset) if offset % OCTET == 0 => octets_in(b, base, offset / OCTET),
            _ => octets_in(b, Some(index), 0),
        }
    }
}

/// The constant stays apart, since hardware adds one to an address for nothing.
fn octets_in(b: &mut Builder, halves: Option<Value>, more: i32) -> Value {
    let Some(halves) = halves else { return b.i32(more) };
    let octets = b.shr(halves, OCTET.ilog2());
    b.add(octets, more)
}

/// How many octets an element of `buffer` is, if it is nothing else.
fn octets_of(context: &Context, function: &Function, buffer: Value) -> Option<u32> {
    let [leaf] = &context.element(function, buffer).leaves()[..] else { return None };
    let is_whole = leaf.cells() > 0 && leaf.cells().is_multiple_of(OCTET as u32);
    (leaf.scalar == Scalar::F16 && is_whole).then_some(leaf.cells() / OCTET as u32)
}

/// Those of `buffers`, and the workgroup arrays, that can be widened.
fn survey(
    context: &Context,
    function: &Function,
    insts: &[Inst],
    buffers: &[Value],
) -> (Layout, FxHashSet<Value>) {
    let (mut arrays, mut holds_tiles) = (FxHashMap::default(), FxHashSet::default());
    walk(insts, &mut |inst| match inst.op {
        Op::WorkgroupArray { len }
            if *context.element(function, inst.results[0]) == Shape::Scalar(Scalar::F16) =>
        {
            arrays.insert(inst.results[0], len);
        }
        Op::Tile(TileOp::Load(_)) | Op::Warp(WarpOp::GroupProduct { .. }) => {
            _ = holds_tiles.insert(inst.args[0])
        }
        _ => {}
    });
    arrays.retain(|array, len| holds_tiles.contains(array) && len.is_multiple_of(OCTET as u32));
    let buffers = buffers.iter().copied().filter(|&buffer| octets_of(context, function, buffer).is_some());
    let mut fit: FxHashSet<Value> = buffers.chain(arrays.keys().copied()).collect();
    let mut layout = Layout { arrays, ..Layout::default() };
    if !fit.is_empty() {
        layout.alignment = Alignment::of(function, insts);
        layout.sift(function, insts, &mut fit);
    }
    (layout, fit)
}

/// The workgroup arrays that [`widen`] will take, with their lengths.
pub(super) fn wide_arrays(context: &Context, function: &Function, insts: &[Inst]) -> FxHashMap<Value, u32> {
    let (mut layout, fit) = survey(context, function, insts, &[]);
    layout.arrays.retain(|array, _| fit.contains(array));
    layout.arrays
}

/// Tiles must already be the hardware's.
pub(super) fn widen(kernel: &mut PassBuilder, context: &mut Context, folds: FxHashMap<Value, Fold>) {
    let b = &mut kernel.b;
    let insts = std::mem::take(b.insts());
    let buffers = context.contract.buffers.iter();
    let buffers: Vec<Value> = buffers.map(|usage| b.body.params[usage.parameter]).collect();
    let (layout, fit) = survey(context, b, &insts, &buffers);
    let layout = Layout { folds, ..layout };
    *b.insts() = insts;
    assert!(layout.folds.keys().all(|array| fit.contains(array)), "a folded array is a wide one");
    if fit.is_empty() {
        return;
    }

    let mut widened = FxHashMap::default();
    for old in fit {
        let words = Shape::Vector(Scalar::U32, 4);
        let shape = octets_of(context, b, old).map_or(words.clone(), |len| Shape::Array(words.into(), len));
        let new = b.new_value(Item::Buffer(context.shapes.intern_shape(shape)));
        if let Some(name) = b.value_name(old).cloned() {
            b.suggest_name(new, name);
        }
        b.body.params.iter_mut().filter(|param| **param == old).for_each(|param| *param = new);
        widened.insert(old, new);
    }
    let mut waiting: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    let mut loaded: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
    rewrite_all(b, |b, inst| {
        if let Op::WorkgroupArray { len } = inst.op {
            let len = layout.folds.get(&inst.results[0]).map_or(len / OCTET as u32, |fold| fold.octets());
            b.define(*widened.get(&inst.results[0])?, Op::WorkgroupArray { len }, &[]);
            return removed();
        }
        let (&old, &new) = widened.get_key_value(inst.args.first()?)?;
        let position = Address::of(inst).and_then(|at| layout.locate(b, at));
        let in_range = Address::of(inst).is_some_and(|at| at.in_range);
        match (&inst.op, position) {
            (Op::BufferStore { .. }, Some((octet, _))) => {
                let halves = waiting.entry(old).or_default();
                halves.push(inst.args[3]);
                if halves.len() == OCTET as usize {
                    let at = Address { in_range, ..layout.address(b, [old, new], octet) };
                    let words = pack_pairs(b, &std::mem::take(halves));
                    (0..).zip(words).for_each(|(leaf, word)| b.write(Address { leaf, ..at }, word));
                }
                removed()
            }
            (Op::BufferLoad { .. }, Some((octet, half))) => {
                let words = loaded.entry(layout.firsts[&inst.results[0]]).or_insert_with(|| {
                    let at = Address { in_range, ..layout.address(b, [old, new], octet) };
                    let is_checked = !layout.arrays.contains_key(&old) && !in_range;
                    if is_checked { read_if_inside(b, at) } else { read_words(b, at) }
                });
                one(half_of(b, words[half / 2], half as u32 % 2))
            }
            (Op::BufferLoad { .. }, None) => {
                let at = layout.address(b, [old, new], (None, Some(inst.args[1]), 0));
                one(read_any_half(b, at, inst.args[1]))
            }
            (Op::Warp(_), _) => {
                Some(b.emit(inst.op.clone(), &[&[new], &inst.args[1..]].concat(), &b.types(&inst.results)))
            }
            (Op::BufferLength, _) => one(match layout.arrays.get(&old) {
                Some(&len) => b.i32(len as i32),
                None => b.value(Op::BufferLength, &[new], Scalar::I32),
            }),
            _ => {
                let [offset, stride] = [1, 2].map(|k| layout.divided(b, inst.args[k]));
                one(b.value(inst.op.clone(), &[new, offset, stride], b.ty(inst.results[0])))
            }
        }
    });
}

pub(super) fn pack_pairs(b: &mut Builder, halves: &[Value]) -> Vec<Value> {
    halves.chunks(2).map(|pair| b.value(Op::PackHalves, pair, Scalar::U32)).collect()
}

pub(super) fn half_of(b: &mut Builder, word: Value, half: u32) -> Value {
    b.value(Op::Pair(PairOp::Half(half)), &[word], Scalar::F16)
}

pub(super) fn halves(b: &mut Builder, words: &[Value]) -> Vec<Value> {
    words.iter().flat_map(|&word| [half_of(b, word, 0), half_of(b, word, 1)]).collect()
}

fn read_words(b: &mut Builder, octet: Address) -> Vec<Value> {
    (0..4).map(|leaf| b.read(Address { leaf, ..octet }, Scalar::U32)).collect()
}

/// The usual guard selects between what was read and zero, for which a driver may wait at once. Under a
/// branch, the load stays in flight until its words are needed.
fn read_if_inside(b: &mut Builder, octet: Address) -> Vec<Value> {
    let length = b.value(Op::BufferLength, &[octet.buffer], Scalar::I32);
    let is_inside = b.below(octet.element, length);
    b.if_else(is_inside, |b| read_words(b, octet), |b| vec![b.u32(0); 4]).into_vec()
}

/// The F16 at any `index` of a workgroup array, from its `octet`.
fn read_any_half(b: &mut Builder, octet: Address, index: Value) -> Value {
    let (words, within) = (read_words(b, octet), b.and(index, OCTET - 1));
    let halves = halves(b, &words);
    (1..).zip(&halves[1..]).fold(halves[0], |found, (half, &value)| {
        let is_wanted = b.equal(within, half as u32);
        b.select(is_wanted, value, found)
    })
}
