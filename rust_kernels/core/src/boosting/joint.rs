//! A step of several features at once. Taking turns, correlated features need thousands of
//! rounds to sort out which of them explains what. One linear solve does most of that.

use super::term::{Pace, Term};
use super::wide::{BAGS, Cell, RIDGE, Wide};

/// Correlations are estimated on about so many rows.
const SAMPLE: usize = 2000;
/// Features join the step if they correlate so much with another.
const TANGLED: f32 = 0.6;
/// The solve is cubic in the features, so only the first so many are looked at.
const MAX_FEATURES: usize = 256;
/// Shrinkages of the solve. The held-out rows choose among them.
const RIDGES: [f32; 2] = [0.002, 0.05];
/// What the step must save the held-out rows, in units of the noise.
const MARGIN: f32 = 1.0;

pub fn sample(rows: usize) -> impl Iterator<Item = usize> {
    (0..rows).step_by(rows.div_ceil(SAMPLE))
}

/// The free, ordered features that are strongly correlated with another.
pub fn tangled(terms: &[Term]) -> Vec<usize> {
    let free = |&index: &usize| terms[index].axis.ordered() > 1 && terms[index].axis.direction == 0;
    let features: Vec<_> = (0..terms.len()).filter(free).take(MAX_FEATURES).collect();
    let sampled = |&index: &usize| {
        let term = &terms[index];
        let place = |row: usize| term.axis.places.get(term.cells[row] as usize).copied();
        let places: Vec<_> = sample(term.cells.len()).map(place).collect();
        let mean = places.iter().flatten().sum::<f32>() / places.iter().flatten().count() as f32;
        places.iter().map(|place| place.map_or(0.0, |place| place - mean)).collect()
    };
    let matrix = correlations(&features.iter().map(sampled).collect::<Vec<_>>());
    // One of the strong correlations is the feature's with itself.
    let joins = |row: &[f32]| row.iter().filter(|r| r.abs() > TANGLED).count() > 1;
    features.into_iter().zip(matrix).filter(|(_, row)| joins(row)).map(|(j, _)| j).collect()
}

/// One way in which a feature's curves can tilt, centred and of unit weight.
pub struct Tilt {
    pub feature: usize,
    /// Its value in each of the term's cells.
    pub shape: Vec<f32>,
    train: Wide,
    held: Wide,
}

impl Tilt {
    /// `scale` places the ordered bins, and `cells` is the term's histogram.
    pub fn new(feature: usize, term: &Term, scale: &[f32], cells: &[Cell]) -> Self {
        let places = || (0..cells.len()).map(|cell| scale.get(cell % term.axis.bins));
        let ordered = || places().zip(cells).filter_map(|(x, c)| Some((x?, c.train.h.mean())));
        let weight = ordered().map(|(_, h)| h).sum::<f32>() + f32::MIN_POSITIVE;
        let mean = ordered().map(|(x, h)| x * h).sum::<f32>() / weight;
        let norm =
            (ordered().map(|(x, h)| (x - mean).powi(2) * h).sum::<f32>() + 0.1 * RIDGE).sqrt();
        let shape: Vec<_> = places().map(|x| x.map_or(0.0, |x| (x - mean) / norm)).collect();
        let (mut train, mut held) = (Wide::ZERO, Wide::ZERO);
        for (cell, &x) in cells.iter().zip(&shape) {
            train += cell.train.g * x;
            held += cell.held.g * x;
        }
        Self { feature, shape, train, held }
    }
}

/// How far to go along each tilt, if the held-out rows agree to go at all. `sampled` has each
/// tilt's values on the sample, times the root of the row's Hessian.
pub fn solve(tilts: &[Tilt], sampled: &[Vec<f32>], pace: Pace) -> Option<Vec<Wide>> {
    let matrix = correlations(sampled);
    let (mut most, mut best) = (MARGIN * pace.noise, None);
    for ridge in RIDGES {
        let amounts = eliminate(matrix.clone(), ridge, tilts.iter().map(|t| t.train).collect());
        let (mut slope, mut curvature, mut longest) = (0.0, f32::MIN_POSITIVE, 0.0_f32);
        for ((tilt, row), &amount) in tilts.iter().zip(&matrix).zip(&amounts) {
            let shared = row.iter().zip(&amounts).fold(Wide::ZERO, |sum, (&r, &a)| sum + a * r);
            slope += (tilt.held * amount).sum();
            curvature += (shared * amount).sum() / (BAGS - 1) as f32;
            let furthest = tilt.shape.iter().fold(0.0, |most, x| x.abs().max(most));
            longest = longest.max(furthest * amount.mean().abs());
        }
        let fraction = (slope / curvature).min(pace.reach / longest).clamp(0.0, 1.0);
        let gain = fraction * (2.0 * slope - fraction * curvature);
        if gain > most {
            most = gain;
            best = Some(amounts.into_iter().map(|a| a * (pace.rate * fraction)).collect());
        }
    }
    best
}

/// The cosines between centred columns.
fn correlations(columns: &[Vec<f32>]) -> Vec<Vec<f32>> {
    let padded = |part: &[f32]| Wide::from_fn(|lane| part.get(lane).copied().unwrap_or(0.0));
    let columns: Vec<Vec<_>> =
        columns.iter().map(|c| c.chunks(BAGS).map(padded).collect()).collect();
    let dot =
        |a: &[Wide], b: &[Wide]| a.iter().zip(b).fold(Wide::ZERO, |s, (&a, &b)| s + a * b).sum();
    let norms: Vec<_> = columns.iter().map(|column| dot(column, column).sqrt() + 1e-15).collect();
    let mut matrix = vec![vec![1.0; columns.len()]; columns.len()];
    for i in 0..columns.len() {
        for j in 0..i {
            let cosine = dot(&columns[i], &columns[j]) / (norms[i] * norms[j]);
            (matrix[i][j], matrix[j][i]) = (cosine, cosine);
        }
    }
    matrix
}

/// Solve `(matrix + ridge) x = right` for each bag. That matrix is positive definite.
fn eliminate(mut matrix: Vec<Vec<f32>>, ridge: f32, mut right: Vec<Wide>) -> Vec<Wide> {
    for pivot in 0..right.len() {
        matrix[pivot][pivot] += ridge;
        let (row, target) = (matrix[pivot].clone(), right[pivot]);
        for other in (0..right.len()).filter(|&other| other != pivot) {
            let factor = matrix[other][pivot] / row[pivot];
            for (entry, above) in matrix[other][pivot..].iter_mut().zip(&row[pivot..]) {
                *entry -= factor * above;
            }
            right[other] -= target * factor;
        }
    }
    right.iter().enumerate().map(|(index, &value)| value / matrix[index][index]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elimination_solves_the_ridged_system() {
        let matrix = vec![vec![1.0, 0.9, 0.5], vec![0.9, 1.0, 0.4], vec![0.5, 0.4, 1.0]];
        let right = [1.0, -2.0, 3.0];
        let x = eliminate(matrix.clone(), 0.1, right.map(Wide::all).to_vec());
        for (index, row) in matrix.iter().enumerate() {
            let product: f32 = row.iter().zip(&x).map(|(entry, x)| entry * x.mean()).sum();
            assert!((product + 0.1 * x[index].mean() - right[index]).abs() < 1e-4);
        }
    }
}
