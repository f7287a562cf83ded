//! The table from which operations and types are written and read. A new variant or field needs only its name here.

use super::parse::Parser;
use super::print::Printer;
use super::spell::{Spell, enums, snake_case, structs, write_variant};
use super::tokens::Parsed;
use crate::*;
use dreamc_diagnostics::Origin;
use std::fmt;

enums! {
    Op bare(Unary, Binary, Compare, Builtin) {
        Fma, Norm, Select, Convert(to), Bitcast(to), PackHalves, Pair(op),
        Local, Table(table), Index { len }, Slice, Load, Store,
        If, Loop, Repeat, Block(label), Exit(label), Detached, Debugging, OnHost,
        Call(callee), Differentiate(request), FunctionAddress(function), CallIndirect, Host(name),
        New(layout), Text(text), Length, Field { layout, field }, Element { layout, field }, Global(global),
        Retain, Release,
        WorkgroupArray { len }, BufferLength, BufferLoad { leaf, in_range }, BufferStore { leaf, in_range },
        Atomic { op, leaf, in_range }, PairBuffers,
        Lanes(op), Layer(op, shape), Tile(op), Vector(op), Warp(op), Texture(op),
        Barrier(kind), Subgroup(op),
    }
    Mode { Forward, Backward }
    Role { Constant, Input, Output }
    AtomicOp { Add, Subtract, Min, Max, And, Or, Xor, Exchange, CompareExchange }
    Axis { X, Y, Z }
    Builtin {
        GlobalId(axis), LocalId(axis), WorkgroupId(axis), WorkgroupCount(axis), LocalIndex,
        SubgroupSize, SubgroupInvocationId, SubgroupId,
    }
    Barrier { Workgroup, Storage, Vote, Subgroup, Lanes }
    SubgroupOp { Add, Min, Max, PrefixAdd, All, Any, Ballot, Shuffle, BroadcastFirst }

    LaneOp { Splat, Iota, Extract, Insert, ExtractSlice { start }, InsertSlice { start }, Sum }
    LayerOp { Apply, Transposed, Accumulate }
    TileOp { Load(order), Store(order), AddTo(order), MultiplyAdd, ScaledProduct, Add, Scale, Convert, Transpose, Dot }
    TileRole { Left, Right, Sum }
    Order { RowMajor, ColumnMajor }
    VectorOp { Pack, Unpack, Lanewise(op), Product { matrix_offset, bias_offset } }
    WarpOp { Pack, Unpack, Shuffle, Any, GroupProduct { order, bands, pitch }, StreamedProduct(stream) }
    TextureOp { Filters, Load, Sample { wraps } }
    PairOp { Half(half), Narrow, Each(op) }

    Scalar { Bool, I8, U8, U16, I32, U32, I64, U64, F16, F32, F64 }
    Item bare(Scalar) { Object, Buffer(shape), Vector(vector), Tile(tile) }
    Shape bare(Scalar) { Vector(scalar, len), Array(element, len), Struct { name, fields } }

    Origin = User { User, Library }
    Differentiability = Unmarked { Unmarked, Marked(derivatives), Inferred, Refused }
    AssertionKind { Condition, Closeness, Failure }
    ShaderParamKind { Buffer { element, readonly }, Value(shape) }
    Target { Dx12, Vulkan, Metal, Cuda, WebGpu }
}

structs! {
    Differentiation { function, mode, roles };
    Derivatives { roles, forward, backward };
    LayerShape { inputs, outputs, packed };
    Vector { scalar, len };
    Stream { left, right, bands, terms, stages };
    Tile { scalar, rows, columns, role };
    Shader { name, function, workgroup_size, params, targets, is_differentiable, is_reverse } without bundles;
    ShaderParam { name, kind, layer } without span;
}

macro_rules! primitives {
    ($($ty:ident),*) => {$(
        impl Spell for $ty {
            fn write(&self, _: &mut Printer) -> String {
                self.name().into()
            }

            fn read(parser: &mut Parser) -> Parsed<Self> {
                parser.tokens.take("a primitive", Self::from_name)
            }
        }
    )*};
}

primitives!(Unary, Binary, Compare);

impl Spell for Label {
    fn write(&self, printer: &mut Printer) -> String {
        self.0.write(printer)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        u32::read(parser).map(Self)
    }
}

impl Spell for Table {
    fn write(&self, printer: &mut Printer) -> String {
        self.cells().to_vec().write(printer)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        Vec::read(parser).map(Self::new)
    }
}

impl Spell for ShapeId {
    fn write(&self, printer: &mut Printer) -> String {
        printer.module.shape(*self).write(printer)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        Shape::read(parser).map(|shape| parser.module.intern_shape(shape))
    }
}

impl Spell for Place {
    fn write(&self, printer: &mut Printer) -> String {
        format!("[{}; {}]", self.item.write(printer), self.len)
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        parser.tokens.expect("[")?;
        let item = Item::read(parser)?;
        parser.tokens.expect(";")?;
        let len = u32::read(parser)?;
        parser.tokens.expect("]")?;
        Ok(Self { item, len })
    }
}

impl Spell for Type {
    fn write(&self, printer: &mut Printer) -> String {
        self.as_place().map_or(self.item().write(printer), |place| place.write(printer))
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        match parser.attempt()? {
            Some(place) => Ok(Self::Place(place)),
            None => Item::read(parser).map(Self::Item),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What has no literal is `zero[item]`, `splat[len, lane]` for a vector, or `bits[item, bits]` for a NaN with a payload.
impl Spell for Constant {
    fn write(&self, printer: &mut Printer) -> String {
        let text = match (self.scalar(), self.as_integer(), self.as_float()) {
            (Some(Scalar::I32), Some(integer), _) => integer.to_string(),
            (Some(scalar), Some(integer), _) => format!("{integer}_{scalar}"),
            (Some(Scalar::F32), _, Some(float)) => format!("{:?}", float as f32),
            (Some(scalar), _, Some(float)) => format!("{float:?}_{scalar}"),
            _ => (self.bits != 0).to_string(),
        };
        match self.bits {
            _ if literal(&text) == Some(*self) => text,
            0 => format!("zero[{}]", self.item.write(printer)),
            _ if let Item::Vector(Vector { scalar, len }) = self.item => {
                format!("splat[{len}, {}]", Self { item: scalar.into(), ..*self }.write(printer))
            }
            bits => format!("bits[{}, {bits}]", self.item.write(printer)),
        }
    }

    fn read(parser: &mut Parser) -> Parsed<Self> {
        if parser.tokens.eat("zero") {
            return parser.bracketed(Item::read).map(Self::zero);
        }
        if parser.tokens.eat("splat") {
            let (len, lane) = parser.bracketed(|parser| Ok((u32::read(parser)?, Self::read(parser)?)))?;
            let scalar = lane.scalar().ok_or_else(|| parser.tokens.error("a lane is a scalar".into()))?;
            return Ok(Self { item: Vector { scalar, len }.into(), ..lane });
        }
        if parser.tokens.eat("bits") {
            return parser
                .bracketed(|parser| Ok(Self { item: Item::read(parser)?, bits: u64::read(parser)? }));
        }
        parser.tokens.take("a value", literal)
    }
}

fn literal(token: &str) -> Option<Constant> {
    let (number, scalar) = match token.split_once('_') {
        Some((number, suffix)) => (number, Scalar::read(&mut Parser::new(suffix)).ok()?),
        None if token.parse::<i128>().is_ok() => (token, Scalar::I32),
        None if token.parse::<bool>().is_ok() => (token, Scalar::Bool),
        None => (token, Scalar::F32),
    };
    Some(match scalar {
        Scalar::Bool => Constant::bool(number.parse().ok()?),
        Scalar::F32 => Constant::float(scalar, number.parse::<f32>().ok()?.into()),
        Scalar::F16 | Scalar::F64 => Constant::float(scalar, number.parse().ok()?),
        _ => {
            let integer = number.parse().ok()?;
            Some(Constant::integer(scalar, integer)).filter(|it| it.as_integer() == Some(integer))?
        }
    })
}
