fn main() {
    dreamc::build::compile("src/circle.dream");

    let trained = dreamc::ExportOptions::default().weights("../data/neural_texture.safetensors");
    dreamc::build::compile_with("../neural_texture.dream", &trained);
}
