//! The sizing formulas against exact arithmetic, on inputs that binary fractions get wrong.

use std::time::Duration;

use proptest::prelude::*;

use crate::sizing::{queue_capacity, threads};

proptest! {
    #![proptest_config(super::config(1024))]

    #[test]
    fn threads_are_within_half_a_thread_of_the_formula(cpus in 1..256usize, percent in 0..100usize) {
        let found = threads(cpus, percent as f64 / 100.0).unwrap();
        prop_assert!(2 * (found * (100 - percent)).abs_diff(100 * cpus) <= 100 - percent);
    }

    #[test]
    fn the_capacity_is_the_formula_rounded_up(
        peak in 0..2000u64, served in 0..2000u64, tenths_of_a_second in 0..600u64,
    ) {
        let burst = Duration::from_millis(100 * tenths_of_a_second);
        let found = queue_capacity(peak as f64 / 10.0, served as f64 / 10.0, burst).unwrap();
        let exact = (peak.saturating_sub(served) * tenths_of_a_second).div_ceil(100);
        prop_assert_eq!(found as u64, exact);
    }

    #[test]
    fn any_input_gives_an_error_or_sizes_that_a_pool_can_have(
        cpus in 0..70_000usize, [a, b] in [proptest::num::f64::ANY; 2], burst: Duration,
    ) {
        prop_assert!(threads(cpus, a).ok().is_none_or(|found| (cpus..=65_535).contains(&found)));
        prop_assert!(queue_capacity(a, b, burst).ok().is_none_or(|found| found <= 1 << 24));
    }
}
