//! The threads that work on large requests, so that small ones never wait behind those.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::life::Pulse;
use crate::locked;
use crate::priority;
use crate::refusal::Refusal;

/// A batch within the limits takes seconds at most.
const LONGEST_JOB: Duration = Duration::from_secs(120);

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Pool {
    queue: Mutex<Queue>,
    arrived: Condvar,
}

/// Admission bounds the jobs: each belongs to an open call, and holds its bytes.
#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    closed: bool,
}

impl Pool {
    /// Runs `work` in its turn. If this future is dropped before then, so is the work.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (sender, receiver) = oneshot::channel();
        locked(&self.queue).jobs.push_back(Box::new(move || {
            if !sender.is_closed() {
                let _ = sender.send(work());
            }
        }));
        self.arrived.notify_one();
        receiver.await.map_err(|_| Refusal::stopping())
    }

    /// Works on the calling thread until the pool is closed.
    pub fn work(&self, pulse: &Pulse) {
        priority::give_way_to_serving();
        while let Some(job) = self.next_job() {
            pulse.expect_within(LONGEST_JOB);
            job();
            pulse.rest();
        }
    }

    pub fn close(&self) {
        let abandoned =
            std::mem::replace(&mut *locked(&self.queue), Queue { closed: true, jobs: [].into() });
        self.arrived.notify_all();
        drop(abandoned);
    }

    fn next_job(&self) -> Option<Job> {
        let waiting = |queue: &mut Queue| queue.jobs.is_empty() && !queue.closed;
        let queue = self.arrived.wait_while(locked(&self.queue), waiting);
        queue.unwrap_or_else(PoisonError::into_inner).jobs.pop_front()
    }
}
