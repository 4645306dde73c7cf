//! Which version scores a request that names none.

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub live: u64,
    pub canary: u64,
    /// Of the requests, or of the routing keys, that the canary gets.
    pub share: f64,
}

impl Split {
    /// A key gets the same answer on every replica, and stays with the canary as its share grows.
    /// Without one, each request is drawn by itself.
    pub fn version(&self, model: &str, key: &str) -> u64 {
        if self.share > 0.0 && place(model, key) < self.share { self.canary } else { self.live }
    }
}

/// From 0 up to 1. The model's name keeps the same callers from meeting every model's canary.
fn place(model: &str, key: &str) -> f64 {
    if key.is_empty() {
        return fastrand::f64();
    }
    let hash = Sha256::new().chain_update(model).chain_update([0]).chain_update(key).finalize();
    f64::from(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])) / (1_u64 << 32) as f64
}
