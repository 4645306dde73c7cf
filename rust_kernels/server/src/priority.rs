//! Telling Linux which threads must run as soon as they wake. Elsewhere all threads are alike.
//!
//! These are only hints, so a refusal is ignored. A thread that is not under the ordinary policy
//! was put there by an operator, and is left alone.

/// For a thread that serves connections. From Linux 6.12, one that asks for short time slices
/// takes the core from others when it wakes.
pub fn favour_latency() {
    #[cfg(target_os = "linux")]
    change(|thread| thread.sched_runtime = 100_000);
}

/// For a thread that does long work. It gets about a third of an ordinary thread's share of a
/// contended core, and never takes a core on waking. The threads that it starts inherit this.
pub fn give_way_to_serving() {
    #[cfg(target_os = "linux")]
    change(|thread| {
        thread.sched_policy = libc::SCHED_BATCH as u32;
        thread.sched_nice += 5;
    });
}

/// Changes the calling thread's scheduling.
#[cfg(target_os = "linux")]
fn change(edit: impl FnOnce(&mut libc::sched_attr)) {
    // SAFETY: a `sched_attr` is all integers, and each call is given one with its true size.
    unsafe {
        let mut thread: libc::sched_attr = std::mem::zeroed();
        let size = size_of_val(&thread);
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut thread, size, 0) == 0;
        if is_known && thread.sched_policy == libc::SCHED_OTHER as u32 {
            edit(&mut thread);
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const thread, 0);
        }
    }
}
