//! Keeping a curve monotone.

use super::wide::{BAGS, Cell, Wide};

/// Change `step` so that `curve + step` is the nearest curve that only moves in `direction`,
/// by pooling adjacent violators. Any fraction of the step then keeps a monotone curve so.
pub fn constrain(step: &mut [Wide], curve: &[Wide], cells: &[Cell], direction: i8) {
    struct Pool {
        mean: f32,
        weight: f32,
        start: usize,
    }
    let sign = f32::from(direction);
    let mut pools: Vec<Pool> = Vec::with_capacity(step.len());
    for bag in 0..BAGS {
        for (start, cell) in cells.iter().enumerate() {
            let mean = sign * (curve[start].0[bag] + step[start].0[bag]);
            let mut pool = Pool { mean, weight: cell.train.h.0[bag] + 1e-6, start };
            while let Some(last) = pools.pop_if(|last| last.mean > pool.mean) {
                let weight = last.weight + pool.weight;
                let mean = last.mean + (pool.mean - last.mean) * (pool.weight / weight);
                pool = Pool { mean, weight, start: last.start };
            }
            pools.push(pool);
        }
        let mut end = step.len();
        while let Some(pool) = pools.pop() {
            for bin in pool.start..end {
                step[bin].0[bag] = sign * pool.mean - curve[bin].0[bag];
            }
            end = pool.start;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn violators_are_pooled_by_their_weights() {
        let mut cells = [Cell::default(); 4];
        for (cell, weight) in cells.iter_mut().zip([1.0, 3.0, 1.0, 1.0]) {
            cell.train.h = Wide::all(weight);
        }
        for sign in [1_i8, -1] {
            let mut step = [0.0, 4.0, 0.0, 5.0].map(|v| Wide::all(v * f32::from(sign)));
            constrain(&mut step, &[Wide::ZERO; 4], &cells, sign);
            for (got, wanted) in step.iter().zip([0.0, 3.0, 3.0, 5.0]) {
                assert!((got.mean() - wanted * f32::from(sign)).abs() < 1e-4);
            }
        }
    }
}
