//! The `wipsnap` program.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    wipsnap::run()
}
