//! All that the program and SQLite need of the C math library. With these built in, the loader does not map that, which
//! takes a twentieth of a hook's time.

// SAFETY, for each: it has the signature and the results of the C function whose name it takes.

#[unsafe(no_mangle)]
extern "C" fn log(x: f64) -> f64 {
    libm::log(x)
}

#[unsafe(no_mangle)]
extern "C" fn log2(x: f64) -> f64 {
    libm::log2(x)
}

#[unsafe(no_mangle)]
extern "C" fn pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
