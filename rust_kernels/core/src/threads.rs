//! Sharing work between threads. They live for one call, so there is no pool for `fork` to break.

use std::num::NonZero;
use std::sync::{Mutex, OnceLock};

/// How many threads a kernel may use: `CALM_THREADS`, and at most the CPUs at hand. Decided once.
pub fn limit() -> Result<usize, String> {
    static LIMIT: OnceLock<Result<usize, String>> = OnceLock::new();
    let decide = || {
        let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
        match std::env::var("CALM_THREADS") {
            Ok(text) if !text.is_empty() => match text.trim().parse::<NonZero<usize>>() {
                Ok(cap) => Ok(cap.get().min(cpus)),
                Err(_) => Err(format!("CALM_THREADS must be a positive integer, but is {text:?}")),
            },
            _ => Ok(cpus),
        }
    };
    LIMIT.get_or_init(decide).clone()
}

/// Run `work` on every job, on up to `threads` threads, the caller's among them.
/// Each thread has a state of its own, made by `start`; the states are returned.
pub fn share<J, S: Send>(
    threads: usize,
    jobs: impl Iterator<Item = J> + Send,
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, J) + Sync,
) -> Vec<S> {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().ok()?.next();
    let drain = || {
        let mut state = start();
        while let Some(job) = next() {
            work(&mut state, job);
        }
        state
    };
    if threads <= 1 {
        return vec![drain()];
    }
    std::thread::scope(|scope| {
        // Where the system refuses a thread, the others do its share.
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, drain).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut states = vec![drain()];
        for other in others {
            states.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        states
    })
}

/// `work` of every item, in the items' order whatever the number of threads.
pub fn map<J, T: Send>(
    threads: usize,
    items: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> T + Sync,
) -> Vec<T> {
    let numbered = share(threads, items.enumerate(), Vec::new, |done, (index, item)| {
        done.push((index, work(item)));
    });
    let mut results: Vec<_> = numbered.into_iter().flatten().collect();
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_their_items() {
        let squares: Vec<_> = (0..1000).map(|i| i * i).collect();
        for threads in [1, 2, 5] {
            assert_eq!(super::map(threads, 0..1000, |i| i * i), squares);
        }
    }
}
