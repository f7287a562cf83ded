//! Literals, and the scalar operations that a plan leaves.

use crate::Language::{self, *};
use crate::writer::Writer;
use dreamc_ir::{Binary, Constant, Inst, Op, PairOp, Scalar, Unary};
use dreamc_text::{Binding, Expr, Statements};

/// What a file defines for itself if its code uses it, with `@` for its prefix.
pub(crate) const DEFINITIONS: [(&str, &str); 3] = [
    (
        "from_bits",
        "// WGSL refuses a constant that is not finite.\nfn @from_bits(_bits: u32) -> f32 {\n    return bitcast<f32>(_bits);\n}",
    ),
    (
        "from_half",
        "__device__ inline float @from_half(unsigned _bits) {\n    float _x;\n    \
         asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(_x) : \"h\"((unsigned short)_bits));\n    return _x;\n}",
    ),
    (
        "half_bits",
        "__device__ inline unsigned @half_bits(float _x) {\n    unsigned short _bits;\n    \
         asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(_bits) : \"f\"(_x));\n    return _bits;\n}",
    ),
];

/// `None` for a float that has none. The shortest text for the largest reads as a number that is out of range.
pub(crate) fn plain_literal(language: Language, constant: Constant) -> Option<Expr> {
    let (scalar, n) = (constant.scalar()?, constant.as_integer().unwrap_or(0));
    let long = if language == Cuda { "ll" } else { "l" };
    Some(Expr::literal(match (scalar, constant.as_float()) {
        (Scalar::Bool, _) => (constant.bits != 0).to_string(),
        (Scalar::F64, Some(x)) if x == 0.0 || x.is_normal() => format!("{x:?}"),
        (Scalar::F16 | Scalar::F32, Some(x)) if x == 0.0 || (x as f32).is_normal() && x.abs() < 3.4e38 => {
            format!("{:?}f", x as f32)
        }
        (_, Some(_)) => return None,
        (Scalar::I32, _) if n == i32::MIN.into() => format!("({} - 1)", n + 1),
        (Scalar::I64, _) if n == i64::MIN.into() => format!("({}{long} - 1)", n + 1),
        (Scalar::U32, _) if n > 0xffff => format!("{n:#x}u"),
        (Scalar::U32, _) => format!("{n}u"),
        (Scalar::I64, _) => format!("{n}{long}"),
        (Scalar::U64, _) => format!("{n}u{long}"),
        _ => n.to_string(),
    }))
}

/// The bits of a float, as the language holds it.
pub(crate) fn bits_of(constant: Constant) -> Constant {
    match (constant.scalar(), constant.as_float()) {
        (Some(Scalar::F64), _) => Constant { item: Scalar::U64.into(), ..constant },
        (Some(Scalar::F16), Some(x)) => Constant::integer(Scalar::U32, (x as f32).to_bits().into()),
        _ => Constant { item: Scalar::U32.into(), ..constant },
    }
}

impl Writer<'_, '_> {
    pub fn constant(&self, constant: Constant) -> Expr {
        plain_literal(self.language, constant).unwrap_or_else(|| {
            let (bits, scalar) = (self.constant(bits_of(constant)), constant.scalar().expect("a float"));
            match self.language {
                Wgsl => self.defined("from_bits", bits),
                _ => self.float_from(&bits, scalar),
            }
        })
    }

    fn defined(&self, name: &'static str, arg: Expr) -> Expr {
        self.file.defined.borrow_mut().insert(name);
        Expr::call(&format!("{}{name}", self.file.prefix), &[arg])
    }

    /// `None` for an operation that no plan leaves.
    pub fn arithmetic(&mut self, inst: &Inst) -> Option<Expr> {
        let (scalar, args) = (self.source.ty(*inst.args.last()?).as_scalar()?, self.values(&inst.args));
        Some(match inst.op {
            Op::Unary(op) => self.unary(op, scalar, inst)?,
            Op::Binary(op) => self.binary(op, scalar, inst)?,
            Op::Compare(op) => args[0].compared(op, &args[1]),
            // In GLSL for OpenGL ES, `fma` came late.
            Op::Fma if self.language == Glsl => args[0].infix("*", &args[1]).infix("+", &args[2]),
            Op::Fma => self.math(["fma", "", "mad", "fma", "fma"], scalar, &args),
            // `a < b, c > d` would read as the arguments of a template.
            Op::Select if self.language == Wgsl => {
                let [no, yes] = [2, 1].map(|k| Expr::primary(args[k].within(Binding::Sum)));
                Expr::call("select", &[no, yes, args[0].clone()])
            }
            Op::Select => args[0].choosing(&args[1], &args[2]),
            Op::Convert(to) => self.convert(&args[0], scalar, to),
            Op::Bitcast(to) if scalar.is_float() => self.bits_from(&args[0], scalar, to),
            Op::Bitcast(to) if to.is_float() => {
                self.float_from(&self.convert(&args[0], scalar, unsigned(scalar)), to)
            }
            Op::Bitcast(to) => self.convert(&args[0], scalar, to),
            Op::PackHalves => self.pack_halves(&args[0], &args[1]),
            Op::Pair(PairOp::Half(side)) => self.half_of(&args[0], side),
            _ => return None,
        })
    }

    /// `names` has the function's name in each language.
    fn math(&self, names: [&str; 5], scalar: Scalar, args: &[Expr]) -> Expr {
        let name = names[self.language as usize];
        match self.language {
            Msl => Expr::call(&format!("metal::{name}"), args),
            Cuda if matches!(scalar, Scalar::F16 | Scalar::F32) => Expr::call(&format!("{name}f"), args),
            _ => Expr::call(name, args),
        }
    }

    fn unary(&mut self, op: Unary, scalar: Scalar, inst: &Inst) -> Option<Expr> {
        use Unary::*;
        let x = self.value(inst.args[0]);
        let names = match op {
            Negate | Abs if self.may_not_wrap(scalar) => {
                let zero = self.constant(Constant::zero(unsigned(scalar)));
                let negated = self.signed(zero.infix("-", &self.unsigned(inst, 0)), scalar);
                let is_negative = x.infix("<", &Expr::primary("0"));
                return Some(if op == Abs { is_negative.choosing(&negated, &x) } else { negated });
            }
            Negate => return Some(x.prefixed("-")),
            Not => return Some(x.prefixed(if scalar == Scalar::Bool { "!" } else { "~" })),
            FastReciprocal => return Some(Expr::primary("1.0f").infix("/", &x)),
            CountOnes => {
                let names = ["countOneBits", "bitCount", "countbits", "popcount", "__popc"];
                let count = self.math(names, Scalar::U32, &[self.convert(&x, scalar, Scalar::U32)]);
                return Some(self.cast(&count, scalar));
            }
            Abs => ["abs", "abs", "abs", "abs", "fabs"],
            Rsqrt => ["inverseSqrt", "inversesqrt", "rsqrt", "rsqrt", "rsqrt"],
            Round => ["round", "roundEven", "round", "rint", "rint"],
            FastExp2 => ["exp2"; 5],
            FastLog2 => ["log2"; 5],
            Sqrt | Exp | Exp2 | Log | Log2 | Sin | Cos | Floor | Ceil | Trunc => [op.name(); 5],
            _ => return None,
        };
        Some(self.math(names, scalar, &[x]))
    }

    fn binary(&mut self, op: Binary, scalar: Scalar, inst: &Inst) -> Option<Expr> {
        use Binary::*;
        let mut args = self.values(&inst.args);
        let operator = match (op, scalar == Scalar::Bool) {
            (Min | Max, _) => {
                let in_cuda = format!("{}{}", if scalar.is_float() { "f" } else { "" }, op.name());
                return Some(self.math(
                    [op.name(), op.name(), op.name(), op.name(), &in_cuda],
                    scalar,
                    &args,
                ));
            }
            (Add, _) => "+",
            (Subtract, _) => "-",
            (Multiply, _) => "*",
            (Divide, _) => "/",
            (Remainder, _) if scalar.is_integer() => "%",
            (And, true) => "&&",
            (Or, true) => "||",
            (Xor, true) => "!=",
            (And, _) => "&",
            (Or, _) => "|",
            (Xor, _) => "^",
            (ShiftLeft, _) => "<<",
            (ShiftRight, _) => ">>",
            _ => return None,
        };
        if matches!(op, Add | Subtract | Multiply | ShiftLeft) && self.may_not_wrap(scalar) {
            let wrapped = self.unsigned(inst, 0).infix(operator, &self.unsigned(inst, 1));
            return Some(self.signed(wrapped, scalar));
        }
        if matches!(op, ShiftLeft | ShiftRight) && self.language == Wgsl {
            args[1] = self.unsigned(inst, 1);
        }
        Some(args[0].infix(operator, &args[1]))
    }

    /// In the languages that come from C++, only unsigned integers are sure to.
    fn may_not_wrap(&self, scalar: Scalar) -> bool {
        scalar.is_signed_integer() && matches!(self.language, Hlsl | Msl | Cuda)
    }

    /// An operand without its sign. A chain of sums and products is converted only at its ends.
    fn unsigned(&self, inst: &Inst, operand: usize) -> Expr {
        let (value, scalar) = (inst.args[operand], self.scalar(inst.args[operand]));
        if let Some(known) = self.source.integer(value) {
            return self.constant(Constant::integer(unsigned(scalar), known));
        }
        let expr = self.value(value);
        self.unsigned_forms
            .get(&expr.to_string())
            .cloned()
            .unwrap_or_else(|| self.convert(&expr, scalar, unsigned(scalar)))
    }

    fn signed(&mut self, unsigned: Expr, scalar: Scalar) -> Expr {
        let signed = self.cast(&unsigned, scalar);
        self.unsigned_forms.insert(signed.to_string(), unsigned);
        signed
    }

    pub fn cast(&self, x: &Expr, to: Scalar) -> Expr {
        let name = self.language.scalar(to);
        if self.language == Cuda { x.cast(name) } else { Expr::call(name, std::slice::from_ref(x)) }
    }

    fn convert(&self, x: &Expr, from: Scalar, to: Scalar) -> Expr {
        if self.language.scalar(from) == self.language.scalar(to) { x.clone() } else { self.cast(x, to) }
    }

    fn bits_from(&self, x: &Expr, from: Scalar, to: Scalar) -> Expr {
        let names = match to {
            _ if from == Scalar::F64 => {
                return self.cast(&Expr::call("__double_as_longlong", std::slice::from_ref(x)), to);
            }
            Scalar::I32 => ["bitcast<i32>", "floatBitsToInt", "asint", "as_type<int>", "__float_as_int"],
            _ => ["bitcast<u32>", "floatBitsToUint", "asuint", "as_type<uint>", "__float_as_uint"],
        };
        Expr::call(names[self.language as usize], std::slice::from_ref(x))
    }

    /// From unsigned bits.
    pub fn float_from(&self, bits: &Expr, to: Scalar) -> Expr {
        if to == Scalar::F64 {
            return Expr::call("__longlong_as_double", &[self.cast(bits, Scalar::I64)]);
        }
        let names = ["bitcast<f32>", "uintBitsToFloat", "asfloat", "as_type<float>", "__uint_as_float"];
        Expr::call(names[self.language as usize], std::slice::from_ref(bits))
    }

    /// Both are exact as halves, so it does not matter how the language rounds.
    fn pack_halves(&self, low: &Expr, high: &Expr) -> Expr {
        let bits = |x: &Expr| match self.language {
            Cuda => self.defined("half_bits", x.clone()),
            _ => Expr::call("f32tof16", std::slice::from_ref(x)),
        };
        Expr::primary(match self.language {
            Wgsl => format!("pack2x16float(vec2f({low}, {high}))"),
            Glsl => format!("packHalf2x16(vec2({low}, {high}))"),
            Msl => format!("as_type<uint>(half2(float2({low}, {high})))"),
            Hlsl | Cuda => return bits(low).infix("|", &bits(high).infix("<<", &Expr::primary("16u"))),
        })
    }

    fn half_of(&self, word: &Expr, side: u32) -> Expr {
        let component = ["x", "y"][side as usize];
        let moved = if side == 0 { word.clone() } else { word.infix(">>", &Expr::primary("16u")) };
        Expr::primary(match self.language {
            Wgsl => format!("unpack2x16float({word}).{component}"),
            Glsl => format!("unpackHalf2x16({word}).{component}"),
            Hlsl => format!("f16tof32({moved})"),
            Msl => format!("float(as_type<half2>({word}).{component})"),
            Cuda => return self.defined("from_half", moved),
        })
    }
}

fn unsigned(scalar: Scalar) -> Scalar {
    if scalar.bytes() == 8 { Scalar::U64 } else { Scalar::U32 }
}
