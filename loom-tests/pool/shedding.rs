//! A target delay: a limit that rises must reach those who wait for room.

use std::time::Duration;

use super::{Checked, asleep, gated, sized};
use crate::Permit;
use crate::loom_tests::harness::{block_on, model, race, rest};
use crate::sync;

const TARGET: Duration = Duration::from_secs(1);

/// A pool whose queue limit has fallen to 1, and the permits that fill it.
fn at_its_limit() -> (Checked, [Permit; 2]) {
    let pool = asleep(sized(1, 1, 4).target_delay(TARGET));
    pool.execute(|| sync::advance_clock(TARGET)).unwrap();
    rest();
    assert_eq!(pool.stats().queue_limit, 1);
    let permits = [(); 2].map(|()| pool.try_reserve().unwrap());
    (pool, permits)
}

/// The worker reports its short task only as it goes to sleep, and frees no place after that.
#[test]
fn a_limit_that_a_worker_raises_reaches_a_waiter_that_is_joining() {
    model(3, 3).reaches([2], || {
        let ((pool, _permits), (gate, short)) = (at_its_limit(), gated());
        pool.task().force().execute(short).unwrap();
        rest();
        drop(gate);
        race();
        let _permit = block_on(pool.reserve()).unwrap();
        rest();
        pool.stats().queue_limit
    });
}

#[test]
fn turning_the_target_off_reaches_a_waiter_that_is_joining() {
    model(1, 1).with_epochs().reaches([4], || {
        let (pool, _permits) = at_its_limit();
        race();
        pool.beside(|pool| pool.reconfigure().target_delay(Duration::MAX).apply().unwrap());
        let _permit = block_on(pool.reserve()).unwrap();
        rest();
        pool.stats().queue_limit
    });
}
