//! Named tensors, in the safetensors format.

use crate::{Element, NamedTensors, Result, Tensor, Values, missing, quoted, signature};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use std::collections::{BTreeMap, HashMap};

const TYPES: [(Element, Dtype); 13] = [
    (Element::Bool, Dtype::BOOL),
    (Element::I8, Dtype::I8),
    (Element::U8, Dtype::U8),
    (Element::I16, Dtype::I16),
    (Element::U16, Dtype::U16),
    (Element::I32, Dtype::I32),
    (Element::U32, Dtype::U32),
    (Element::I64, Dtype::I64),
    (Element::U64, Dtype::U64),
    (Element::F16, Dtype::F16),
    (Element::Bf16, Dtype::BF16),
    (Element::F32, Dtype::F32),
    (Element::F64, Dtype::F64),
];

/// The header's length comes first.
const HEADER_START: usize = 8;

/// A tensor as it is stored, so that one of a type that we cannot read survives a rewrite.
struct Entry {
    dtype: Dtype,
    shape: Vec<usize>,
    values: Values,
}

#[derive(Default)]
pub struct Archive {
    entries: BTreeMap<String, Entry>,
    pub metadata: HashMap<String, String>,
}

impl Archive {
    pub fn read(bytes: Vec<u8>) -> Result<Self> {
        let end = screen_header(&bytes)?;
        let (_, header) = SafeTensors::read_metadata(&bytes).map_err(|error| match error {
            SafeTensorError::MetadataIncompleteBuffer => {
                format!("it ends at byte {}, which is not where its last tensor does", bytes.len())
            }
            _ => format!("its header, in bytes {HEADER_START} to {end}, is damaged: {error}"),
        })?;
        let file = Values::from(bytes);
        let entries = header.tensors().into_iter().map(|(name, info)| {
            let values = file.part(end + info.data_offsets.0..end + info.data_offsets.1);
            (name, Entry { dtype: info.dtype, shape: info.shape.clone(), values })
        });
        Ok(Self { entries: entries.collect(), metadata: header.metadata().clone().unwrap_or_default() })
    }

    pub fn write(&self) -> Result<Vec<u8>> {
        let views = self.entries.iter().map(|(name, entry)| {
            Ok((name, TensorView::new(entry.dtype, entry.shape.clone(), &entry.values)?))
        });
        let metadata = (!self.metadata.is_empty()).then(|| self.metadata.clone());
        let views: std::result::Result<Vec<_>, _> = views.collect();
        views.and_then(|views| safetensors::serialize(views, metadata)).map_err(|error| error.to_string())
    }
}

impl NamedTensors for Archive {
    fn names(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        let entry = self.entries.get(name).ok_or_else(|| missing("such tensor", self.names().into_iter()))?;
        match TYPES.iter().find(|(_, dtype)| *dtype == entry.dtype) {
            Some(&(element, _)) => Tensor::new(element, entry.shape.clone(), entry.values.clone()),
            None => Err(format!(
                "its type {} is not a bool, an integer, or a float of 16 to 64 bits",
                entry.dtype
            )),
        }
    }

    fn insert(&mut self, name: String, Tensor { element, shape, values }: Tensor) -> Result<()> {
        if name == "__metadata__" {
            return Err("the format reserves that name".into());
        }
        let &(_, dtype) = TYPES.iter().find(|(known, _)| *known == element).expect("each has a type");
        self.entries.insert(name, Entry { dtype, shape, values });
        Ok(())
    }
}

/// Gives the end of the header. What the file cannot hold is refused here, where the tensor can be named.
fn screen_header(bytes: &[u8]) -> Result<usize> {
    let Some((length, rest @ [b'{', ..])) = bytes.split_first_chunk() else {
        return Err(signature::mismatch(bytes, "a safetensors file"));
    };
    let length = u64::from_le_bytes(*length);
    let Some((header, data)) = usize::try_from(length).ok().and_then(|length| rest.split_at_checked(length))
    else {
        return Err(format!("byte 0 claims a header of {length} bytes, but the file has {}", bytes.len()));
    };
    let entries: serde_json::Map<_, _> = serde_json::from_slice(header).unwrap_or_default();
    for (name, entry) in entries {
        let Ok(info) = serde_json::from_value::<safetensors::tensor::TensorInfo>(entry) else { continue };
        let (name, shape, (start, end)) = (quoted(&name), &info.shape, info.data_offsets);
        if end > data.len() {
            let found = data.len();
            return Err(format!(
                "tensor {name} ends {end} bytes after the header, but only {found} follow it"
            ));
        }
        let bits =
            shape.iter().fold(info.dtype.bitsize() as u128, |bits, &size| bits.saturating_mul(size as u128));
        let room = end.saturating_sub(start);
        if bits != 8 * room as u128 {
            return Err(format!("tensor {name} has {room} bytes, which is not {shape:?} of {}", info.dtype));
        }
    }
    Ok(HEADER_START + header.len())
}
