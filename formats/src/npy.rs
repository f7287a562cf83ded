//! NumPy's `.npy` files.

use crate::tensor::{self, MOST_VALUES};
use crate::{Element, Result, Tensor, Values, quoted, signature};
use npyz::{DType, Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use std::panic::resume_unwind;
use std::thread;

/// NumPy's own limit.
const LONGEST_HEADER: usize = 10_000;

/// Each type's code, after the mark of its byte order.
const CODES: [(Element, &str); 13] = [
    (Element::Bool, "b1"),
    (Element::I8, "i1"),
    (Element::U8, "u1"),
    (Element::I16, "i2"),
    (Element::U16, "u2"),
    (Element::I32, "i4"),
    (Element::U32, "u4"),
    (Element::I64, "i8"),
    (Element::U64, "u8"),
    (Element::F16, "f2"),
    // NumPy has no code for it. JAX and `ml_dtypes` save it as two raw bytes that have an order.
    (Element::Bf16, "V2"),
    (Element::F32, "f4"),
    (Element::F64, "f8"),
];

pub fn read(mut bytes: Vec<u8>) -> Result<Tensor> {
    let start = screen_header(&mut bytes)?;
    let header = parse_header(&bytes[..start])?;
    let (element, order) = element_of(&header.dtype())?;
    let shape = Vec::from_iter(header.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX)));
    let (needed, found) = (tensor::count(&shape)? as u64 * element.bytes() as u64, bytes.len() - start);
    if needed != found as u64 {
        let claim = format!("the shape {shape:?} of `{}` takes {needed} bytes", element.name());
        return Err(format!("{claim}, but {found} follow the header, from byte {start}"));
    }
    if order == Endianness::Big {
        bytes[start..].chunks_exact_mut(element.bytes()).for_each(<[u8]>::reverse);
    }
    let tensor = Tensor::new(element, shape, Values::from(bytes).part(start..start + found))?;
    if header.order() == Order::Fortran { tensor.reorder_from_columns() } else { Ok(tensor) }
}

/// Gives the end of the header, if `npyz` can safely parse it: that allocates whatever length is claimed,
/// recurses on brackets, and multiplies sizes unchecked.
fn screen_header(bytes: &mut [u8]) -> Result<usize> {
    if !bytes.starts_with(signature::NPY) {
        return Err(signature::mismatch(bytes, "a NumPy array"));
    }
    let cut_short = format!("it ends at byte {}, inside its header", bytes.len());
    let start = if bytes.get(6) == Some(&1) { 10 } else { 12 };
    let length = bytes.get(8..start).ok_or(&cut_short)?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > LONGEST_HEADER {
        return Err(format!("byte 8 claims a header of {length} bytes, and the limit is {LONGEST_HEADER}"));
    }
    let header = bytes.get_mut(start..start + length).ok_or(&cut_short)?;
    for position in 1..length {
        // Python 2 wrote sizes as `3L`.
        if header[position] == b'L' && header[position - 1].is_ascii_digit() {
            header[position] = b' ';
        }
    }
    let text = String::from_utf8_lossy(header);
    if text.contains("[(") {
        return Err("it holds records with named fields: save each field as an array".into());
    }
    let damaged = || format!("its header, from byte {start}, is damaged: {}", quoted(text.trim()));
    if text.matches(['(', '[', '{']).count() > 4 || text.contains(['+', '-']) {
        return Err(damaged());
    }
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let sizes = Vec::from_iter(words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit())));
    if !sizes.iter().all(|size| size.bytes().all(|byte| byte.is_ascii_digit())) {
        return Err(damaged());
    }
    let grow = |extent: u64, size: &&str| extent.checked_mul(size.parse::<u64>().ok()?.max(1));
    match sizes.iter().try_fold(1, grow) {
        Some(_) => Ok(start + length),
        None => {
            Err(format!("the shape {} is past the limit of {MOST_VALUES} values", quoted(&sizes.join(", "))))
        }
    }
}

fn parse_header(bytes: &[u8]) -> Result<NpyHeader> {
    // The parser measures what is left of its thread's stack, and finds nothing on the one that host code uses.
    let parsed = thread::scope(|scope| {
        let parser = thread::Builder::new().spawn_scoped(scope, || NpyHeader::from_reader(bytes));
        parser.map(|parser| parser.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    parsed.map_err(|error| format!("no thread can be started: {error}"))?.map_err(|error| {
        let (end, cause) = (bytes.len(), error.to_string());
        format!("its header, in the first {end} bytes, is damaged: {}", cause.lines().next().unwrap_or(""))
    })
}

fn element_of(dtype: &DType) -> Result<(Element, Endianness)> {
    let DType::Plain(plain) = dtype else { return Err("it holds records, not numbers".into()) };
    let code = plain.to_string();
    match CODES.iter().find(|(_, known)| code[1..] == **known) {
        _ if plain.uses_pickled_array() => Err("it holds pickled Python objects, not numbers".into()),
        Some((Element::Bf16, _)) if plain.endianness() == Endianness::Irrelevant => {
            Err("its type `|V2` is any two bytes: if they are bfloat16, save `array.view(bfloat16)`".into())
        }
        Some(&(element, _)) => Ok((element, plain.endianness())),
        None => Err(format!("its type `{code}` is not a bool, an integer, or a float of up to 64 bits")),
    }
}

pub fn write(tensor: &Tensor) -> Result<Vec<u8>> {
    let (_, code) = CODES.iter().find(|(element, _)| *element == tensor.element).expect("each has a code");
    let order = if tensor.element.bytes() == 1 { '|' } else { '<' };
    let dtype = DType::Plain(format!("{order}{code}").parse().expect("the codes are NumPy's"));
    let shape = Vec::from_iter(tensor.shape.iter().map(|&size| size as u64));
    let options = WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(Vec::new());
    let mut bytes = options.write_header_only().map_err(|error| error.to_string())?;
    bytes.extend_from_slice(&tensor.values);
    Ok(bytes)
}
