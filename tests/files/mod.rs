//! Arrays, tensors, pictures, meshes and tables as files; plots; the progress bar. `make_fixtures.py` wrote `fixtures/`.

#[cfg(target_os = "linux")]
mod terminal;
#[cfg(unix)]
mod writes;

use crate::library::covered_members;
use crate::support::{Scratch, assert_refused, dream_files, repository};
use std::fs;

/// Each module, with one of its types.
const MODULES: [(&str, &str); 4] =
    [("data", "Table"), ("image", "Image"), ("plot", "Plot"), ("progress", "Progress")];

pub fn is_for_files(library_path: &str) -> bool {
    MODULES.iter().any(|(module, _)| library_path.starts_with(&format!("system/{module}/")))
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(repository("tests/files/fixtures").join(name)).unwrap()
}

fn beside_fixtures(source: &str) -> Scratch {
    let scratch = Scratch::with_main(source);
    for entry in repository("tests/files/fixtures").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        scratch.write(&name, fixture(&name));
    }
    scratch
}

fn assert_tests_pass(source: &str) {
    let report = beside_fixtures(source).dreamc(&["test", "main.dream"]).success();
    assert!(report.ends_with(&format!("\n{} passed, 0 failed\n", source.matches("@test").count())));
}

#[test]
fn tensors() {
    assert_tests_pass(include_str!("tensors.dream"));
}

#[test]
fn pictures() {
    assert_tests_pass(include_str!("pictures.dream"));
}

#[test]
fn meshes() {
    assert_tests_pass(include_str!("meshes.dream"));
}

#[test]
fn tables() {
    assert_tests_pass(include_str!("tables.dream"));
}

#[test]
fn what_a_file_cannot_hold_is_a_compile_error() {
    for call in [
        r#"Npy.write("a", [Body(1.0, 2)]).await?"#,
        r#"Npy.write("a", [["text"]]).await?"#,
        r#"Npy.read<char>("a").await?"#,
        r#"Safetensors().add("a", Tensor([1], [(1, 2.0)]))?"#,
        r#"Csv.write("a", [], [[GpuVec2(1.0)]]).await?"#,
        r#"Csv.read("a").await?.column<string>(0)?"#,
    ] {
        assert_refused(&format!(
            "import system.data;
            import system.gpu;
            struct Body(mass: float, kind: int);
            async fun main(): Result<Unit, string> {{
                {call}; // error: number
            }}"
        ));
    }
}

fn npy_with_shape(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), &[0; 4]].concat()
}

fn safetensors_with_header(header: &str) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat()
}

/// A fixture that claims another size, under a right checksum.
fn png_with_side(side: u32) -> Vec<u8> {
    let mut bytes = fixture("rgb.png");
    bytes[16..24].copy_from_slice(&side.to_be_bytes().repeat(2));
    let shift = |sum: u32, _| sum >> 1 ^ if sum & 1 == 1 { 0xedb8_8320 } else { 0 };
    let checksum = !bytes[12..29].iter().fold(!0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte), shift));
    bytes[29..33].copy_from_slice(&checksum.to_be_bytes());
    bytes
}

/// A fixture with `claim` written `offset` bytes after the start of `landmark`.
fn patched(name: &str, landmark: &[u8], offset: usize, claim: &[u8]) -> Vec<u8> {
    let mut bytes = fixture(name);
    let start = bytes.windows(landmark.len()).position(|window| window == landmark).unwrap() + offset;
    bytes[start..][..claim.len()].copy_from_slice(claim);
    bytes
}

#[test]
fn refusals_name_the_place() {
    let scratch = beside_fixtures(include_str!("refusals.dream"));
    scratch.write("cut.npy", &fixture("f32.npy")[..200]);
    scratch.write("long.npy", fixture("f32.npy").repeat(2));
    scratch.write("huge.npy", npy_with_shape("(40000, 50000)"));
    scratch.write("vast.npy", npy_with_shape("(4294967296, 4294967296)"));
    scratch.write("nested.npy", npy_with_shape(&"(".repeat(9000)));
    scratch.write("header.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff");
    scratch.write("cut.safetensors", &fixture("one.safetensors")[..100]);
    scratch.write("huge.safetensors", b"\xff\xff\xff\xff\xff\xff\xff\xff{}");
    let vast = r#"{"w":{"dtype":"F32","shape":[4294967296,4294967296],"data_offsets":[0,4]}}"#;
    scratch.write("shape.safetensors", safetensors_with_header(vast));
    scratch.write("json.safetensors", safetensors_with_header(r#"{"w":{"dtype"}"#));
    scratch.write("cut.png", &fixture("rgb.png")[..50]);
    let mut flipped = fixture("rgb.png");
    flipped[50] ^= 1;
    scratch.write("flipped.png", flipped);
    scratch.write("huge.png", png_with_side(1_000_000));
    scratch.write("hollow.png", png_with_side(16_000));
    for (name, whole) in [
        ("cut.npz", "packed.npz"),
        ("cut.jpg", "rgb.jpg"),
        ("cut_progressive.jpg", "progressive.jpg"),
        ("cut.exr", "float.exr"),
        ("cut.ply", "little.ply"),
    ] {
        let bytes = fixture(whole);
        scratch.write(name, &bytes[..bytes.len() - 20]);
    }
    scratch.write("flipped.npz", patched("plain.npz", b"NUMPY", 140, b"?"));
    scratch.write("hollow.jpg", patched("rgb.jpg", b"\xff\xc0", 5, &16_000_u16.to_be_bytes().repeat(2)));
    scratch.write("hollow.exr", patched("float.exr", b"dataWindow", 29, &15_999_i32.to_le_bytes().repeat(2)));
    insta::assert_snapshot!(scratch.dreamc(&["run", "main.dream"]).success());
}

#[test]
fn a_program_loads_only_the_modules_that_it_imports() {
    let knows = |module: &str, name: &str| {
        let source = format!("import {module};\nfun f(_x: {name}): void {{}}");
        Scratch::with_main(source).dreamc(&["check", "main.dream"]).status == 0
    };
    for (module, name) in MODULES {
        assert!(knows(&format!("system.{module}"), name));
        assert!(!knows("system.gpu; import system.io", name));
    }
}

#[test]
fn no_member_is_left_out() {
    let tests: String = dream_files("tests/files").into_iter().map(|(_, text)| text).collect();
    let members =
        covered_members(|path| is_for_files(path) && !path.contains("textures"), &tests, "docs/files.md");
    assert!(members > 35, "only {members} members were found");
}
