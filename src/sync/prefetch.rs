//! Asking the processor for a cache line ahead of its use.

#[derive(Clone, Copy)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// Only a hint, so any address will do. On processors not listed here it does nothing.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T, intent: Intent) {
    #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
    macro_rules! hint {
        ($instruction:literal) => {
            // SAFETY: a prefetch never faults, and changes nothing that a program can observe.
            unsafe { std::arch::asm!($instruction, in(reg) address, options(readonly, nostack, preserves_flags)) }
        };
    }

    match (address, intent) {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        (_, Intent::Read) => hint!("prefetcht0 [{}]"),
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        (_, Intent::Write) => hint!("prefetchw [{}]"),
        #[cfg(all(target_arch = "aarch64", not(miri)))]
        (_, Intent::Read) => hint!("prfm pldl1keep, [{}]"),
        #[cfg(all(target_arch = "aarch64", not(miri)))]
        (_, Intent::Write) => hint!("prfm pstl1keep, [{}]"),
        #[allow(unreachable_patterns)]
        _ => {}
    }
}

/// Asks for all of a value's cache lines at once, to write to them.
#[inline(always)]
pub(crate) fn prefetch_whole<T>(value: &T) {
    let first = std::ptr::from_ref(value).cast::<[u8; 64]>();
    for line in 0..size_of::<T>().div_ceil(64) {
        prefetch(first.wrapping_add(line), Intent::Write);
    }
}
