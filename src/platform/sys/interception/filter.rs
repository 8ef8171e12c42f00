//! The seccomp filter. It is written out here because the crates that need no C library have no action that asks.

use std::{
    io,
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY,
    SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF, seccomp_data, sock_filter,
};

use super::calls::{CALLS, Call, Flags};

/// The kernel's name for this architecture. Programs for another, as those of 32 bits, pass by.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };

/// Puts this thread and whatever it starts under the filter. Returns the descriptor at which they ask.
pub fn install() -> io::Result<OwnedFd> {
    rustix::thread::set_no_new_privs(true)?;
    let mut instructions = program();
    let program = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    let install_with = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` and its instructions outlive the call, which returns a new descriptor or fails.
        match unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: nothing else owns it.
            descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }),
        }
    };
    // Before Linux 5.19, a signal interrupts a call that waits for its answer.
    install_with(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install_with(0))
}

fn program() -> Vec<sock_filter> {
    let instruction = |code: u32, k, [jt, jf]: [u8; 2]| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, [0, 0]);
    // Each skips so many instructions if it holds, and so many if not.
    let equals = |value: u32, skips| instruction(BPF_JMP | BPF_JEQ | BPF_K, value, skips);
    let has_any = |bits: i32, skips| instruction(BPF_JMP | BPF_JSET | BPF_K, bits as u32, skips);
    let [allow, ask] = [SECCOMP_RET_ALLOW, SECCOMP_RET_USER_NOTIF].map(|action| instruction(BPF_RET | BPF_K, action, [0, 0]));

    let mut program =
        vec![load(offset_of!(seccomp_data, arch)), equals(ARCHITECTURE, [1, 0]), allow, load(offset_of!(seccomp_data, nr))];
    for (number, call) in CALLS {
        let verdict = match call {
            Call::Open(_, Flags::In(argument)) => vec![
                load(offset_of!(seccomp_data, args) + 8 * argument),
                // With both, it can only make a new file.
                has_any(O_CREAT, [0, 1]),
                has_any(O_EXCL, [2, 0]),
                has_any(O_WRONLY | O_RDWR | O_TRUNC, [0, 1]),
                ask,
                allow,
            ],
            _ => vec![ask],
        };
        program.push(equals(*number as u32, [0, verdict.len() as u8]));
        program.extend(verdict);
    }
    program.push(allow);
    program
}
