//! The allocator.

/// Renders leave small records among large short-lived buffers, which fragments glibc's heap.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay` of `mimalloc.h`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// By default freed memory stays resident for a second, which raises the peak of each burst.
#[expect(unsafe_code, reason = "the allocator's options have no safe interface")]
pub(crate) fn return_memory_at_once() {
    // SAFETY: it stores a number, and no other thread runs yet.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, 0) }
}
