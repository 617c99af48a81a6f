//! State for each worker.

use super::{build, gated, sized};
use crate::WorkerLocal;
use crate::loom_tests::harness::{Plain, model, race, rest};
use crate::sync::Tally;

/// The outcome is what the second `open` saw, if there was one.
#[test]
fn a_value_that_is_opened_after_a_reset_sees_what_came_before_that() {
    model(4, 3).reaches([None, Some(1)], || {
        let (pool, setting, opens) = (build(sized(1, 1, 0)), Plain::new(), Tally::new());
        let seen = setting.clone();
        let local = WorkerLocal::new(move || Ok::<_, ()>((opens.bump() > 1).then(|| seen.get())));
        let (own, (gate, held)) = (local.clone(), gated());
        let task = pool.submit(move || {
            own.with(|_| Ok(())).unwrap();
            held();
            own.with(|value| Ok(*value)).unwrap()
        });
        rest();
        drop(gate);
        race();
        setting.bump();
        local.reset();
        rest();
        task.unwrap().join().unwrap()
    });
}
