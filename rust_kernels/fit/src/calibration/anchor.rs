//! The anchor calibrator: a temperature and a bias for each category, blended with global ones.

use super::groups::{Groups, map_in_chunks};
pub use super::temperature::Anchors;
use super::temperature::Search;
use calm_core::math::sigmoid;
use calm_core::simd::Backend;
use calm_core::threads;

/// `ln 19`, rounded to float32 as the original has it.
const TARGET_LOGIT: f64 = 2.944_439_f32 as f64;
/// Rows whose searches are worth a thread.
const SHARE: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Global,
    LabelVariance,
    Fisher,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub gate: Gate,
    pub lam_t_max: f64,
    pub kappa: f64,
    pub lam_bias: f64,
    pub t_bounds: (f64, f64),
}

#[derive(Clone, Copy)]
pub struct Fit {
    pub temperature: f64,
    pub bias: f64,
}

/// The global fit, and each category's. Codes count from 1; 0 is for rows with no category.
pub fn fit(
    all: Anchors,
    codes: &[u32],
    categories: usize,
    settings: Settings,
    backend: Backend,
    threads: usize,
) -> (Fit, Vec<Fit>) {
    let temperature = Search { anchors: all, backend, threads }.temperature(settings.t_bounds);
    let global = Fit { temperature, bias: all.residual(temperature) };

    let groups = Groups::new(codes, categories + 1);
    let threads = threads.min(codes.len().div_ceil(SHARE));
    let gather = |column: &[f64]| groups.gather(column.iter().copied());
    let sorted = threads::map(threads.min(2), [all.logits, all.labels].into_iter(), gather);
    let (logits, labels) = (&sorted[0], &sorted[1]);
    let fits = map_in_chunks(threads, &groups.ranges()[1..], |rows| {
        let own = Anchors { logits: &logits[rows.clone()], labels: &labels[rows.clone()] };
        own.blend(global, settings, backend)
    });
    (global, fits)
}

impl Anchors<'_> {
    fn blend(self, global: Fit, settings: Settings, backend: Backend) -> Fit {
        let weight = self.weight(global.temperature, settings);
        let mut temperature = (1.0 - weight) * global.temperature;
        if weight != 0.0 {
            let search = Search { anchors: self, backend, threads: 1 };
            temperature += weight * search.temperature(settings.t_bounds);
        }
        let own = settings.lam_bias * self.residual(temperature);
        Fit { temperature, bias: own + (1.0 - settings.lam_bias) * global.bias }
    }

    fn weight(self, temperature: f64, settings: Settings) -> f64 {
        let information = match settings.gate {
            Gate::Global => return 0.0,
            _ if settings.kappa <= 0.0 => return settings.lam_t_max,
            Gate::LabelVariance => {
                let mean = self.labels.iter().sum::<f64>() / self.labels.len() as f64;
                mean * (1.0 - mean)
            }
            Gate::Fisher => {
                let (mut observed, mut most) = (0.0, 0.0);
                for z in self.logits {
                    let u = z / temperature;
                    let p = sigmoid(u);
                    observed += u * u * p * (1.0 - p);
                    most += u * u / 4.0;
                }
                if most <= 1e-12 { 0.0 } else { observed / most }
            }
        };
        settings.lam_t_max * information / (information + settings.kappa)
    }

    fn residual(self, temperature: f64) -> f64 {
        let positives = self.labels.iter().filter(|&&y| y > 0.5).count() as f64;
        let rows = self.labels.len() as f64;
        let targets = (2.0 * positives - rows) * TARGET_LOGIT;
        (targets - self.logits.iter().sum::<f64>() / temperature) / rows
    }
}
