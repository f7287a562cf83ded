//! No file makes a reader panic.

use crate::csv::{self, Decimal};
use crate::ply::Ply;
use crate::safetensors::Archive;
use crate::{Element, Image, NamedTensors, Pixel, Tensor, exr, jpeg, npy, npz, png};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

fn sample() -> Tensor {
    Tensor::new(Element::I16, vec![2, 3], Vec::from_iter(0..12).into()).unwrap()
}

/// `bytes`, with a few of them replaced by others that often mean something in a header, and perhaps cut short.
fn damaged(bytes: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(&b"0199(),[]'\":LT>"[..])];
    (prop::collection::vec((any::<Index>(), byte), 0..4), any::<Option<Index>>()).prop_map(
        move |(edits, end)| {
            let mut bytes = bytes.clone();
            edits.into_iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = byte);
            bytes.truncate(end.map_or(usize::MAX, |end| end.index(2 * bytes.len())));
            bytes
        },
    )
}

fn archive() -> Vec<u8> {
    let mut archive = Archive::default();
    ["a", "b"].into_iter().for_each(|name| archive.insert(name.into(), sample()).unwrap());
    archive.write().unwrap()
}

fn zipped(is_compressed: bool) -> Vec<u8> {
    let mut archive = npz::Archive::default();
    ["a", "b"].into_iter().for_each(|name| archive.insert(name.into(), sample()).unwrap());
    archive.write(is_compressed).unwrap()
}

const PIXELS: [Pixel; 2] = [[0.0, 0.2, 0.4, 1.0], [1.0; 4]];

fn image() -> Image<'static> {
    Image::new(2, 1, &PIXELS).unwrap()
}

fn mesh(is_text: bool) -> Vec<u8> {
    let mut ply = Ply::default();
    ply.add("vertex", &["x", "y", "z"].map(String::from), &sample()).unwrap();
    ply.add_lists("face", "corners", &[2, 0, 4], &sample()).unwrap();
    ply.write(is_text)
}

fn assert_converts(tensor: &Tensor) {
    assert_eq!(tensor.count(), tensor.shape().iter().product::<usize>());
    tensor.convert(Element::F64, &mut vec![0; 8 * tensor.count()]).unwrap();
}

const PIECES: &[&str] = &[
    "\n", "\n", "\n", "\r", ",", ",", ";", "\t", " ", "\"", "# ", "0", "1", "234", ".", "-", "e", "x", "é",
    "NA", "Total", "sep=",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arrays(bytes in damaged(npy::write(&sample()).unwrap())) {
        npy::read(bytes).iter().for_each(assert_converts);
    }

    #[test]
    fn archives(bytes in damaged(archive())) {
        if let Ok(archive) = Archive::read(bytes) {
            archive.names().into_iter().flat_map(|name| archive.tensor(name)).for_each(|tensor| assert_converts(&tensor));
            archive.write().unwrap();
        }
    }

    #[test]
    fn pictures(bytes in damaged(png::write(image(), 8).unwrap())) {
        // Checksums leave no way to a wrong pixel.
        if let Ok(picture) = png::read(&bytes) {
            assert_eq!(Vec::from_iter(picture.pixels()), PIXELS);
        }
    }

    #[test]
    fn zip_archives(bytes in prop_oneof![damaged(zipped(false)), damaged(zipped(true))]) {
        // Checksums leave no way to a wrong value.
        if let Ok(archive) = npz::Archive::read(&bytes) {
            for name in archive.names() {
                assert_eq!(*archive.tensor(name).unwrap().values, *sample().values);
            }
        }
    }

    #[test]
    fn photographs(bytes in damaged(jpeg::write(image(), 80).unwrap())) {
        if let Ok(picture) = jpeg::read(&bytes) {
            assert!(picture.pixels().count() <= 512 * bytes.len());
        }
    }

    #[test]
    fn linear_pictures(bytes in damaged(exr::write(image(), 16, &[]).unwrap())) {
        if let Ok(picture) = exr::read(&bytes, &[]) {
            assert!(picture.pixels().count() <= 1032 * bytes.len());
        }
    }

    #[test]
    fn meshes(bytes in prop_oneof![damaged(mesh(false)), damaged(mesh(true))], is_text: bool) {
        if let Ok(ply) = Ply::read(&bytes) {
            let written = ply.write(is_text);
            assert_eq!(Ply::read(&written).unwrap().write(is_text), written);
        }
    }

    #[test]
    fn tables(
        pieces in prop::collection::vec(select(PIECES), 0..30),
        separator in prop::option::weighted(0.2, select(&b", 1"[..])),
        decimal in prop::option::weighted(0.2, select(&[Decimal::Point, Decimal::Comma][..])),
        header in prop::option::weighted(0.2, any::<bool>()),
    ) {
        let options = csv::Options { separator, decimal, header, ..csv::Options::default() };
        if let Ok(table) = csv::Table::read(pieces.concat().as_bytes(), options) {
            for column in 0..table.columns() {
                assert_eq!(table.texts(column).count(), table.rows());
                table.numbers(&[column], Element::F32).iter().for_each(assert_converts);
            }
        }
    }

    #[test]
    fn tables_read_back_exactly(
        names in prop::collection::btree_set("[a-z][a-z ,;#\"|=\t\n]{0,4}[x-z]", 1..4),
        values in prop::collection::vec(prop_oneof![any::<f32>(), (0..3000_i16).prop_map(|n| f32::from(n) / 8.0)], 12),
    ) {
        let names = Vec::from_iter(names);
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        let tensor = Tensor::new(Element::F32, vec![12 / names.len(), names.len()], bytes.clone().into()).unwrap();
        let table = csv::Table::read(&csv::write(&names, &tensor).unwrap(), csv::Options::default()).unwrap();
        let columns = Vec::from_iter(names.iter().map(|name| table.find(name).unwrap()));
        assert_eq!(*table.numbers(&columns, Element::F32).unwrap().values, *bytes);
    }
}
