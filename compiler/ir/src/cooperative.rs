//! Layers and cooperative matrices: whole operations until a plan chooses how a device runs them.

use crate::{Binary, Builder, Item, Scalar, Type, Value};

/// The width of a packed layer's panels. Its rows are padded to a multiple of this too.
const LAYER_PANEL: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LayerShape {
    pub inputs: u32,
    pub outputs: u32,
    /// An uploaded layer is packed: a matrix with the biases in column `inputs`, padded with zeros and
    /// cut into panels of columns, each row-major. A tile of it is then one run of memory, which
    /// hardware loads several times faster. It is both operands, `weights` and `biases`.
    /// Gradients and tangents are not: they are a row-major matrix and a vector, in two buffers.
    pub packed: bool,
}

impl LayerShape {
    /// The distance between rows.
    pub fn stride(self) -> u32 {
        if self.packed { LAYER_PANEL } else { self.inputs }
    }

    /// The distance between the panels of a packed layer.
    fn panel_stride(self) -> u32 {
        self.outputs.next_multiple_of(LAYER_PANEL) * LAYER_PANEL
    }

    /// The scalars of a packed layer.
    pub fn packed_len(self) -> u32 {
        (self.inputs + 1).div_ceil(LAYER_PANEL) * self.panel_stride()
    }

    /// Where a packed layer holds a weight or a bias.
    pub fn index(self, row: u32, column: u32) -> u32 {
        column / LAYER_PANEL * self.panel_stride() + row * LAYER_PANEL + column % LAYER_PANEL
    }

    pub fn unpacked(self) -> Self {
        Self { packed: false, ..self }
    }
}

/// Each takes `(weights, biases)` first. The empty buffer stands for zeros. A vector's float type need not be
/// the buffers'; the result has the operand's, and how wide the sums are on the way is up to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LayerOp {
    /// `x -> W x + b`.
    Apply,
    /// `y -> W' y`. Its biases are always empty.
    Transposed,
    /// `y, x, counts: Bool`: if it counts, adds `y x'` to the weights and `y` to the biases, atomically. Never packed.
    Accumulate,
}

impl Builder {
    /// Where a layer, packed or not, holds a weight.
    pub fn layer_index(&mut self, shape: LayerShape, row: Value, column: Value) -> Value {
        let mut offset = column;
        if shape.packed {
            let panel = self.binary_with(Binary::ShiftRight, column, LAYER_PANEL.ilog2().into());
            let panel = self.binary_with(Binary::Multiply, panel, shape.panel_stride().into());
            let within = self.binary_with(Binary::And, column, (LAYER_PANEL - 1).into());
            offset = self.binary(Binary::Add, panel, within);
        }
        let start = self.binary_with(Binary::Multiply, row, shape.stride().into());
        self.binary(Binary::Add, start, offset)
    }
}

/// A matrix that a subgroup holds together. Its zero is a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub scalar: Scalar,
    pub rows: u16,
    pub columns: u16,
    /// Set by a plan, on tiles of a shape that the hardware has.
    pub role: Option<TileRole>,
}

impl Tile {
    pub fn cells(self) -> u32 {
        u32::from(self.rows) * u32::from(self.columns)
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }
}

impl From<Tile> for Item {
    fn from(tile: Tile) -> Self {
        Self::Tile(tile)
    }
}

impl From<Tile> for Type {
    fn from(tile: Tile) -> Self {
        Self::Item(tile.into())
    }
}

/// A tile's place in `left * right + sum`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TileRole {
    Left,
    Right,
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

/// Every thread of a workgroup reaches these, and the threads of a subgroup give equal operands.
///
/// Memory is `(buffer, offset, stride)`, counted in the buffer's elements, which are the tile's
/// scalars. Cells outside the buffer read as zero and are not written. For a tile with a role nothing
/// is checked, the elements may be vectors, and only a whole subgroup need reach the operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TileOp {
    /// `(memory) -> tile`.
    Load(Order),
    /// `(memory, tile)`; or `(memory, rows, columns, tile)`, which writes no more than so many of each.
    Store(Order),
    /// `(memory, tile)`: adds an F32 tile atomically. Made by backward mode.
    AddTo(Order),
    /// `(left, right, sum) -> left * right + sum`, of the sum's type.
    MultiplyAdd,
    /// `(left, right) -> left * right`, as F32s: the derivative of a product of F16s. A device may round an F32
    /// operand to F16s, once it has scaled the whole of it by a power of two that suits its largest cell.
    ScaledProduct,
    /// `(tile, tile) -> tile`.
    Add,
    /// `(tile, factor) -> tile`, with a factor of the tile's scalar type.
    Scale,
    /// `(tile) -> tile` of another scalar type, or of another role.
    Convert,
    /// `(tile) -> tile`. Made by backward mode.
    Transpose,
    /// `(tile, tile) -> scalar`: the sum of the products of their cells. Made by backward mode.
    Dot,
}

/// On a vector as hardware for cooperative vectors holds it, which is a tile of one row and no role. Made by a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VectorOp {
    /// `(scalars...) -> vector`.
    Pack,
    /// `(vector) -> scalars...`.
    Unpack,
    /// `(vector, vector) -> vector`: `Add`, `Subtract`, `Multiply`, `Min` or `Max`.
    Lanewise(Binary),
    /// `(buffer, vector) -> vector`. The matrix is in the device's own layout. Offsets count bytes.
    Product { matrix_offset: u32, bias_offset: Option<u32> },
}

impl VectorOp {
    pub(crate) fn fits(self, args: &[Type], results: &[Type]) -> Option<bool> {
        let is_vector = |ty: &Type| ty.as_tile().is_some_and(|tile| tile.rows == 1 && tile.role.is_none());
        let lanes = |ty: &Type| ty.as_tile().map(|tile| vec![Type::from(tile.scalar); tile.columns.into()]);
        Some(match (self, args, results) {
            (Self::Pack, scalars, [vector]) | (Self::Unpack, [vector], scalars) => lanes(vector)? == scalars,
            (Self::Lanewise(_), [x, y], [z]) => is_vector(x) && x == y && y == z,
            (Self::Product { .. }, [buffer, x], [y]) => {
                buffer.as_buffer().is_some() && is_vector(x) && is_vector(y)
            }
            _ => false,
        })
    }
}

impl LayerOp {
    /// The lengths of a product's operand and result, or of the two vectors of `Accumulate`.
    pub fn lengths(self, shape: LayerShape) -> [u32; 2] {
        if self == Self::Apply { [shape.inputs, shape.outputs] } else { [shape.outputs, shape.inputs] }
    }

    pub(crate) fn fits(self, shape: LayerShape, args: &[Type], results: &[Type]) -> Option<bool> {
        let (buffers, operands) = args.split_at_checked(2)?;
        let vectors = match (self, operands, results) {
            (Self::Accumulate, &[y, x, Type::BOOL], []) => [y, x],
            (Self::Apply | Self::Transposed, &[x], &[y]) if x.lane() == y.lane() => [x, y],
            _ => return None,
        };
        let lengths = vectors.map(|ty| ty.as_vector().filter(|_| ty.is_float()).map(|vector| vector.len));
        Some(buffers.iter().all(|ty| ty.as_buffer().is_some()) && lengths == self.lengths(shape).map(Some))
    }
}

impl TileOp {
    pub(crate) fn fits(self, args: &[Type], results: &[Type]) -> Option<bool> {
        let is_memory = |args: &[Type]| args[0].as_buffer().is_some() && args[1..] == [Type::I32; 2];
        let sides = |tile: Tile| (tile.rows, tile.columns);
        Some(match (self, args, results) {
            (Self::Load(_), [_, _, _], [tile]) => is_memory(args) && tile.as_tile().is_some(),
            (Self::Store(_) | Self::AddTo(_), [_, _, _, tile], []) => {
                is_memory(&args[..3]) && tile.as_tile().is_some()
            }
            (Self::Store(_), [_, _, _, Type::I32, Type::I32, tile], []) => {
                is_memory(&args[..3]) && tile.as_tile().is_some()
            }
            (Self::MultiplyAdd, [left, right, sum], [result]) => {
                let (left, right) = (left.as_tile()?, right.as_tile()?);
                left.columns == right.rows
                    && left.scalar == right.scalar
                    && sides(sum.as_tile()?) == (left.rows, right.columns)
                    && sum == result
            }
            (Self::ScaledProduct, [left, right], [result]) => {
                let (left, right, result) = (left.as_tile()?, right.as_tile()?, result.as_tile()?);
                left.columns == right.rows
                    && sides(result) == (left.rows, right.columns)
                    && result.scalar == Scalar::F32
            }
            (Self::Add, [x, y], [result]) => x.as_tile().is_some() && x == y && x == result,
            (Self::Scale, [x, factor], [result]) => *factor == x.as_tile()?.scalar.into() && x == result,
            (Self::Convert, [x], [result]) => sides(x.as_tile()?) == sides(result.as_tile()?),
            (Self::Transpose, [x], [result]) => x.as_tile()?.transposed() == result.as_tile()?,
            (Self::Dot, [x, y], [result]) => x == y && *result == x.as_tile()?.scalar.into(),
            _ => false,
        })
    }
}
