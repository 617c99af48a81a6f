//! A real pool takes random steps with every feature at once, and must make all the progress that it
//! can after each.
//!
//! Which lane or key goes next depends on measured time, so no exact model could follow. `rest` has
//! the rules that every outcome must meet instead.

mod driver;
mod rest;
mod script;

use proptest::prelude::*;

use driver::Driver;
use script::{Step, script, setup};

proptest! {
    // Each fault takes the whole of `PATIENCE` to show, which is too slow to shrink.
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..super::config(200) })]

    #[test]
    fn a_pool_at_rest_has_done_all_that_it_can(setup in setup(), script in script()) {
        let mut driver = Driver::new(setup);
        for (number, step) in script.iter().chain([&Step::Shutdown]).enumerate() {
            driver.take(step, &format!("after step {number}, {step:?}"));
        }
        driver.drain();
    }
}
