//! Seeing each deletion, replacement and write by a command and all that it starts, before it happens.
//!
//! A seccomp filter makes those system calls wait for an answer. It cannot be taken off again, and with nobody to
//! answer they would fail. So a small *stand-in* process stays until the last filtered one has ended, and answers
//! whenever the listener has ended or does not get on.

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the filter calls a handler"))]
mod touch;

cfg_select! {
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")) => {
        mod calls;
        mod filter;
        mod line;
        mod listener;
        mod stand_in;
        pub use self::{listener::Interception, stand_in::stand_in};
    }
    _ => {
        mod unsupported;
        pub use self::unsupported::{Interception, stand_in};
    }
}

pub use self::touch::{Act, Handler, Process, Touch, Verdict};
