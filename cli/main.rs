//! The `dreamc` command's executable.

fn main() {
    dreamc::cli::main(std::env::args_os())
}
