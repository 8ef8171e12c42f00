//! The line on which filtered processes ask, and the little that the listener and the stand-in share of it.

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use libc::{seccomp_notif, seccomp_notif_resp};
use memmap2::MmapRaw;

use super::touch::Verdict;

/// From Linux 6.6 on, this has the asking and the answering thread take turns on one processor.
const SYNC_WAKE_UP: libc::c_ulong = 1;

#[repr(C)]
struct Page {
    /// The kernel writes it here, so that no call is left waiting if the listener is killed with it in hand.
    in_hand: seccomp_notif,
    pulses: AtomicU64,
    missed: AtomicU64,
}

pub struct Line {
    pub descriptor: OwnedFd,
    page: MmapRaw,
}

impl Line {
    /// A file for two processes to share.
    pub fn new_page() -> io::Result<File> {
        let page = File::from(rustix::fs::memfd_create("wipsnap", rustix::fs::MemfdFlags::CLOEXEC)?);
        page.set_len(size_of::<Page>() as u64).map(|()| page)
    }

    pub fn new(descriptor: OwnedFd, page: &File) -> io::Result<Self> {
        let page = Some(MmapRaw::map_raw(page)?).filter(|it| it.len() == size_of::<Page>()).ok_or(io::ErrorKind::InvalidInput)?;
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Ok(Self { descriptor, page })
    }

    fn page(&self) -> *mut Page {
        self.page.as_mut_ptr().cast()
    }

    /// It grows for as long as the listener gets on.
    pub fn pulses(&self) -> &AtomicU64 {
        // SAFETY: the mapping is a whole, aligned page that lives as long as `self`, and any bits are a number.
        unsafe { &(*self.page()).pulses }
    }

    /// How many calls the stand-in has let go on in the listener's place.
    pub fn missed(&self) -> &AtomicU64 {
        // SAFETY: as above.
        unsafe { &(*self.page()).missed }
    }

    /// The id of the call that the listener took last.
    pub fn in_hand(&self) -> u64 {
        // SAFETY: as above. A torn value is the id of no call.
        unsafe { (&raw const (*self.page()).in_hand.id).read_volatile() }
    }

    /// Waits for the next call. Only the listener's one thread may use this.
    pub fn take_in_hand(&self) -> io::Result<seccomp_notif> {
        // SAFETY: the place is valid, and nobody else writes to it.
        let taken = unsafe { self.receive_at(&raw mut (*self.page()).in_hand) };
        self.pulses().fetch_add(1, Relaxed);
        taken
    }

    /// Waits for the next call.
    pub fn take(&self) -> io::Result<seccomp_notif> {
        // SAFETY: the place is valid, and is this function's own.
        unsafe { self.receive_at(std::mem::MaybeUninit::uninit().as_mut_ptr()) }
    }

    /// # Safety
    /// `place` must be valid for writing.
    unsafe fn receive_at(&self, place: *mut seccomp_notif) -> io::Result<seccomp_notif> {
        // SAFETY: the kernel wants it zeroed, and fills it in. It is all numbers.
        unsafe {
            place.write_bytes(0, 1);
            match libc::ioctl(self.descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, place) {
                0 => Ok(place.read_volatile()),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: this request reads one number.
        unsafe { libc::ioctl(self.descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    /// Says whether the call was still waiting.
    pub fn answer(&self, id: u64, verdict: &Verdict) -> bool {
        let answer = match verdict {
            Verdict::Allow => seccomp_notif_resp { id, val: 0, error: 0, flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 },
            Verdict::Refuse => seccomp_notif_resp { id, val: 0, error: -libc::EACCES, flags: 0 },
        };
        // SAFETY: this request reads one such structure.
        unsafe { libc::ioctl(self.descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer) == 0 }
    }
}
