//! `OnceArc` and `Slot`.

use crate::loom_tests::harness::{Plain, model, race, share, spawn};
use crate::sync::{Arc, OnceArc, Slot};

fn plain(value: u32) -> Plain {
    let plain = Plain::new();
    (0..value).for_each(|_| plain.bump());
    plain
}

#[test]
fn racing_builders_of_a_link_get_the_same_whole_value() {
    model(4, 2).reaches([(1, 1), (2, 2)], || {
        let link = share(OnceArc::default());
        race();
        let other = spawn(&link, |link| link.get_or_init(|| plain(2)).get());
        (link.get_or_init(|| plain(1)).get(), other.join())
    });
}

#[test]
fn what_is_left_in_a_slot_is_taken_once_and_whole() {
    model(5, 3).reaches(
        [[Some(1), None, None], [None, Some(1), None], [None, None, Some(1)]],
        || {
            let slot = share(Slot::default());
            let take = |slot: Arc<Slot<Plain>>| slot.replace(None).map(|plain| plain.get());
            race();
            let takers = [spawn(&slot, take), spawn(&slot, take)];
            slot.replace(Some(Arc::new(plain(1))));
            let [first, second] = takers.map(|taker| taker.join());
            [first, second, take(slot)]
        },
    );
}
