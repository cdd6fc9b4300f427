//! The `feedmill` command.

fn main() -> std::process::ExitCode {
    feedmill::cli::main()
}
