//! Moves F16s in chunks of eight, as four words: sixteen bytes are the widest access that a GPU has.
//!
//! That is done for a buffer whose elements are whole chunks, and for a workgroup array that tiles
//! are loaded from, provided that the shader writes only whole chunks to it.

use super::pairs::{half_of, halves, pack_pairs};
use super::warpgroups::Interleaving;
use crate::alignment::Alignment;
use crate::emit::{Address, Emit, one, removed, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Builder, Effects, Function, Inst, Item, Op, Scalar, Shape, TileOp, Value, WarpOp, walk};
use rustc_hash::{FxHashMap, FxHashSet};

const CHUNK: i32 = 8;

/// A chunk: its element if it is in a buffer, and the two parts of the index of its first F16, in
/// that element or in a workgroup array. The second part counts chunks.
type Chunk = (Option<Value>, Option<Value>, i32);

#[derive(Default)]
struct Layout {
    alignment: Alignment,
    /// The length of each workgroup array of F16s that tiles are loaded from.
    arrays: FxHashMap<Value, u32>,
    /// For the result of each load of a known chunk: that of the first load that finds the same words.
    firsts: FxHashMap<Value, Value>,
    interleavings: FxHashMap<Value, Interleaving>,
}

impl Layout {
    /// The chunk that a load or store touches, and which of its F16s, if those are known.
    fn locate(&self, function: &Function, at: Address) -> Option<(Chunk, usize)> {
        let is_array = self.arrays.contains_key(&at.buffer);
        let (base, offset) = self.alignment.parts(function, if is_array { at.element } else { at.cell });
        let is_aligned = base.is_none_or(|base| self.alignment.is_multiple(function, base, CHUNK as u32));
        let chunk = (Some(at.element).filter(|_| !is_array), base, offset.div_euclid(CHUNK));
        (is_aligned && (is_array || offset >= 0)).then_some((chunk, offset.rem_euclid(CHUNK) as usize))
    }

    /// Removes from `fit` what `insts` use in any way that words cannot serve.
    fn sift(&mut self, function: &Function, insts: &[Inst], fit: &mut FxHashSet<Value>) {
        // The chunk that is being written to each, and how much of it is done.
        let mut open: FxHashMap<Value, (Chunk, usize)> = FxHashMap::default();
        let mut loaded: FxHashMap<(Value, Chunk), Value> = FxHashMap::default();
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
                    (Op::BufferStore { .. }, Some((chunk, half))) => {
                        open.extend((half + 1 < CHUNK as usize).then_some((buffer, (chunk, half + 1))));
                        begun.unwrap_or((chunk, 0)) == (chunk, half)
                    }
                    (Op::BufferLoad { .. }, Some((chunk, _))) => {
                        let result = inst.results[0];
                        self.firsts.insert(result, *loaded.entry((buffer, chunk)).or_insert(result));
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

    fn address(&self, b: &mut Builder, [old, new]: [Value; 2], (element, base, number): Chunk) -> Address {
        match element {
            Some(element) => {
                Address { buffer: new, leaf: 0, element, cell: chunks_in(b, base, number), in_range: false }
            }
            None => {
                let element = match self.interleavings.get(&old) {
                    Some(interleaving) => {
                        let first = chunks_in(b, base, 0);
                        interleaving.moved(b, (first, number), self.arrays[&old] / CHUNK as u32)
                    }
                    None => chunks_in(b, base, number),
                };
                b.word(new, element)
            }
        }
    }

    /// `index`, which is a multiple of eight, in chunks.
    fn divided(&self, b: &mut Builder, index: Value) -> Value {
        match self.alignment.parts(b, index) {
            (base, offset) if offset % CHUNK == 0 => chunks_in(b, base, offset / CHUNK),
            _ => chunks_in(b, Some(index), 0),
        }
    }
}

/// The constant stays apart, since hardware adds one to an address for nothing.
fn chunks_in(b: &mut Builder, halves: Option<Value>, more: i32) -> Value {
    let Some(halves) = halves else { return b.i32(more) };
    let chunks = b.shr(halves, CHUNK.ilog2());
    b.add(chunks, more)
}

/// How many chunks an element of `buffer` is, if it is nothing else.
fn chunks_of(context: &Context, function: &Function, buffer: Value) -> Option<u32> {
    let [leaf] = &context.element(function, buffer).leaves()[..] else { return None };
    let is_whole = leaf.cells() > 0 && leaf.cells().is_multiple_of(CHUNK as u32);
    (leaf.scalar == Scalar::F16 && is_whole).then_some(leaf.cells() / CHUNK as u32)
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
    arrays.retain(|array, len| holds_tiles.contains(array) && len.is_multiple_of(CHUNK as u32));
    let buffers = buffers.iter().copied().filter(|&buffer| chunks_of(context, function, buffer).is_some());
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

/// Tiles must already be the hardware's. Where layers run on them, every load gets the usual guard whatever has been
/// proved, so that a build has the code that a dispatch would.
pub(super) fn widen(
    kernel: &mut PassBuilder,
    context: &mut Context,
    interleavings: FxHashMap<Value, Interleaving>,
    has_tiled_layers: bool,
) {
    let b = &mut kernel.b;
    let insts = std::mem::take(b.insts());
    let buffers = context.contract.buffers.iter();
    let buffers: Vec<Value> = buffers.map(|usage| b.body.params[usage.parameter]).collect();
    let (layout, fit) = survey(context, b, &insts, &buffers);
    let layout = Layout { interleavings, ..layout };
    *b.insts() = insts;
    assert!(
        layout.interleavings.keys().all(|array| fit.contains(array)),
        "an interleaved array is a wide one"
    );
    if fit.is_empty() {
        return;
    }

    let mut widened = FxHashMap::default();
    for old in fit {
        let words = Shape::Vector(Scalar::U32, 4);
        let shape = chunks_of(context, b, old).map_or(words.clone(), |len| Shape::Array(words.into(), len));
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
            let len = layout
                .interleavings
                .get(&inst.results[0])
                .map_or(len / CHUNK as u32, |interleaving| interleaving.chunks());
            b.define(*widened.get(&inst.results[0])?, Op::WorkgroupArray { len }, &[]);
            return removed();
        }
        let (&old, &new) = widened.get_key_value(inst.args.first()?)?;
        let position = Address::of(inst).and_then(|at| layout.locate(b, at));
        let in_range = Address::of(inst).is_some_and(|at| at.in_range);
        match (&inst.op, position) {
            (Op::BufferStore { .. }, Some((chunk, _))) => {
                let halves = waiting.entry(old).or_default();
                halves.push(inst.args[3]);
                if halves.len() == CHUNK as usize {
                    let at = Address { in_range, ..layout.address(b, [old, new], chunk) };
                    let words = pack_pairs(b, &std::mem::take(halves));
                    (0..).zip(words).for_each(|(leaf, word)| b.write(Address { leaf, ..at }, word));
                }
                removed()
            }
            (Op::BufferLoad { .. }, Some((chunk, half))) => {
                let words = loaded.entry(layout.firsts[&inst.results[0]]).or_insert_with(|| {
                    let at = Address { in_range, ..layout.address(b, [old, new], chunk) };
                    let is_checked = !layout.arrays.contains_key(&old) && !in_range && !has_tiled_layers;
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

fn read_words(b: &mut Builder, chunk: Address) -> Vec<Value> {
    (0..4).map(|leaf| b.read(Address { leaf, ..chunk }, Scalar::U32)).collect()
}

/// The usual guard selects between what was read and zero, for which a driver may wait at once. Under a
/// branch, the load stays in flight until its words are needed.
fn read_if_inside(b: &mut Builder, chunk: Address) -> Vec<Value> {
    let length = b.value(Op::BufferLength, &[chunk.buffer], Scalar::I32);
    let is_inside = b.below(chunk.element, length);
    b.if_else(is_inside, |b| read_words(b, chunk), |b| vec![b.u32(0); 4]).into_vec()
}

/// The F16 at any `index` of a workgroup array, from its `chunk`.
fn read_any_half(b: &mut Builder, chunk: Address, index: Value) -> Value {
    let (words, within) = (read_words(b, chunk), b.and(index, CHUNK - 1));
    let halves = halves(b, &words);
    (1..).zip(&halves[1..]).fold(halves[0], |found, (half, &value)| {
        let is_wanted = b.equal(within, half as u32);
        b.select(is_wanted, value, found)
    })
}
