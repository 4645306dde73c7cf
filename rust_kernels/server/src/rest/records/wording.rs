//! `Scores` as a record for each row, with a model's own names in place of indexes.

use crate::messages::tensors::counts_json;
use crate::models::{Prepared, Served};
use crate::rest::json::{FLOAT_BYTES, Json, label_bytes};
use calm_core::math::exp;
use calm_core::{Label, Link, Options, Scores};

const FLAGS: [&str; 4] = ["[]", r#"["missing"]"#, r#"["unseen"]"#, r#"["missing","unseen"]"#];
const FALLBACK_WORDS: &str = "no other rule holds";
const UNSPLIT_WORDS: &str = "always";

/// The names and punctuation of a record, without its values.
const RECORD_BYTES: usize =
    r#"{"prediction":,"score":,"probability":,"flags":["missing","unseen"]},"#.len();
/// The same, of one of a record's lists or objects.
const PART_BYTES: usize = r#","contributions":{}"#.len();

/// A model's names, written as JSON once.
pub struct Wording {
    /// What every reply starts with, up to its last comma.
    opening: Vec<u8>,
    label_bytes: usize,
    /// Empty unless each class has a score of its own.
    classes: Keys,
    features: Keys,
    terms: Keys,
    reasons: Vec<Reason>,
    longest_reason: usize,
}

/// Each name in quotes, and then a colon.
struct Keys {
    keys: Vec<Vec<u8>>,
    bytes: usize,
}

struct Reason {
    /// The reason's object, up to its region.
    opening: Vec<u8>,
    /// The fallback's words and then each region's. Empty for a group, which has no one region.
    regions: Vec<Vec<u8>>,
    /// Under the log link, the amount's exponential follows it.
    has_factor: bool,
}

impl Prepared for Wording {
    fn new(served: &Served) -> Self {
        let predictor = &served.predictor;
        let mut opening = written(r#"{"model":"#, &served.name, r#","version":"#);
        opening.put(&served.version.to_string());
        opening.extend(written(r#","digest":"#, predictor.digest(), r#","calibrator_revision":"#));
        opening.put(&format!("{},", predictor.calibrator_revision()));
        if !served.warning.is_empty() {
            opening.extend(written(r#""warning":"#, &served.warning, ","));
        }
        let classes = if predictor.link() == Link::Softmax { predictor.classes() } else { &[] };
        let reasons: Vec<_> = (predictor.reason_names().iter().enumerate())
            .map(|(index, name)| Reason::new(served, index, name))
            .collect();
        Self {
            opening,
            label_bytes: label_bytes(predictor.classes()),
            classes: Keys::new(&classes.iter().map(as_key).collect::<Vec<_>>()),
            features: Keys::new(predictor.feature_names()),
            terms: Keys::new(predictor.term_names()),
            longest_reason: reasons.iter().map(Reason::bytes).max().unwrap_or(0),
            reasons,
        }
    }
}

impl Wording {
    /// The most that a reply takes, without its id and its counts of odd values.
    pub fn reply_bytes(&self, options: &Options, rows: usize) -> usize {
        let number = self.classes.bytes + self.classes.keys.len().max(1) * FLOAT_BYTES + 2;
        let part = |keys: &Keys| PART_BYTES + keys.bytes + keys.keys.len() * number;
        let reasons = options.reasons.min(self.reasons.len());
        let record = (RECORD_BYTES + self.label_bytes + 2 * number)
            + usize::from(options.contributions) * part(&self.features)
            + usize::from(options.term_values) * part(&self.terms)
            + reasons.min(1) * PART_BYTES
            + reasons * self.longest_reason;
        rows.saturating_mul(record).saturating_add(self.opening.len() + 64)
    }

    pub fn write(
        &self,
        served: &Served,
        id: Option<&str>,
        options: &Options,
        scores: &Scores,
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(&self.opening);
        if let Some(id) = id {
            out.extend(written(r#""id":"#, id, ","));
        }
        out.put(r#""rows":"#);
        let labels = served.predictor.classes();
        out.put_each(*b"[]", 0..scores.rows, |out, row| {
            self.write_record(labels, options, scores, row, out);
        });
        for (key, counts) in
            [(r#","missing":"#, &scores.missing), (r#","unseen":"#, &scores.unseen)]
        {
            out.put(key);
            if counts.is_empty() {
                out.put("{}");
            } else {
                out.put(&counts_json(&served.predictor, counts));
            }
        }
        out.put("}\n");
    }

    fn write_record(
        &self,
        labels: &[Label],
        options: &Options,
        scores: &Scores,
        row: usize,
        out: &mut Vec<u8>,
    ) {
        let rows = scores.rows;
        out.put(r#"{"prediction":"#);
        match scores.class.get(row) {
            Some(&class) => out.put_label(&labels[class as usize]),
            None => out.put_float(scores.values()[row]),
        }
        out.put(r#","score":"#);
        self.write_number(&scores.score[row..], rows, out);
        if !labels.is_empty() {
            out.put(r#","probability":"#);
            self.write_number(&scores.probability[row..], rows, out);
        }
        out.put(r#","flags":"#);
        out.put(FLAGS[usize::from(scores.flags[row] & 3)]);
        if options.reasons > 0 {
            out.put(r#","reasons":"#);
            let places = (row..scores.reason_features.len()).step_by(rows);
            let filled = places.filter(|&place| scores.reason_features[place] >= 0);
            out.put_each(*b"[]", filled, |out, place| {
                let reason = &self.reasons[scores.reason_features[place] as usize];
                reason.write(scores.reason_regions[place], scores.reason_amounts[place], out);
            });
        }
        for (is_asked, name, Keys { keys, .. }, values) in [
            (options.contributions, r#","contributions":"#, &self.features, &scores.contributions),
            (options.term_values, r#","term_values":"#, &self.terms, &scores.term_values),
        ] {
            if is_asked {
                out.put(name);
                out.put_each(*b"{}", keys.iter().enumerate(), |out, (j, key)| {
                    out.extend_from_slice(key);
                    self.write_number(&values[j * rows + row..], keys.len() * rows, out);
                });
            }
        }
        out.push(b'}');
    }

    /// The first of `values` or, with many classes, an object of every `stride`th.
    fn write_number(&self, values: &[f64], stride: usize, out: &mut Vec<u8>) {
        if self.classes.keys.is_empty() {
            return out.put_float(values[0]);
        }
        out.put_each(*b"{}", self.classes.keys.iter().enumerate(), |out, (class, key)| {
            out.extend_from_slice(key);
            out.put_float(values[class * stride]);
        });
    }
}

impl Keys {
    fn new(names: &[String]) -> Self {
        let keys: Vec<_> = names.iter().map(|name| written("", name, ":")).collect();
        Self { bytes: keys.iter().map(Vec::len).sum(), keys }
    }
}

impl Reason {
    fn new(served: &Served, index: usize, name: &str) -> Self {
        let predictor = &served.predictor;
        let feature = match *predictor.reason_features(index) {
            // A group may have just one feature, and the kernel gives no region for it either.
            [only] if name == predictor.feature_names()[only] => {
                served.description.features.get(only)
            }
            _ => None,
        };
        let regions = feature.map_or_else(Vec::new, |feature| {
            let rules = feature.regions.iter().map(String::as_str);
            let unsplit = feature.regions.is_empty().then_some(UNSPLIT_WORDS);
            let words = [FALLBACK_WORDS].into_iter().chain(rules).chain(unsplit);
            words.map(|text| written("", text, "")).collect()
        });
        Self {
            opening: written(r#"{"feature":"#, name, r#","region":"#),
            regions,
            has_factor: predictor.link() == Link::Log,
        }
    }

    fn bytes(&self) -> usize {
        let region = self.regions.iter().map(Vec::len).max().unwrap_or("null".len());
        let factor = usize::from(self.has_factor) * (r#","factor":"#.len() + FLOAT_BYTES);
        self.opening.len() + region + r#","amount":}"#.len() + FLOAT_BYTES + factor
    }

    fn write(&self, region: i32, amount: f64, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.opening);
        out.extend_from_slice(self.regions.get((region + 1) as usize).map_or(b"null", |r| r));
        out.put(r#","amount":"#);
        out.put_float(amount);
        if self.has_factor {
            out.put(r#","factor":"#);
            out.put_float(exp(amount));
        }
        out.push(b'}');
    }
}

/// `text` as JSON, between two pieces of JSON.
fn written(before: &str, text: &str, after: &str) -> Vec<u8> {
    let mut out = before.as_bytes().to_vec();
    out.put_text(text);
    out.put(after);
    out
}

/// A class as the key of an object, which must be text.
fn as_key(label: &Label) -> String {
    if let Label::Text(text) = label {
        return text.clone();
    }
    let mut spelled = Vec::new();
    spelled.put_label(label);
    String::from_utf8_lossy(&spelled).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::wire::{put_nested, put_slice};
    use calm_core::{Predictor, format};

    #[test]
    fn a_group_of_one_feature_has_no_region() {
        let file = std::fs::read("../../tests/format/format_1/regressor.calm").unwrap();
        let mut body = format::unpack(&file).unwrap().to_vec();
        // This is `ModelFile.reason_groups`, with a group of the first feature.
        put_nested(&mut body, 9, |group| {
            put_slice(group, 1, b"group");
            put_slice(group, 2, &[0_u8]);
        });
        let mut served = Served::new("m", 1, Predictor::from_body(&body).unwrap());
        served.description.features.resize_with(2, Default::default);
        let region = |reason: usize, region| {
            let mut out = Vec::new();
            served.prepared::<Wording>().reasons[reason].write(region, 1.0, &mut out);
            serde_json::from_slice::<serde_json::Value>(&out).unwrap()["region"].take()
        };
        assert!(region(0, -1).is_null());
        assert_eq!(region(1, 0), UNSPLIT_WORDS);
    }
}
