//! Elementary functions without branches or library calls: loops over them vectorise, and give
//! the same bits on every CPU.

/// `e^x`, to about one unit in the last place; 0 below −708, and infinite above 709.
#[inline(always)]
pub fn exp(x: f64) -> f64 {
    if x > 709.0 { f64::INFINITY } else { exp_nonpositive(x) }
}

/// `exp` without its guard against overflow.
#[inline(always)]
pub fn exp_nonpositive(x: f64) -> f64 {
    const LN2_HIGH: f64 = 0.693_147_180_369_123_8;
    const LN2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUND: f64 = (3_u64 << 51) as f64;
    const INVERSE_FACTORIALS: [f64; 14] = {
        let mut table = [1.0; 14];
        let mut n = 1;
        while n < 14 {
            table[n] = table[n - 1] / n as f64;
            n += 1;
        }
        table
    };
    let rounded = x * std::f64::consts::LOG2_E + ROUND;
    let n = rounded - ROUND;
    let r = (x - n * LN2_HIGH) - n * LN2_LOW;
    let c = &INVERSE_FACTORIALS;
    let (r2, pair) = (r * r, |i: usize| c[i] + c[i + 1] * r);
    let r4 = r2 * r2;
    let tail = (pair(2) + pair(4) * r2)
        + r4 * ((pair(6) + pair(8) * r2) + r4 * (pair(10) + pair(12) * r2));
    let power_of_two = f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52);
    let value = (1.0 + (r + r2 * tail)) * power_of_two;
    if x < -708.0 { 0.0 } else { value }
}

#[inline(always)]
pub fn sigmoid(z: f64) -> f64 {
    let e = exp_nonpositive(-z.abs());
    (if z < 0.0 { e } else { 1.0 }) / (1.0 + e)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sigmoid_agrees_with_the_library() {
        for step in -70_000..70_000 {
            let z = f64::from(step) * 0.010_03;
            let expected = 1.0 / (1.0 + (-z).exp());
            assert!((sigmoid(z) - expected).abs() <= 1e-15 * expected, "{z}");
        }
    }

    #[test]
    fn exp_agrees_with_the_library() {
        for step in -70_000..70_000 {
            let x = f64::from(step) * 0.010_03;
            assert!((exp(x) - x.exp()).abs() <= 5e-16 * x.exp(), "{x}");
        }
        assert_eq!([-1e9, 0.0, 1e9].map(exp), [0.0, 1.0, f64::INFINITY]);
    }

    #[test]
    fn sigmoid_has_its_limits_and_passes_nan_on() {
        let inputs = [f64::NEG_INFINITY, -1e6, 0.0, 1e6, f64::INFINITY];
        assert_eq!(inputs.map(sigmoid), [0.0, 0.0, 0.5, 1.0, 1.0]);
        assert!(sigmoid(f64::NAN).is_nan());
    }
}
