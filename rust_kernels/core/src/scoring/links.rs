//! From a block's raw scores to predictions, probabilities and classes.

use super::calibrator::Calibration;
use super::outputs::Linked;
use crate::math::{exp, exp_nonpositive, sigmoid};
use std::hint::select_unpredictable as select;

/// A calibration, and each row's slot among its categories.
pub(super) type Calibrated<'a> = Option<(&'a Calibration<'a>, &'a [u32])>;

#[inline(always)]
pub(super) fn log(
    calibrated: Calibrated,
    scores: &[f64],
    exposures: Option<&[f64]>,
    out: &mut [f64],
) {
    if let Some((calibration, slots)) = calibrated {
        calibration.shift(0, slots, scores, out);
        for prediction in &mut *out {
            *prediction = exp(*prediction);
        }
    } else {
        for (prediction, &score) in out.iter_mut().zip(scores) {
            *prediction = exp(score);
        }
    }
    for (prediction, &exposure) in out.iter_mut().zip(exposures.unwrap_or_default()) {
        *prediction = if exposure == 0.0 { 0.0 } else { *prediction * exposure };
    }
}

/// Under the identity link, the score is the probability. `buffer` is scratch.
#[inline(always)]
pub(super) fn two_classes(
    is_logit: bool,
    calibrated: Calibrated,
    scores: &[f64],
    buffer: &mut [f64],
    out: &mut Linked,
) {
    let (positives, negatives) = match out.probability.split_last_mut() {
        Some((positives, negatives)) => (&mut **positives, negatives.first_mut()),
        None => (buffer, None),
    };
    if let Some((calibration, slots)) = calibrated {
        calibration.probabilities(slots, scores, positives);
    } else if is_logit {
        for (probability, &logit) in positives.iter_mut().zip(scores) {
            *probability = sigmoid(logit);
        }
    } else {
        for (probability, score) in positives.iter_mut().zip(scores) {
            *probability = score.clamp(0.0, 1.0);
        }
    }
    if let Some(negatives) = negatives {
        for (negative, positive) in negatives.iter_mut().zip(&*positives) {
            *negative = 1.0 - positive;
        }
    }
    match out.label_bytes {
        0 => {}
        4 => label_two::<4>(out.spellings, positives, out.labels),
        8 => label_two::<8>(out.spellings, positives, out.labels),
        width => {
            let (negative, positive) = out.spellings.split_at(width);
            for (label, &p) in out.labels.chunks_exact_mut(width).zip(&*positives) {
                label.copy_from_slice(select(p > 0.5, positive, negative));
            }
        }
    }
}

/// Labels that are numbers, for which this loop is vectorised.
#[inline(always)]
fn label_two<const WIDTH: usize>(spellings: &[u8], positives: &[f64], labels: &mut [u8]) {
    let spellings = spellings.as_chunks::<WIDTH>().0;
    let (negative, positive) = (spellings[0], spellings[1]);
    for (label, &p) in labels.as_chunks_mut().0.iter_mut().zip(positives) {
        *label = select(p > 0.5, positive, negative);
    }
}

/// `classes` gets each row's likeliest class, the first of equals. `buffer` is scratch, with a
/// block for each class and one more.
#[inline(always)]
pub(super) fn softmax(
    calibrated: Calibrated,
    scores: &[&mut [f64]],
    buffer: &mut [f64],
    classes: &mut [u32],
    out: &mut Linked,
) {
    let rows = classes.len();
    let (highest, shifted) = buffer[..rows * (scores.len() + 1)].split_at_mut(rows);
    if let Some((calibration, slots)) = calibrated {
        for (class, (scores, out)) in scores.iter().zip(shifted.chunks_exact_mut(rows)).enumerate()
        {
            calibration.shift(class, slots, scores, out);
        }
    }
    let logits = |class: usize| match calibrated {
        Some(_) => &shifted[class * rows..][..rows],
        None => &*scores[class],
    };
    for (high, best) in highest.iter_mut().zip(&mut *classes) {
        (*high, *best) = (f64::MIN, 0);
    }
    for class in 0..scores.len() {
        for ((logit, high), best) in logits(class).iter().zip(&mut *highest).zip(&mut *classes) {
            let logit = logit.clamp(f64::MIN, f64::MAX);
            *best = select(logit > *high, class as u32, *best);
            *high = select(logit > *high, logit, *high);
        }
    }
    match out.label_bytes {
        0 => {}
        4 => label_many::<4>(out.spellings, classes, out.labels),
        8 => label_many::<8>(out.spellings, classes, out.labels),
        width => {
            for (label, &class) in out.labels.chunks_exact_mut(width).zip(&*classes) {
                label.copy_from_slice(&out.spellings[class as usize * width..][..width]);
            }
        }
    }
    for (class, weights) in out.probability.iter_mut().enumerate() {
        for ((weight, logit), high) in weights.iter_mut().zip(logits(class)).zip(&*highest) {
            *weight = exp_nonpositive(logit.clamp(f64::MIN, f64::MAX) - high);
        }
    }
    let Some((first, others)) = out.probability.split_first() else { return };
    let totals = highest;
    totals.copy_from_slice(first);
    for weights in others {
        for (total, weight) in totals.iter_mut().zip(&**weights) {
            *total += weight;
        }
    }
    for weights in &mut out.probability {
        for (weight, total) in weights.iter_mut().zip(&*totals) {
            *weight /= total;
        }
    }
}

/// Labels that are numbers, each of which is one load and one store.
#[inline(always)]
fn label_many<const WIDTH: usize>(spellings: &[u8], classes: &[u32], labels: &mut [u8]) {
    let spellings = spellings.as_chunks::<WIDTH>().0;
    for (label, &class) in labels.as_chunks_mut().0.iter_mut().zip(classes) {
        *label = spellings[class as usize];
    }
}
