//! The metrics in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::Counts;
use super::histogram::{Histogram, PROBABILITIES, SCORES, SECONDS};
use crate::admission::CallKind;
use crate::locked;
use crate::models::UNLOADED;
use crate::worker::Worker;

pub struct Family {
    pub name: &'static str,
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    help: &'static str,
    write: fn(&Snapshot, &mut Samples),
}

pub static FAMILIES: &[Family] = &[
    Family {
        name: "calm_rows_total",
        kind: "counter",
        labels: &["model"],
        help: "Rows scored.",
        write: |now, samples| now.each_model(|model, counts| samples.add(&[model], counts.rows)),
    },
    Family {
        name: "calm_batches_total",
        kind: "counter",
        labels: &["model"],
        help: "Batches scored.",
        write: |now, samples| now.each_model(|model, counts| samples.add(&[model], counts.batches)),
    },
    Family {
        name: "calm_errors_total",
        kind: "counter",
        labels: &["method", "code"],
        help: "Requests refused.",
        write: |now, samples| {
            for ((method, code), count) in now.worker.metrics.errors() {
                samples.add(&[method, code], count);
            }
        },
    },
    Family {
        name: "calm_missing_values_total",
        kind: "counter",
        labels: &["model", "feature"],
        help: "Missing values scored.",
        write: |now, samples| now.each_model(|model, all| samples.by_feature(model, &all.missing)),
    },
    Family {
        name: "calm_unseen_values_total",
        kind: "counter",
        labels: &["model", "feature"],
        help: "Unseen levels scored.",
        write: |now, samples| now.each_model(|model, all| samples.by_feature(model, &all.unseen)),
    },
    Family {
        name: "calm_bytes_in_flight",
        kind: "gauge",
        labels: &[],
        help: "Bytes of the batches that are accepted and not yet answered.",
        write: |now, samples| samples.add(&[], now.worker.load.bytes()),
    },
    Family {
        name: "calm_open_streams",
        kind: "gauge",
        labels: &[],
        help: "Open streams.",
        write: |now, samples| samples.add(&[], now.worker.load.calls(CallKind::Stream)),
    },
    Family {
        name: "calm_model_version",
        kind: "gauge",
        labels: &["model"],
        help: "The live version, which is the newest unless the model has a route.",
        write: |now, samples| {
            for served in now.worker.newest() {
                samples.add(&[&served.name], served.version);
            }
        },
    },
    Family {
        name: "calm_model_problems",
        kind: "gauge",
        labels: &["model"],
        help: "Versions whose file could not be loaded.",
        write: |now, samples| {
            for versions in now.worker.table.load().entries().chunk_by(|a, b| a.name == b.name) {
                let bad = versions.iter().filter(|entry| !["", UNLOADED].contains(&&*entry.reason));
                samples.add(&[&versions[0].name], bad.count());
            }
        },
    },
    Family {
        name: "calm_calibration_log_loss",
        kind: "gauge",
        labels: &["model", "stage"],
        help: "Mean log loss of the feedback so far.",
        write: |now, samples| {
            for figures in locked(&now.worker.metrics.feedback).iter() {
                if let Some((before, after)) = figures.log_loss {
                    samples.add(&[&figures.model, "before"], before);
                    samples.add(&[&figures.model, "after"], after);
                }
            }
        },
    },
    Family {
        name: "calm_feedback_held_events",
        kind: "gauge",
        labels: &["model"],
        help: "Implausible events, which are stored but not learned.",
        write: |now, samples| {
            for figures in locked(&now.worker.metrics.feedback).iter() {
                samples.add(&[&figures.model], figures.held);
            }
        },
    },
    Family {
        name: "calm_feedback_waiting_events",
        kind: "gauge",
        labels: &["model"],
        help: "Events that wait for the end of their label window.",
        write: |now, samples| {
            for figures in locked(&now.worker.metrics.feedback).iter() {
                samples.add(&[&figures.model], figures.waiting);
            }
        },
    },
    Family {
        name: "calm_batch_seconds",
        kind: "histogram",
        labels: &["model"],
        help: "From a batch's admission to its encoded reply.",
        write: |now, samples| {
            now.each_model(|model, counts| samples.histogram(model, SECONDS, &counts.seconds));
        },
    },
    Family {
        name: "calm_probability",
        kind: "histogram",
        labels: &["model"],
        help: "A classifier's probabilities, from a sample of each batch.",
        write: |now, samples| {
            now.each_model(|model, all| {
                samples.histogram(model, PROBABILITIES, &all.probabilities);
            });
        },
    },
    Family {
        name: "calm_score",
        kind: "histogram",
        labels: &["model"],
        help: "A regressor's predictions, from a sample of each batch.",
        write: |now, samples| {
            now.each_model(|model, counts| samples.histogram(model, SCORES, &counts.scores));
        },
    },
    Family {
        name: "calm_decision_log_failing",
        kind: "gauge",
        labels: &[],
        help: "1 while the decision log cannot be written, and so nothing is scored.",
        write: |now, samples| {
            if let Some(queue) = &now.worker.decisions {
                samples.add(&[], u8::from(queue.is_failing()));
            }
        },
    },
    Family {
        name: "calm_decisions_logged_total",
        kind: "counter",
        labels: &["model"],
        help: "Decisions written to the log.",
        write: measured,
    },
    Family {
        name: "calm_feature_drift",
        kind: "gauge",
        labels: &["model", "version", "feature"],
        help: "A feature's population stability index, of recent rows against training.",
        write: measured,
    },
    Family {
        name: "calm_score_drift",
        kind: "gauge",
        labels: &["model", "version", "reference"],
        help: "The raw score's population stability index, of recent rows against training.",
        write: measured,
    },
    Family {
        name: "calm_drift_rows",
        kind: "gauge",
        labels: &["model", "version"],
        help: "The sampled rows that drift is measured on.",
        write: measured,
    },
    Family {
        name: "calm_route_share",
        kind: "gauge",
        labels: &["model", "version", "role"],
        help: "The share of requests that a route gives to a version.",
        write: measured,
    },
    Family {
        name: "calm_route_problems",
        kind: "gauge",
        labels: &["model"],
        help: "1 while a model's route cannot be followed in full.",
        write: measured,
    },
    Family {
        name: "calm_route_difference",
        kind: "gauge",
        labels: &["model", "version", "role"],
        help: "Mean absolute difference from the live version, on recent rows.",
        write: measured,
    },
    Family {
        name: "calm_route_disagreement",
        kind: "gauge",
        labels: &["model", "version", "role"],
        help: "The share of recent rows whose class is not the live version's.",
        write: measured,
    },
    Family {
        name: "calm_route_log_loss",
        kind: "gauge",
        labels: &["model", "version", "role"],
        help: "Mean log loss of each routed version, on the same labelled decisions.",
        write: measured,
    },
    Family {
        name: "calm_route_labels",
        kind: "gauge",
        labels: &["model"],
        help: "The weight of the labels behind calm_route_log_loss.",
        write: measured,
    },
];

/// Writes the samples that Python has measured for a family.
fn measured(now: &Snapshot, samples: &mut Samples) {
    let measured = locked(&now.worker.metrics.measured);
    for (labels, value) in measured.get(samples.family.name).into_iter().flatten() {
        samples.add(&labels.iter().map(String::as_str).collect::<Vec<_>>(), value);
    }
}

pub fn render(worker: &Worker) -> String {
    let snapshot = Snapshot { worker, models: worker.metrics.counts_by_model() };
    let mut text = String::new();
    for family in FAMILIES {
        let Family { name, kind, help, .. } = family;
        let _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
        (family.write)(&snapshot, &mut Samples { family, text: &mut text });
    }
    text
}

struct Snapshot<'a> {
    worker: &'a Worker,
    models: BTreeMap<String, Counts>,
}

impl Snapshot<'_> {
    fn each_model(&self, mut write: impl FnMut(&str, &Counts)) {
        self.models.iter().for_each(|(model, counts)| write(model, counts));
    }
}

/// The lines of one family.
struct Samples<'a> {
    family: &'a Family,
    text: &'a mut String,
}

impl Samples<'_> {
    fn add(&mut self, labels: &[&str], value: impl Display) {
        self.line("", labels, value);
    }

    fn by_feature(&mut self, model: &str, counts: &BTreeMap<String, u64>) {
        for (feature, count) in counts {
            self.add(&[model, feature], count);
        }
    }

    fn histogram(&mut self, model: &str, edges: &[f64], histogram: &Histogram) {
        if histogram.weights.is_empty() {
            return;
        }
        let edges = edges.iter().map(|edge| format!("{edge:?}")).chain(["+Inf".to_owned()]);
        let mut count = 0.0;
        for (edge, weight) in edges.zip(&histogram.weights) {
            count += weight;
            self.line("_bucket", &[model, &edge], count.round());
        }
        self.line("_count", &[model], count.round());
        self.line("_sum", &[model], histogram.sum);
    }

    /// A value beyond the family's labels is a bucket's upper edge.
    fn line(&mut self, suffix: &str, labels: &[&str], value: impl Display) {
        let names = self.family.labels.iter().chain(&["le"]);
        let pairs: Vec<_> = names
            .zip(labels)
            .map(|(name, label)| {
                let escaped = label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                format!("{name}=\"{escaped}\"")
            })
            .collect();
        let name = self.family.name;
        let _ = match pairs.as_slice() {
            [] => writeln!(self.text, "{name}{suffix} {value}"),
            _ => writeln!(self.text, "{name}{suffix}{{{}}} {value}", pairs.join(",")),
        };
    }
}
