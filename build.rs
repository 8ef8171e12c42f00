//! A hook starts this program twice for each tool call, and most of its time is the dynamic loader's.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is =
        |variable: &str, value: &str| env::var(variable).is_ok_and(|found| found.split(',').any(|part| part == value));
    let is_dynamic_glibc = is("CARGO_CFG_TARGET_OS", "linux")
        && is("CARGO_CFG_TARGET_ENV", "gnu")
        && !is("CARGO_CFG_TARGET_FEATURE", "crt-static");
    if is_dynamic_glibc {
        // At a fixed address, a hundred pages of tables need not be copied and patched at each start.
        println!("cargo::rustc-link-arg-bins=-no-pie");
        // With the unwinder built in, libgcc_s is not loaded.
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
    }
}
