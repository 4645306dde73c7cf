//! The models being served. Python publishes a whole new table whenever anything changes.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use calm_core::Predictor;
use calm_core::errors::quoted;
use foldhash::HashMap;
use prost::{DecodeError, Message};

use crate::pb;
use crate::refusal::{Code, Refusal};
use crate::request::Target;
use crate::routing::Split;

/// One version of a model, with one revision of its calibrator.
pub struct Served {
    pub name: String,
    pub version: u64,
    pub predictor: Predictor,
    /// For every reply: why its scores may not be those that other replicas give. Mostly empty.
    pub warning: String,
    pub description: pb::calm::DescribeModelResponse,
    /// Its `versions` are empty, since they depend on the other files.
    pub metadata: pb::inference::ModelMetadataResponse,
    pub config: pb::inference::ModelConfig,
    /// Whatever the publisher wants back with this model's decisions.
    pub origin: Box<dyn Any + Send + Sync>,
    /// Where the metrics count this version's requests.
    pub(crate) slot: usize,
    prepared: [OnceLock<Box<dyn Any + Send + Sync>>; 8],
}

/// What a protocol works out once for a model, such as the fields that all its replies share.
pub trait Prepared: Send + Sync + 'static {
    fn new(served: &Served) -> Self;
}

impl Served {
    /// A model with no warning and empty descriptions.
    pub fn new(name: &str, version: u64, predictor: Predictor) -> Self {
        Self {
            name: name.to_owned(),
            version,
            predictor,
            warning: String::new(),
            description: pb::calm::DescribeModelResponse::default(),
            metadata: pb::inference::ModelMetadataResponse::default(),
            config: pb::inference::ModelConfig::default(),
            origin: Box::new(()),
            slot: 0,
            prepared: Default::default(),
        }
    }

    /// Takes its descriptions from serialized messages.
    pub fn describe(
        &mut self,
        description: &[u8],
        metadata: &[u8],
        config: &[u8],
    ) -> Result<(), DecodeError> {
        self.description = Message::decode(description)?;
        self.description.calibrator_revision = self.predictor.calibrator_revision();
        self.metadata = Message::decode(metadata)?;
        self.config = Message::decode(config)?;
        Ok(())
    }

    /// The `T` of this model, which is built on first use.
    pub fn prepared<T: Prepared>(&self) -> &T {
        let mut built = self.prepared.iter().map_while(OnceLock::get);
        if let Some(found) = built.find_map(|any| any.downcast_ref()) {
            return found;
        }
        // It is built outside the lock, since it may itself ask for another type.
        let mut new: Option<Box<dyn Any + Send + Sync>> = Some(Box::new(T::new(self)));
        self.prepared
            .iter()
            .find_map(|place| place.get_or_init(|| new.take().expect("stored once")).downcast_ref())
            .expect("there is a place for each prepared type")
    }
}

/// A version in the repository, whether or not it can be scored with.
pub struct Entry {
    pub name: String,
    pub version: u64,
    pub served: Option<Arc<Served>>,
    /// What is wrong with its file, or `UNLOADED`. Mostly empty.
    pub reason: String,
}

pub const UNLOADED: &str = "unloaded";

#[derive(Default)]
pub struct Table {
    /// Ordered by name, then version.
    entries: Vec<Entry>,
    /// The versions that can be scored with, oldest first.
    ready: HashMap<String, Vec<Arc<Served>>>,
    splits: HashMap<String, Split>,
}

impl Table {
    pub fn new(mut entries: Vec<Entry>, splits: Vec<(String, Split)>) -> Self {
        entries.sort_by(|a, b| (&a.name, a.version).cmp(&(&b.name, b.version)));
        let mut ready = HashMap::<_, Vec<_>>::default();
        for served in entries.iter().filter_map(|entry| entry.served.as_ref()) {
            ready.entry(served.name.clone()).or_default().push(Arc::clone(served));
        }
        Self { entries, ready, splits: splits.into_iter().collect() }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Every version that can be scored with.
    pub fn served(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.entries.iter().filter_map(|entry| entry.served.as_ref())
    }

    /// The live version of each model, which is its newest unless it has a route.
    pub fn newest(&self) -> impl Iterator<Item = &Arc<Served>> {
        self.served().filter(|served| {
            self.find(&served.name, None).is_ok_and(|live| live.version == served.version)
        })
    }

    /// That version of the model or, when none is given, all of them, oldest first.
    pub fn matching(
        &self,
        name: &str,
        version: Option<u64>,
    ) -> impl DoubleEndedIterator<Item = &Arc<Served>> + use<'_> {
        let versions = self.ready.get(name).map_or(&[][..], Vec::as_slice);
        versions.iter().filter(move |served| version.is_none_or(|wanted| wanted == served.version))
    }

    /// What scores a request. Only here is a canary chosen.
    pub fn route(&self, target: &Target) -> Result<&Arc<Served>, Refusal> {
        let Target { name, version, routing_key, .. } = target;
        self.find(
            name,
            version.or_else(|| Some(self.splits.get(*name)?.version(name, routing_key))),
        )
    }

    /// That version, or the live one. A name is only ever a key here, never part of a path.
    pub fn find(&self, name: &str, version: Option<u64>) -> Result<&Arc<Served>, Refusal> {
        let version = version.or_else(|| Some(self.splits.get(name)?.live));
        let found = self.matching(name, version).next_back();
        found.ok_or_else(|| Refusal::new(Code::NotFound, self.why_absent(name, version)))
    }

    fn why_absent(&self, name: &str, version: Option<u64>) -> String {
        let versions = || self.entries.iter().filter(|entry| entry.name == name);
        if let Some(version) = version.filter(|_| self.ready.contains_key(name)) {
            let name = quoted(name);
            return match versions().find(|entry| entry.version == version) {
                Some(entry) => {
                    format!("version {version} of {name} is not ready: {}", entry.reason)
                }
                None => format!("{name} has no version {version}"),
            };
        }
        let asked = versions().find(|entry| Some(entry.version) == version);
        if let Some(entry) = asked.or_else(|| versions().next_back()) {
            return format!("{} is not ready: {}", quoted(name), entry.reason);
        }
        if self.ready.is_empty() {
            return format!("no model is named {}: the worker has none to serve", quoted(name));
        }
        // A refusal has no room for more names than these.
        let known: Vec<_> = self.newest().take(100).map(|served| quoted(&served.name)).collect();
        format!("no model is named {}; there are: {}", quoted(name), known.join(", "))
    }
}

/// A version as the Open Inference Protocol writes it: an integer, or empty for none.
pub fn parse_version(text: &str) -> Result<Option<u64>, Refusal> {
    if text.is_empty() {
        return Ok(None);
    }
    match text.parse() {
        Ok(version) if !text.starts_with('+') => Ok(Some(version)),
        _ => Err(Refusal::invalid(format!(
            "a version is an integer, or empty for the newest, not {}",
            quoted(text)
        ))),
    }
}
