//! The words for what compiled code finds wrong.

use super::Stop;
use super::library::float_text;
use super::session::STACK_BYTES;
use dreamc_cranelift::abi::Fault;
use dreamc_ir::Scalar;
use rustc_hash::FxHashMap;

type Operands = [u64; 3];

pub(super) fn allocation(length: i32) -> Stop {
    Stop::panic(match length {
        ..0 => format!("an array cannot have length {length}"),
        _ => format!("out of memory for an array of length {length}"),
    })
}

pub(super) fn describe(fault: &Fault, operands: Operands) -> Stop {
    let [index, length, _] = operands.map(|operand| operand as i64);
    match fault {
        Fault::Interrupted => Stop::Interrupted,
        Fault::InCall => Stop::panic("the call failed"),
        Fault::Index => Stop::panic(format!("index {index} is out of range for length {length}")),
        Fault::BufferAccess { buffer, writes } => {
            let access = if *writes { "write to" } else { "read of" };
            let buffer = buffer.as_ref().map_or("a buffer".into(), |name| format!("`{name}`"));
            Stop::panic(format!("{access} {buffer} at index {index} is out of range for length {length}"))
        }
        Fault::Unset => Stop::panic("this value was never set")
            .note("a field or element of class or function type starts out unset"),
        Fault::DivisionByZero => Stop::panic("division by zero"),
        Fault::TooManySteps => Stop::panic("this loop has more steps than an `int` can count")
            .note("that limits ranges, and loops that are differentiated in backward mode"),
        Fault::StackOverflow => Stop::panic("stack overflow")
            .note(format!("the calls in progress take more than {} MiB", STACK_BYTES >> 20)),
        Fault::NotFinite { .. } => not_finite(fault, operands, "NaN"),
    }
}

/// Says that the operation of a `Fault::NotFinite` has this `outcome`.
pub(super) fn not_finite(fault: &Fault, operands: Operands, outcome: &str) -> Stop {
    let Fault::NotFinite { operation, scalar, operands: count, is_derivative } = *fault else {
        unreachable!("another fault")
    };
    let expression = expression(operation, scalar, &operands[..count]);
    Stop::panic(match is_derivative {
        true => format!("the derivative of this is {outcome}, since it takes `{expression}`"),
        false => format!("`{expression}` is {outcome}"),
    })
}

fn expression(operation: &str, scalar: Scalar, operands: &[u64]) -> String {
    let operands: Vec<String> =
        operands.iter().map(|&bits| float_text(f64::from_bits(bits), scalar)).collect();
    match operation {
        "add" => operands.join(" + "),
        "subtract" => operands.join(" - "),
        "multiply" | "scale" => operands.join(" * "),
        "divide" => operands.join(" / "),
        "remainder" => operands.join(" % "),
        cast if cast.starts_with('(') => format!("{cast}{}", operands[0]),
        function => format!("{function}({})", operands.join(", ")),
    }
}

/// A quiet NaN whose next bit marks it as deferred. Arithmetic passes on the bits below.
const MARKED_NAN: u32 = 0x7fe0_0000;
const NUMBER_MASK: u32 = 0x001f_ffff;

/// The NaNs of a checked kernel that a `Select` may yet discard. Each carries its number here.
#[derive(Default)]
pub(super) struct DeferredNans {
    /// By site. Only the latest operands at each are remembered.
    numbers: FxHashMap<u32, u32>,
    made: Vec<(u32, Operands)>,
}

impl DeferredNans {
    pub fn defer(&mut self, site: u32, operands: Operands) -> f32 {
        let number = *self.numbers.entry(site).or_insert_with(|| {
            self.made.push((site, operands));
            self.made.len() as u32 - 1
        });
        self.made[number as usize] = (site, operands);
        f32::from_bits(MARKED_NAN | number & NUMBER_MASK)
    }

    pub fn find(&self, nan: f32) -> Option<(u32, Operands)> {
        let is_marked = nan.to_bits() & MARKED_NAN == MARKED_NAN;
        self.made.get((nan.to_bits() & NUMBER_MASK) as usize).copied().filter(|_| is_marked)
    }
}
