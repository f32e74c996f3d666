//! The `leveret` program.

fn main() -> std::process::ExitCode {
    leveret::main()
}
