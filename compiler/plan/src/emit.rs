//! Shorthand for the code that the passes write, and the walk that they share.

use dreamc_ir::{
    Barrier, Binary, Builder, Compare, Constant, Inst, Leaf, Op, Scalar, SubgroupOp, Substitution, Type,
    Unary, Value, Values,
};
pub(crate) use dreamc_ir::{Replacement, any_inst, rewrite, substitute};

/// A value, or a number that takes the type of the other operand.
pub(crate) trait Operand: Copy {
    fn like(self, b: &mut Builder, other: Value) -> Value;
}

impl Operand for Value {
    fn like(self, _: &mut Builder, _: Value) -> Value {
        self
    }
}

macro_rules! numeric_operands {
    ($($ty:ty),*) => {$(
        impl Operand for $ty {
            fn like(self, b: &mut Builder, other: Value) -> Value {
                b.number_like(other, self.into())
            }
        }
    )*};
}

numeric_operands!(f64, i32, u32);

impl Operand for i128 {
    fn like(self, b: &mut Builder, other: Value) -> Value {
        b.integer_like(other, self)
    }
}

macro_rules! operators {
    ($emit:ident: $($name:ident $op:expr,)*) => {$(
        fn $name(&mut self, x: Value, y: impl Operand) -> Value {
            let b = self.builder();
            let y = y.like(b, x);
            b.$emit($op, x, y)
        }
    )*};
}

/// A buffer, one of its leaves, an element and a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub buffer: Value,
    pub leaf: u32,
    pub element: Value,
    pub cell: Value,
    /// Whether the element is proved to exist.
    pub in_range: bool,
}

impl Address {
    /// What a load, store or atomic operation touches.
    pub fn of(inst: &Inst) -> Option<Self> {
        let (Op::BufferLoad { leaf, in_range }
        | Op::BufferStore { leaf, in_range }
        | Op::Atomic { leaf, in_range, .. }) = inst.op
        else {
            return None;
        };
        Some(Self { buffer: inst.args[0], leaf, element: inst.args[1], cell: inst.args[2], in_range })
    }
}

pub(crate) trait Emit {
    fn builder(&mut self) -> &mut Builder;

    operators!(binary:
        add Binary::Add,
        sub Binary::Subtract,
        mul Binary::Multiply,
        div Binary::Divide,
        rem Binary::Remainder,
        least Binary::Min,
        greatest Binary::Max,
        and Binary::And,
        or Binary::Or,
        shl Binary::ShiftLeft,
        shr Binary::ShiftRight,
    );

    operators!(compare:
        equal Compare::Equal,
        unequal Compare::NotEqual,
        less Compare::Less,
        greater Compare::Greater,
        at_least Compare::GreaterEqual,
    );

    fn scalar_of(&mut self, value: Value) -> Scalar {
        self.builder().ty(value).as_scalar().expect("a scalar")
    }

    fn invert(&mut self, x: Value) -> Value {
        self.builder().unary(Unary::Not, x)
    }

    /// `condition ? replacement : value`.
    fn replace_if(&mut self, condition: Value, replacement: impl Operand, value: Value) -> Value {
        let b = self.builder();
        let replacement = replacement.like(b, value);
        b.select(condition, replacement, value)
    }

    /// `condition ? value : otherwise`.
    fn keep_if(&mut self, condition: Value, value: Value, otherwise: impl Operand) -> Value {
        let b = self.builder();
        let otherwise = otherwise.like(b, value);
        b.select(condition, value, otherwise)
    }

    /// Both conditions, of which the first may be absent.
    fn also(&mut self, first: Option<Value>, second: Value) -> Value {
        first.map_or(second, |first| self.and(first, second))
    }

    /// `0 <= x && x < limit`, for I32s with `limit` not negative.
    fn below(&mut self, x: Value, limit: impl Operand) -> Value {
        let b = self.builder();
        let limit = limit.like(b, x);
        let [x, limit] = [x, limit].map(|value| b.bitcast(value, Scalar::U32));
        b.less(x, limit)
    }

    /// The quotient and remainder of I32s that are not negative, which is cheaper than signed division.
    fn split(&mut self, x: Value, by: impl Operand) -> (Value, Value) {
        let b = self.builder();
        let x = b.bitcast(x, Scalar::U32);
        let by = by.like(b, x);
        let by = b.bitcast(by, Scalar::U32);
        let (quotient, remainder) = (b.div(x, by), b.rem(x, by));
        (b.bitcast(quotient, Scalar::I32), b.bitcast(remainder, Scalar::I32))
    }

    fn integer_like(&mut self, like: Value, value: i128) -> Value {
        let scalar = self.scalar_of(like);
        self.builder().intern(Constant::integer(scalar, value))
    }

    fn subgroup(&mut self, op: SubgroupOp, x: Value) -> Value {
        let b = self.builder();
        b.value(Op::Subgroup(op), &[x], b.ty(x))
    }

    /// `x` as the subgroup's lane `from` has it.
    fn shuffle(&mut self, x: Value, from: Value) -> Value {
        let b = self.builder();
        b.value(Op::Subgroup(SubgroupOp::Shuffle), &[x, from], b.ty(x))
    }

    fn barrier(&mut self) {
        self.builder().emit(Op::Barrier(Barrier::Workgroup), &[], &[]);
    }

    /// A builtin that the language has as a U32, as an I32 to compute indices with.
    fn signed_builtin(&mut self, builtin: dreamc_ir::Builtin) -> Value {
        let b = self.builder();
        let unsigned = b.builtin(builtin);
        b.bitcast(unsigned, Scalar::I32)
    }

    /// An element of a buffer of scalars.
    fn word(&mut self, buffer: Value, element: Value) -> Address {
        Address { buffer, leaf: 0, element, cell: self.builder().i32(0), in_range: false }
    }

    /// How many words into its element a cell of `leaf` lies.
    fn word_in_element(&mut self, leaf: &Leaf, cell: Value) -> Value {
        self.units_in_element(leaf, cell, 4)
    }

    /// The same in units of so many bytes.
    fn units_in_element(&mut self, leaf: &Leaf, cell: Value, unit: u64) -> Value {
        let b = self.builder();
        let (mut word, mut rest) = (b.i32((leaf.offset / unit) as i32), cell);
        for dimension in leaf.dimensions.iter().rev() {
            let position;
            (rest, position) = b.split(rest, dimension.len);
            let offset = b.mul(position, (dimension.stride / unit) as u32);
            word = b.add(word, offset);
        }
        word
    }

    fn read(&mut self, at: Address, scalar: Scalar) -> Value {
        self.builder().value(
            Op::BufferLoad { leaf: at.leaf, in_range: at.in_range },
            &[at.buffer, at.element, at.cell],
            scalar,
        )
    }

    fn write(&mut self, at: Address, value: Value) {
        self.builder().emit(
            Op::BufferStore { leaf: at.leaf, in_range: at.in_range },
            &[at.buffer, at.element, at.cell, value],
            &[],
        );
    }

    fn atomic_add(&mut self, at: Address, value: Value) {
        let b = self.builder();
        let op = Op::Atomic { op: dreamc_ir::AtomicOp::Add, leaf: at.leaf, in_range: at.in_range };
        b.value(op, &[at.buffer, at.element, at.cell, value], b.ty(value));
    }

    /// Runs `body` for `first`, `first + step` and so on below `end`, carrying values through.
    fn stride(
        &mut self,
        (first, step, end): (Value, u32, Value),
        initial: &[Value],
        body: impl FnOnce(&mut Builder, Value, &[Value]) -> Vec<Value>,
    ) -> Values {
        let b = self.builder();
        let left = b.sub(end, first);
        let rounded = b.add(left, step - 1);
        let (count, _) = b.split(rounded, step);
        b.repeat(count, initial, |b, turn, carried| {
            let offset = b.mul(turn, step);
            let position = b.add(first, offset);
            body(b, position, carried)
        })
    }

    /// Shares the positions below `end` among a workgroup of `threads`, of which this is `lane`.
    fn share(&mut self, lane: Value, threads: u32, end: Value, body: impl FnOnce(&mut Builder, Value)) {
        let b = self.builder();
        if b.integer(end).is_some_and(|end| end <= threads.into()) {
            let has_one = b.less(lane, end);
            return b.when(has_one, |b| body(b, lane));
        }
        b.stride((lane, threads, end), &[], |b, position, _| {
            body(b, position);
            Vec::new()
        });
    }

    /// `coefficients[0] + coefficients[1] * x + ...`
    fn polynomial(&mut self, x: Value, coefficients: &[f64]) -> Value {
        let b = self.builder();
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a coefficient");
        let highest = b.number_like(x, highest);
        rest.iter().rev().fold(highest, |sum, &coefficient| b.fma(sum, x, coefficient))
    }

    fn fma(&mut self, x: Value, y: impl Operand, z: impl Operand) -> Value {
        let b = self.builder();
        let (y, z) = (y.like(b, x), z.like(b, x));
        b.value(Op::Fma, &[x, y, z], b.ty(x))
    }

    fn zero_of(&mut self, ty: Type) -> Value {
        self.builder().zero(ty.item())
    }
}

impl Emit for Builder {
    fn builder(&mut self) -> &mut Builder {
        self
    }
}

/// The low and high words of a 64-bit integer, as U32s.
pub(crate) fn halves(b: &mut Builder, x: Value) -> [Value; 2] {
    let bits = b.bitcast(x, Scalar::U64);
    [bits, b.shr(bits, 32)].map(|half| b.convert(half, Scalar::U32))
}

pub(crate) fn joined(b: &mut Builder, halves: [Value; 2], scalar: Scalar) -> Value {
    let [low, high] = halves.map(|half| b.convert(half, Scalar::U64));
    let high = b.shl(high, 32);
    let bits = b.or(high, low);
    b.bitcast(bits, scalar)
}

pub(crate) fn one(value: Value) -> Replacement {
    Some([value].into_iter().collect())
}

pub(crate) fn removed() -> Replacement {
    Some(Values::new())
}

/// [`rewrite`] on all of the innermost open region.
pub(crate) fn rewrite_all(b: &mut Builder, mut replace: impl FnMut(&mut Builder, &Inst) -> Replacement) {
    let insts = std::mem::take(b.insts());
    rewrite(b, insts, &mut Substitution::default(), &mut replace);
}

/// The instructions that `write` appends, set aside.
pub(crate) fn aside<T>(b: &mut Builder, write: impl FnOnce(&mut Builder) -> T) -> (Vec<Inst>, T) {
    b.open();
    let result = write(b);
    (b.close(Vec::new(), Vec::new()).insts, result)
}

/// Where nothing faults, an `Index` is arithmetic too.
pub(crate) fn is_arithmetic(op: &Op) -> bool {
    op.is_arithmetic() || matches!(op, Op::Index { .. })
}
