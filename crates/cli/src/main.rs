//! The `ackline` command.

fn main() -> std::process::ExitCode {
    ackline_cli::run(std::env::args_os()).into()
}
