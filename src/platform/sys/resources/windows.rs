use std::io;

use windows_sys::Win32::{
    Foundation::{ERROR_NO_SYSTEM_RESOURCES, ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY, ERROR_TOO_MANY_OPEN_FILES},
    System::Threading::{
        BELOW_NORMAL_PRIORITY_CLASS, GetCurrentProcess, GetCurrentThread, SetPriorityClass, SetThreadPriority,
        THREAD_PRIORITY_BELOW_NORMAL,
    },
};

use crate::platform::sys::win32::is_code;

pub fn keep_heaps_small() {}

pub fn release_free_memory() {}

pub fn yield_to_other_threads() {
    // SAFETY: the handle always stands for this thread.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL) };
}

pub fn yield_to_other_processes() {
    // SAFETY: the handle always stands for this process.
    unsafe { SetPriorityClass(GetCurrentProcess(), BELOW_NORMAL_PRIORITY_CLASS) };
}

pub fn raise_descriptor_limit() {}

pub fn descriptor_limit() -> u64 {
    1 << 24
}

pub fn is_exhaustion(error: &io::Error) -> bool {
    is_code(error, &[ERROR_TOO_MANY_OPEN_FILES, ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY, ERROR_NO_SYSTEM_RESOURCES])
}

pub fn max_watches() -> Option<u64> {
    None
}

pub fn reserve_mapped<T>(list: &mut Vec<T>, more: usize) {
    list.reserve(more);
}
