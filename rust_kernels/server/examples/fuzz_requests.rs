//! The checks of `tests/fuzz`, under libFuzzer. `scripts/fuzz_requests` builds and runs it.

#![no_main]

#[path = "../tests/fuzz/checks.rs"]
mod checks;
#[path = "../tests/fuzz/memory.rs"]
mod memory;
#[path = "../tests/fuzz/seeds.rs"]
mod seeds;
#[path = "../tests/fuzz/twin.rs"]
mod twin;

/// Writes the seeds into the folder that the script gives libFuzzer as its corpus.
fn write_seeds() {
    let Some(corpus) = std::env::var_os("CALM_CORPUS") else { return };
    for (number, seed) in checks::FORMS.into_iter().flat_map(seeds::of).enumerate() {
        std::fs::write(std::path::Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    let _ = checks::check(input);
});
