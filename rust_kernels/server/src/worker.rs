//! What all of a server's threads share.

use std::sync::Arc;

use arc_swap::ArcSwap;

use crate::admission::Load;
use crate::backend::Backend;
use crate::decisions::{DecisionQueue, Sampler};
use crate::events::Events;
use crate::life::{Life, Pulse};
use crate::metrics::Metrics;
use crate::models::{Entry, Served, Table};
use crate::pool::Pool;
use crate::refusal::Refusal;
use crate::routing::Split;
use crate::settings::{Limits, Settings};

pub struct Worker {
    pub limits: Limits,
    pub settings: Settings,
    pub life: Life,
    pub load: Load,
    pub metrics: Metrics,
    pub events: Events,
    pub decisions: Option<DecisionQueue>,
    pub sampler: Option<Sampler>,
    pub(crate) table: ArcSwap<Table>,
    pub(crate) pool: Pool,
    pub(crate) backend: Backend,
    /// Those of the loops for small requests, then the pool's, then those of the bulk loops.
    pub(crate) pulses: Vec<Pulse>,
}

impl Worker {
    pub fn new(settings: Settings) -> Self {
        Self {
            limits: settings.limits,
            life: Life::default(),
            load: Load::default(),
            metrics: Metrics::new(3 * settings.threads),
            events: Events::default(),
            decisions: settings.log_decisions.then(|| DecisionQueue::new(3 * settings.threads)),
            sampler: settings.sample_rows.then(Sampler::default),
            table: ArcSwap::default(),
            pool: Pool::default(),
            backend: Backend::new(settings.backend.clone()),
            pulses: (0..3 * settings.threads).map(|_| Pulse::default()).collect(),
            settings,
        }
    }

    /// Makes a model ready to publish, so that no request pays for building its tables.
    pub fn adopt(&self, mut served: Served) -> Arc<Served> {
        served.slot = self.metrics.slot(&served.name, served.version);
        served.predictor.prepare();
        Arc::new(served)
    }

    /// Replaces the models in one step. A request that has found its model keeps it.
    pub fn publish(&self, entries: Vec<Entry>, splits: Vec<(String, Split)>) {
        let table = Table::new(entries, splits);
        let has_models = table.served().next().is_some();
        self.table.store(Arc::new(table));
        self.life.set_has_models(has_models);
    }

    /// That version, or the live one.
    pub fn find(&self, name: &str, version: Option<u64>) -> Result<Arc<Served>, Refusal> {
        self.table.load().find(name, version).cloned()
    }

    /// The live version of each model.
    pub fn newest(&self) -> Vec<Arc<Served>> {
        self.table.load().newest().cloned().collect()
    }

    pub fn has_tokens(&self) -> bool {
        self.settings.tokens.is_some()
    }

    /// It listens, has a model to serve, and is not stopping.
    pub fn is_ready(&self) -> bool {
        self.life.state().is_ready()
    }

    /// None of the threads that score is frozen.
    pub fn is_live(&self) -> bool {
        !self.pulses.iter().any(Pulse::is_late)
    }
}
