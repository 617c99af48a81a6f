//! A key's line, over a plain flag for room.

use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::state::key_line::{KeyLine, KeyWaiter};
use crate::state::waiters::{Caller, Grant};
use crate::sync::{Arc, AtomicUsize, Relaxed};

#[derive(Default)]
struct Key {
    line: KeyLine,
    /// Relaxed, so that only `advance` can carry the news.
    has_room: AtomicUsize,
}

impl Key {
    fn advance(&self) {
        self.line.advance(
            || self.has_room.load(Relaxed) == 1,
            |waiter| matches!(waiter, KeyWaiter::Thread(grant) if grant.answered.fire().is_ok()),
        );
    }

    fn make_room(&self) {
        self.has_room.store(1, Relaxed);
        self.advance();
    }

    fn join(&self) -> Arc<Grant> {
        let grant = share(Grant::new(Caller::Other));
        self.line.join(KeyWaiter::Thread(Arc::clone(&grant)));
        self.advance();
        grant
    }

    /// Says whether the waiter had gone on.
    fn leave(&self, grant: &Grant) -> bool {
        let (had_gone_on, _) = grant.answered.close();
        if had_gone_on {
            self.line.done();
        } else {
            self.line.leave();
        }
        self.advance();
        had_gone_on
    }
}

#[test]
fn room_that_races_two_newcomers_sends_on_only_the_first() {
    model(4, 2).reaches([[true, false]], || {
        let key = share(Key::default());
        race();
        spawn(&key, |key| key.make_room());
        let grants = [key.join(), key.join()];
        rest();
        grants.map(|grant| grant.answered.is_fired())
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_sent_on_makes_way_for_one_more() {
    model(4, 2).reaches([false, true], || {
        let key = share(Key::default());
        let [first, second, third] = [(); 3].map(|()| key.join());
        race();
        spawn(&key, |key| key.make_room());
        let had_gone_on = key.leave(&first);
        rest();
        assert_eq!(
            (second.answered.is_fired(), third.answered.is_fired(), key.line.len()),
            (true, false, 2)
        );
        had_gone_on
    });
}
