//! Property tests, the reference model and the recorded Java traces.

mod ctl;
mod dispatcher;
mod java;
pub(crate) mod linearizable;
mod model;
mod pool;
mod ring;
mod sizing;
mod stage;
mod timers;

use proptest::test_runner::{Config, RngSeed};

/// The same `cases` on every run, and no regression files.
///
/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` try more cases, or others.
pub(crate) fn config(cases: u32) -> Config {
    Config {
        cases: if cfg!(miri) { 2 } else { cases },
        rng_seed: RngSeed::Fixed(0x5EED),
        failure_persistence: None,
        ..Config::default()
    }
}
