fn main() {
    dreamc::build::compile("src/circle.dream");
}
