//! Any bytes give a model or an error.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(dreamc_onnx::Model::from_bytes(bytes.into())));
