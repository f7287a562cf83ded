//! Puts weights in place of the parameters that they stand for, and reads all other buffers by words.

use crate::Input;
use crate::alignment::Alignment;
use crate::emit::{Address, Emit, aside, one, rewrite, rewrite_all};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    Builder, Constant, Leaf, Module, Op, PairOp, Place, Scalar, Shader, ShaderParam, ShaderParamKind, Shape,
    Substitution, Table, Value,
};
use rustc_hash::FxHashMap;

/// Where the value of a parameter comes from.
#[derive(Clone, Debug)]
pub enum Supply {
    Caller,
    /// The bytes of the value or of the buffer, as a device holds them.
    Constant(Vec<u8>),
    /// A buffer of `len` elements, among the packed weights.
    Packed {
        first_word: u32,
        len: u32,
    },
}

pub(super) struct Supplies<'a> {
    module: &'a Module,
    /// By the position of its first leaf among the parameters of the function.
    params: Vec<(usize, &'a ShaderParam, &'a Supply)>,
}

/// The position of `channels` among a texture's plain data.
const CHANNELS: usize = 4;

impl<'a> Supplies<'a> {
    pub fn new(module: &'a Module, shader: &'a Shader, supplies: &'a [Supply]) -> Self {
        let each = shader.params.iter().zip(supplies).enumerate();
        let params = each.map(|(k, (param, supply))| (shader.first_leaf(module, k), param, supply));
        Self { module, params: params.collect() }
    }

    /// Each with its position among the parameters of the function, and its element.
    fn buffers(&self) -> impl Iterator<Item = (usize, &'a ShaderParam, &'a Shape, &'a Supply)> {
        self.params.iter().filter_map(|&(position, param, supply)| match param.kind {
            ShaderParamKind::Buffer { element, .. } => {
                Some((position, param, self.module.shape(element), supply))
            }
            ShaderParamKind::Value(_) => None,
        })
    }

    pub fn is_callers(&self, buffer: usize) -> bool {
        self.buffers().any(|(position, .., supply)| position == buffer && matches!(supply, Supply::Caller))
    }

    /// An image gives four channels whatever its format, so the textures at `images` have so many.
    pub fn fix_values(&self, kernel: &mut PassBuilder, images: &[usize]) {
        let (b, mut map) = (&mut kernel.b, Substitution::default());
        let insts = std::mem::take(b.insts());
        images.iter().for_each(|image| _ = map.insert(b.body.params[image + 1 + CHANNELS], b.i32(4)));
        for &(first, param, supply) in &self.params {
            let (ShaderParamKind::Value(shape), Supply::Constant(bytes)) = (param.kind, supply) else {
                continue;
            };
            for (leaf, position) in self.module.shape(shape).leaves().iter().zip(first..) {
                let (old, cells) = (b.body.params[position], cells_of(leaf, bytes, bytes.len()));
                let new = match (b.ty(old).as_place(), cells.first()) {
                    (_, None) => continue,
                    (None, Some(&constant)) => b.intern(constant),
                    (Some(_), _) => table(b, cells, old),
                };
                map.insert(old, new);
            }
        }
        rewrite(b, insts, &mut map, &mut |_, _| None);
    }

    /// A layer of constants is written out, so that its weights become literals.
    pub fn expand_layers(&self, b: &mut Builder) {
        let constants = self.buffers().filter(|(.., supply)| matches!(supply, Supply::Constant(_)));
        let constants: Vec<Value> = constants.map(|(position, ..)| b.body.params[position]).collect();
        rewrite_all(b, |b, inst| {
            let Op::Layer(op, shape) = inst.op else { return None };
            let (code, mut results) =
                aside(b, |b| dreamc_passes::expand_layer(b, self.module, op, shape, inst));
            let outputs = code.iter().find(|inst| inst.is_loop()).map(|inst| inst.results[0]);
            let mut map = Substitution::default();
            rewrite(b, code, &mut map, &mut |b, over| {
                (over.results.first() == outputs.as_ref() && constants.contains(&inst.args[0]))
                    .then_some(())?;
                one((0..b.integer(over.args[0])? as i32).fold(over.args[1], |vector, lane| {
                    let lane = b.i32(lane);
                    b.splice(None, &over.regions[0], &[lane, vector])[0]
                }))
            });
            dreamc_ir::substitute(&mut results, &map);
            Some(results)
        });
    }

    pub fn fix_lengths(&self, kernel: &mut PassBuilder) {
        let mut map = Substitution::default();
        for (position, param, element, supply) in self.buffers() {
            let len = match (supply, param.layer) {
                (Supply::Constant(bytes), _) => {
                    (bytes.len() as u64 / element.packing().stride().max(1)) as u32
                }
                (&Supply::Packed { len, .. }, _) => len,
                (Supply::Caller, Some(layer)) => layer.packed_len(),
                (Supply::Caller, None) => continue,
            };
            map.insert(kernel.input(Input::Length(position), Scalar::I32.into()), kernel.b.i32(len as i32));
        }
        let insts = std::mem::take(kernel.b.insts());
        rewrite(&mut kernel.b, insts, &mut map, &mut |_, _| None);
    }

    /// Every load must already be guarded.
    pub fn lower_loads(&self, kernel: &mut PassBuilder, context: &mut Context) {
        let (words, mut homes) = (context.buffer_of(Scalar::U32), FxHashMap::default());
        for (position, _, element, supply) in self.buffers() {
            let (old, leaves, stride) =
                (kernel.b.body.params[position], element.leaves(), element.packing().stride());
            let home = match supply {
                Supply::Caller => {
                    kernel.b.body.params[position] = kernel.b.new_value(words);
                    Home::Words(kernel.b.body.params[position], 0)
                }
                &Supply::Packed { first_word, .. } => {
                    Home::Words(kernel.input(Input::Tables(Scalar::U32), words), first_word)
                }
                Supply::Constant(bytes) => Home::Tables(kernel.prepend(|b| {
                    let each = leaves.iter().map(|leaf| cells_of(leaf, bytes, stride as usize));
                    each.map(|cells| (!cells.is_empty()).then(|| table(b, cells, old))).collect()
                })),
            };
            homes.insert(old, (home, leaves, stride));
        }
        let alignment =
            crate::cooperative::as_function(&mut kernel.b, |it| Alignment::of(it, &it.body.insts));
        rewrite_all(&mut kernel.b, |b, inst| {
            let at = Address::of(inst)?;
            let (home, leaves, stride) = homes.get(&at.buffer)?;
            let leaf = &leaves[at.leaf as usize];
            one(match home {
                Home::Tables(tables) if let Some(table) = tables[at.leaf as usize] => {
                    let start = b.mul(at.element, leaf.cells());
                    let cell = b.add(start, at.cell);
                    b.load(table, cell)
                }
                &Home::Words(buffer, first) if leaf.cells() > 0 => {
                    Words { buffer, first, stride: *stride }.load(b, &alignment, leaf, at)
                }
                _ => b.zero(leaf.scalar),
            })
        });
    }
}

enum Home {
    /// One for each leaf that has cells.
    Tables(Vec<Option<Value>>),
    /// A buffer, and the first word in it.
    Words(Value, u32),
}

struct Words {
    buffer: Value,
    first: u32,
    /// In bytes.
    stride: u64,
}

impl Words {
    fn word(&self, b: &mut Builder, position: Value, offset: i32) -> Value {
        let position = b.add(position, self.first as i32 + offset);
        let at = Address { in_range: true, ..b.word(self.buffer, position) };
        b.read(at, Scalar::U32)
    }

    fn load(&self, b: &mut Builder, alignment: &Alignment, leaf: &Leaf, at: Address) -> Value {
        // Neighbouring halves share a load where it is known which of them comes first.
        if let (2, (Some(base), offset)) = (self.stride, alignment.parts(b, at.element))
            && alignment.is_multiple(b, base, 2)
        {
            let position = b.shr(base, 1);
            let word = self.word(b, position, offset >> 1);
            return b.value(Op::Pair(PairOp::Half(offset as u32 & 1)), &[word], Scalar::F16);
        }
        let unit = if leaf.scalar == Scalar::F16 { 2 } else { 4 };
        let (start, within) =
            (b.mul(at.element, (self.stride / unit) as u32), b.units_in_element(leaf, at.cell, unit));
        let position = b.add(start, within);
        if leaf.scalar != Scalar::F16 {
            let count = leaf.scalar.bytes().div_ceil(4) as i32;
            let words: Vec<Value> = (0..count).map(|offset| self.word(b, position, offset)).collect();
            return b.join_words(leaf.scalar, &words);
        }
        let (pair, side) = (b.shr(position, 1), b.and(position, 1));
        let (word, side) = (self.word(b, pair, 0), b.bitcast(side, Scalar::U32));
        let bits = b.shl(side, 4);
        let moved = b.shr(word, bits);
        b.value(Op::Pair(PairOp::Half(0)), &[moved], Scalar::F16)
    }
}

/// Those of one leaf, in each element of `bytes`.
fn cells_of(leaf: &Leaf, bytes: &[u8], stride: usize) -> Vec<Constant> {
    let cell = |element: &[u8], cell| {
        let (mut bits, size) = ([0; 8], leaf.scalar.bytes() as usize);
        bits[..size].copy_from_slice(&element[leaf.cell_offset(cell) as usize..][..size]);
        Constant { item: leaf.scalar.into(), bits: u64::from_le_bytes(bits) }
    };
    bytes.chunks(stride.max(1)).flat_map(|element| (0..leaf.cells()).map(move |k| cell(element, k))).collect()
}

/// It takes the name of `param`.
fn table(b: &mut Builder, cells: Vec<Constant>, param: Value) -> Value {
    let place = Place { item: cells[0].item, len: cells.len() as u32 };
    let table = b.value(Op::Table(Table::new(cells)), &[], place);
    b.value_name(param).cloned().into_iter().for_each(|name| b.suggest_name(table, name));
    table
}
