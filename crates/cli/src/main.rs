//! The `graphlaunch` command.

fn main() -> std::process::ExitCode {
    graphlaunch_cli::main(&std::env::args_os().collect::<Vec<_>>(), None).into()
}
