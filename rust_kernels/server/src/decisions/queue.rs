//! The decisions that have been answered and are not yet written. Where the writer falls behind,
//! requests wait for it, and where it fails they are refused.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use calm_core::input::Column;
use calm_core::{Direction, Options, Scores};

use super::{Rows, Spelled};
use crate::locked;
use crate::models::Served;
use crate::refusal::{Code, Refusal};

/// With more than this queued, or with an older decision, no further request is scored.
const MOST_BYTES: usize = 32 << 20;
const OLDEST_MICROSECONDS: i64 = 5_000_000;
/// So many bytes wake the writer before its time.
const ENOUGH_BYTES: usize = MOST_BYTES / 2;
/// How long a request waits for room before it is refused.
const PATIENCE: Duration = Duration::from_secs(5);

static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD: usize = THREADS_SEEN.fetch_add(1, Relaxed);
}

/// Batches that one revision of one model scored, with the same reasons asked for. Its lists are
/// those of [`Scores`], but go row by row.
pub struct Decisions {
    pub rows: Rows,
    pub reasons: usize,
    pub direction: Direction,
    pub ids: Spelled,
    /// In microseconds since 1970.
    pub times: Vec<i64>,
    pub scores: Scores,
}

impl Decisions {
    fn append(&mut self, ids: Option<&Spelled>, time: i64, new: &Scores) -> usize {
        let (kept, rows) = (&mut self.scores, new.rows);
        match ids {
            Some(ids) => self.ids.append(ids),
            None => self.ids.pad(rows),
        }
        kept.rows += rows;
        self.times.resize(kept.rows, time);
        8 * rows
            + ids.map_or(8 * rows, Spelled::size)
            + by_row(&mut kept.score, &new.score, rows)
            + by_row(&mut kept.prediction, &new.prediction, rows)
            + by_row(&mut kept.probability, &new.probability, rows)
            + by_row(&mut kept.class, &new.class, rows)
            + by_row(&mut kept.flags, &new.flags, rows)
            + by_row(&mut kept.reason_features, &new.reason_features, rows)
            + by_row(&mut kept.reason_regions, &new.reason_regions, rows)
            + by_row(&mut kept.reason_amounts, &new.reason_amounts, rows)
    }
}

/// Appends a matrix that is stored column by column, and returns its size.
fn by_row<T: Copy>(kept: &mut Vec<T>, matrix: &[T], rows: usize) -> usize {
    if matrix.len() <= rows {
        kept.extend_from_slice(matrix);
    } else {
        (0..rows).for_each(|row| kept.extend(matrix[row..].iter().step_by(rows)));
    }
    size_of_val(matrix)
}

pub struct DecisionQueue {
    /// One for each thread, so that a small batch never waits while a large one is copied.
    shards: Vec<Mutex<Vec<Decisions>>>,
    bytes: AtomicUsize,
    /// The time of the oldest decision here, or 0.
    oldest: AtomicI64,
    is_failing: AtomicBool,
    filled: (Mutex<()>, Condvar),
}

impl DecisionQueue {
    pub fn new(threads: usize) -> Self {
        Self {
            shards: (0..threads.max(1)).map(|_| Mutex::default()).collect(),
            bytes: 0.into(),
            oldest: 0.into(),
            is_failing: false.into(),
            filled: Default::default(),
        }
    }

    pub fn has_room(&self) -> bool {
        let oldest = self.oldest.load(Relaxed);
        !self.is_failing.load(Relaxed)
            && self.bytes.load(Relaxed) < MOST_BYTES
            && (oldest == 0 || now() - oldest < OLDEST_MICROSECONDS)
    }

    pub async fn wait_for_room(&self) -> Result<(), Refusal> {
        let start = Instant::now();
        while !self.has_room() {
            if self.is_failing() || start.elapsed() > PATIENCE {
                let reason = "the decision log cannot be written, so the worker scores nothing";
                return Err(Refusal::new(Code::Unavailable, reason));
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    pub fn set_failing(&self, is_failing: bool) {
        self.is_failing.store(is_failing, Relaxed);
    }

    /// The writer has said so, or has left decisions here for longer than requests wait.
    pub fn is_failing(&self) -> bool {
        let (oldest, limit) = (self.oldest.load(Relaxed), PATIENCE.as_micros() as i64);
        self.is_failing.load(Relaxed)
            || (oldest != 0 && now() - oldest > OLDEST_MICROSECONDS + limit)
    }

    pub fn push(
        &self,
        served: &Arc<Served>,
        Options { reasons, direction, .. }: Options,
        ids: Option<&Spelled>,
        columns: &[Column],
        scores: &Scores,
    ) {
        if scores.rows == 0 {
            return;
        }
        let time = now();
        let mut shard = locked(&self.shards[THREAD.with(|thread| thread % self.shards.len())]);
        let alike = shard.iter().rposition(|kept| {
            Arc::ptr_eq(&kept.rows.served, served)
                && (kept.reasons, kept.direction) == (reasons, direction)
        });
        let place = alike.unwrap_or_else(|| {
            let (rows, ids, scores) = (Rows::new(served), Spelled::default(), Scores::default());
            shard.push(Decisions { rows, reasons, direction, ids, times: Vec::new(), scores });
            let _ = self.oldest.compare_exchange(0, time, Relaxed, Relaxed);
            shard.len() - 1
        });
        let size = shard[place].rows.append(columns) + shard[place].append(ids, time, scores);
        let before = self.bytes.fetch_add(size, Relaxed);
        drop(shard);
        if before < ENOUGH_BYTES && before + size >= ENOUGH_BYTES {
            let _waiting = locked(&self.filled.0);
            self.filled.1.notify_one();
        }
    }

    /// All that is queued after `patience`, or sooner if there is much.
    pub fn take(&self, patience: Duration) -> Vec<Decisions> {
        let is_little = |(): &mut ()| self.bytes.load(Relaxed) < ENOUGH_BYTES;
        let waited = self.filled.1.wait_timeout_while(locked(&self.filled.0), patience, is_little);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        let mut shards: Vec<_> = self.shards.iter().map(locked).collect();
        self.bytes.store(0, Relaxed);
        self.oldest.store(0, Relaxed);
        shards.iter_mut().flat_map(|shard| mem::take(&mut **shard)).collect()
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}
