//! The `wipsnap` program.

fn main() -> std::process::ExitCode {
    wipsnap::run()
}

/// Stands in for the only function that anything here needs from the system's libm, which is then not
/// loaded. That is a twentieth of a hook's time.
// SAFETY: it has the signature and the meaning of the C function that it replaces.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
