//! The `wipsnap` program.

fn main() -> std::process::ExitCode {
    wipsnap::run()
}
