//! The way of every batch, whichever protocol brought it: find its model, measure it, admit it,
//! score it, count it.
//!
//! A hand-over between threads costs more than a few hundred rows. So a small request is scored on
//! the thread that read it, and only a large one goes to the pool.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use calm_core::Options;

use crate::admission::{SMALL_BYTES, Ticket};
use crate::call::{Call, check_deadline};
use crate::models::Served;
use crate::panics::caught;
use crate::refusal::{Code, Refusal};
use crate::request::{Measure, ScoringRequest};
use crate::transport::is_on_bulk_loop;
use crate::worker::Worker;

/// On a bulk loop, work up to this size is done where its bytes are still in the cache.
const MEDIUM_BYTES: usize = 2 << 20;
/// Room for the part of a reply that does not grow with its rows.
const REPLY_HEAD_BYTES: usize = 384;

impl Call {
    /// Scores the request that `parse` makes of `received` bytes, and appends the reply to `out`.
    /// A refusal leaves `out` as it was.
    pub async fn score<R: ScoringRequest>(
        &mut self,
        received: usize,
        parse: impl FnOnce() -> Result<R, Refusal> + Send + 'static,
        out: &mut Vec<u8>,
    ) -> Result<R::Written, Refusal> {
        if let Some(queue) = self.worker().decisions.as_ref().filter(|queue| !queue.has_room()) {
            Box::pin(queue.wait_for_room()).await?;
        }
        let mut turn = Turn { received, served: self.previous.take(), out: Vec::new() };
        // The calls of one connection are scored side by side only in the pool.
        let is_alone = || self.ticket.connection().open_calls.load(Relaxed) == 1;
        let most_here = if is_on_bulk_loop() && is_alone() { MEDIUM_BYTES } else { SMALL_BYTES };
        self.is_large = received > SMALL_BYTES;
        let result = if received > most_here {
            // Even parsing so much would keep other calls waiting.
            let work = |turn: &mut Turn, ticket: &mut Ticket| {
                let batch = turn.admit(parse()?, ticket)?;
                batch.score(ticket.connection().worker(), &mut turn.out)
            };
            match self.ticket.hold(received) {
                Ok(()) => Box::pin(self.turn_in_pool(&mut turn, out, work)).await,
                Err(refusal) => Err(refusal),
            }
        } else {
            let admitted = self.admit_here(&mut turn, parse);
            self.is_large |= admitted.as_ref().is_ok_and(|batch| batch.work_bytes > SMALL_BYTES);
            match admitted {
                Ok(batch) if batch.work_bytes <= most_here => {
                    let worker = self.worker();
                    let length = out.len();
                    caught(&worker.events, self.method.name, || batch.score(worker, out))
                        .inspect_err(|_| out.truncate(length))
                }
                Ok(batch) => {
                    let work = |turn: &mut Turn, ticket: &mut Ticket| {
                        batch.score(ticket.connection().worker(), &mut turn.out)
                    };
                    Box::pin(self.turn_in_pool(&mut turn, out, work)).await
                }
                Err(refusal) => Err(refusal),
            }
        };
        self.previous = turn.served;
        self.ticket.keep(0);
        result
    }

    fn admit_here<R: ScoringRequest>(
        &mut self,
        turn: &mut Turn,
        parse: impl FnOnce() -> Result<R, Refusal>,
    ) -> Result<Batch<R>, Refusal> {
        check_deadline(self.deadline)?;
        let (events, method) = (&self.ticket.connection().worker().events, self.method.name);
        let batch = caught(events, method, || turn.measure(parse()?, self.worker()))?;
        batch.hold(&mut self.ticket)?;
        Ok(batch)
    }

    /// Runs `work` in the pool. What it appends to its turn's `out` is appended to ours.
    async fn turn_in_pool<T: Send + 'static>(
        &mut self,
        turn: &mut Turn,
        out: &mut Vec<u8>,
        work: impl FnOnce(&mut Turn, &mut Ticket) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        // The pool may drop the work, so earlier replies stay here unless they are quickly copied.
        let is_copied = out.len() <= SMALL_BYTES;
        let start = if is_copied { out.clone() } else { Vec::new() };
        let mut moved = Turn { received: turn.received, served: turn.served.clone(), out: start };
        let (moved, result) = self
            .in_pool(move |ticket| {
                let result = work(&mut moved, ticket);
                Ok((moved, result))
            })
            .await?;
        *turn = moved;
        match result {
            Ok(_) if is_copied => mem::swap(out, &mut turn.out),
            Ok(_) => out.extend_from_slice(&turn.out),
            Err(_) => {}
        }
        result
    }
}

/// One request's turn on its call.
struct Turn {
    received: usize,
    /// At first what scored the previous request of the stream, and then what scores this one.
    served: Option<Arc<Served>>,
    /// Where the pool writes the reply.
    out: Vec<u8>,
}

impl Turn {
    fn admit<R: ScoringRequest>(
        &mut self,
        request: R,
        ticket: &mut Ticket,
    ) -> Result<Batch<R>, Refusal> {
        let batch = self.measure(request, ticket.connection().worker())?;
        batch.hold(ticket)?;
        Ok(batch)
    }

    /// Chooses the request's model, and checks what it will cost against the limits.
    fn measure<R: ScoringRequest>(
        &mut self,
        request: R,
        worker: &Worker,
    ) -> Result<Batch<R>, Refusal> {
        let target = request.target()?;
        let served = match self.served.take() {
            Some(previous) if target.continues && previous.name == target.name => previous,
            _ => Arc::clone(worker.table.load().route(&target)?),
        };
        self.served = Some(Arc::clone(&served));
        let (measure, plan) = request.measure(&served, &worker.limits)?;
        let started = Instant::now();
        check(&measure, &served, worker)
            .inspect_err(|_| worker.metrics.count_failure(&served, started))?;
        let Measure { options, rows, decoded_bytes, reply_bytes } = measure;
        let predictor = &served.predictor;
        let cells = rows.saturating_mul(predictor.term_names().len() * predictor.outputs());
        Ok(Batch {
            options: Options { threads: 1, ..options },
            // The reply exists twice, as arrays and as a message.
            memory_bytes: self.received + decoded_bytes + 2 * reply_bytes,
            work_bytes: decoded_bytes.max(cells.saturating_mul(8)).saturating_add(reply_bytes),
            reply_bytes,
            request,
            plan,
            served,
            started,
        })
    }
}

fn check(measure: &Measure, served: &Served, worker: &Worker) -> Result<(), Refusal> {
    if measure.options.strict && !served.warning.is_empty() {
        return Err(Refusal::new(Code::Unavailable, &*served.warning));
    }
    let limits = &worker.limits;
    for (what, size, limit, unit) in [
        ("the batch", measure.rows, limits.max_rows, "rows"),
        ("the decoded batch", measure.decoded_bytes, limits.max_decoded_bytes, "bytes"),
        ("the reply", measure.reply_bytes, limits.max_message_bytes, "bytes"),
    ] {
        if size > limit {
            return Err(Refusal::too_large(what, size, limit, unit));
        }
    }
    Ok(())
}

/// A request that is within the limits, with its model.
struct Batch<R: ScoringRequest> {
    request: R,
    plan: R::Plan,
    served: Arc<Served>,
    options: Options,
    started: Instant,
    reply_bytes: usize,
    /// All that it needs at once.
    memory_bytes: usize,
    /// A stand-in for the time that it takes.
    work_bytes: usize,
}

impl<R: ScoringRequest> Batch<R> {
    fn hold(&self, ticket: &mut Ticket) -> Result<(), Refusal> {
        let held = ticket.hold(self.memory_bytes);
        let metrics = &ticket.connection().worker().metrics;
        held.inspect_err(|_| metrics.count_failure(&self.served, self.started))
    }

    /// This is the one place that sees a batch's columns, its model and its scores together.
    fn score(self, worker: &Worker, out: &mut Vec<u8>) -> Result<R::Written, Refusal> {
        let Self { request, plan, served, options, started, .. } = &self;
        let scored = request.with_columns(plan, served, |columns| {
            let ids = if worker.decisions.is_some() { request.ids(plan)? } else { None };
            let scores = served.predictor.score(columns, options)?;
            out.reserve(self.reply_bytes + REPLY_HEAD_BYTES);
            let written = request.encode(plan, served, &scores, out)?;
            if let Some(queue) = &worker.decisions {
                queue.push(served, *options, ids.as_ref(), columns, &scores);
            }
            if let Some(sampler) = &worker.sampler {
                sampler.offer(served, columns);
            }
            worker.metrics.count_batch(served, &scores, *started);
            Ok(written)
        });
        scored.inspect_err(|_| worker.metrics.count_failure(served, *started))
    }
}
