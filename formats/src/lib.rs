//! Arrays, pictures, tables and meshes, from and to the bytes of files.
//!
//! Nothing here opens a file. An error is a clause that follows "cannot read `name`: ".
#![cfg_attr(not(feature = "all"), allow(dead_code))]

#[cfg(feature = "all")]
pub mod csv;
mod element;
#[cfg(feature = "all")]
pub mod exr;
#[cfg(feature = "all")]
pub mod jpeg;
#[cfg(feature = "all")]
pub mod npy;
#[cfg(feature = "all")]
pub mod npz;
#[cfg(feature = "all")]
mod picture;
#[cfg(feature = "all")]
pub mod plot;
#[cfg(feature = "all")]
pub mod ply;
#[cfg(feature = "all")]
pub mod png;
pub mod safetensors;
mod signature;
mod tensor;
#[cfg(all(test, feature = "all"))]
mod tests;

pub use element::Element;
#[cfg(feature = "all")]
pub use picture::{Image, Picture, Pixel};
pub use tensor::{NamedTensors, Tensor, Values};

pub type Result<T> = std::result::Result<T, String>;

/// Text from a file as a message shows it: on one line, and not too long.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    let shown = text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c });
    let rest = if text.chars().nth(LONGEST).is_some() { "..." } else { "" };
    format!("`{}{rest}`", String::from_iter(shown))
}

/// The first few names, for a message.
pub fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const MOST: usize = 20;
    let rest = names.len().saturating_sub(MOST);
    let shown = Vec::from_iter(names.take(MOST).map(quoted)).join(", ");
    if rest == 0 { shown } else { format!("{shown} and {rest} more") }
}

/// Says that there is no such `thing`, and which there are.
pub fn missing<'a>(thing: &str, names: impl ExactSizeIterator<Item = &'a str>) -> String {
    match names.len() {
        0 => format!("there is no {thing}, nor any other"),
        _ => format!("there is no {thing}, only {}", listed(names)),
    }
}

/// `length` zeros, unless memory runs out.
fn zeros<T: Clone + Default>(length: usize) -> Result<Vec<T>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(length).map_err(|_| "it does not fit in memory")?;
    zeros.resize(length, T::default());
    Ok(zeros)
}
