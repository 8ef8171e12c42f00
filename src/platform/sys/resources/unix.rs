use std::io;

/// Makes glibc give back large blocks as they are freed. By default it learns from the first snapshot
/// that blocks are large, and keeps up to 64 MB of them for each thread. It would also make eight heaps
/// for each core, none of which fills the gaps of another.
pub fn keep_heaps_small() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointers, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 19);
        libc::mallopt(libc::M_ARENA_MAX, std::thread::available_parallelism().map_or(1, usize::from) as libc::c_int);
    }
}

/// Hands the free gaps in the heaps back to the system.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions and touches only memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes room for `more` items that will surely come. Mapping the pages in one go takes half the time of a fault for each.
pub fn reserve_mapped<T>(list: &mut Vec<T>, more: usize) {
    list.reserve(more);
    #[cfg(target_os = "linux")]
    if more * size_of::<T>() >= 64 << 10 {
        let room = list.spare_capacity_mut()[..more].as_mut_ptr_range();
        let page = room.start.map_addr(|start| start & !(rustix::param::page_size() - 1));
        // SAFETY: each page of the range has a part of the allocation, and this advice changes no byte.
        unsafe { libc::madvise(page.cast(), room.end.addr() - page.addr(), libc::MADV_POPULATE_WRITE) };
    }
}

/// Lowers this thread's priority. Elsewhere the same call would lower the whole process's.
pub fn yield_to_other_threads() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

pub fn yield_to_other_processes() {
    let _ = rustix::process::nice(10);
}

/// Each project needs about ten descriptors, a file that is held needs one or two, and the usual soft limit is 256 or 1,024.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = Some(maximum.unwrap_or(u64::MAX).min(if cfg!(target_os = "macos") { 10_240 } else { 1 << 19 }));
    if current.is_some() && current < wanted {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum });
    }
}

pub fn descriptor_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Running out of descriptors or memory, which says nothing about the file that was asked for.
pub fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// How many directories this user may watch, where each takes a watch.
pub fn max_watches() -> Option<u64> {
    std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?.trim().parse().ok()
}
