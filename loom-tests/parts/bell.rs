//! The bell on which a thread sleeps while it waits for a task.

use std::task::Wake;

use crate::loom_tests::harness::{Plain, model, race, rest, share, spawn};
use crate::state::bell::Bell;
use crate::sync::{AtomicUsize, Relaxed, handoff};

#[test]
fn a_sleeper_sees_what_it_was_woken_for() {
    model(5, 3).reaches([1], || {
        let (bell, work) = (share(Bell::for_this_thread()), Plain::new());
        let task = work.task();
        race();
        spawn(&bell, |bell| (task(), bell.wake()));
        bell.wait(None, |_| ());
        work.get()
    });
}

/// The end of a wait clears the bell. It must not swallow a ring without showing what that was for.
#[test]
fn a_ring_that_comes_as_a_wait_ends_is_seen_or_ends_the_next() {
    model(5, 3).reaches([1, 2], || {
        let (bell, news) = (share(Bell::for_this_thread()), share(AtomicUsize::new(0)));
        bell.wake_by_ref();
        race();
        spawn(&(bell.clone(), news.clone()), |(bell, news)| (news.store(1, Relaxed), bell.wake()));
        (1..).find(|_| (bell.wait(None, |_| ()), news.load(Relaxed)).1 == 1).unwrap()
    });
}

/// The outcome is what the onlooker sees, if it finds that the sleep is over.
#[test]
fn whoever_finds_a_sleep_over_sees_what_the_bell_was_rung_for() {
    model(4, 2).reaches([None, Some(1)], || {
        let (work, (tell, told)) = (Plain::new(), handoff::channel());
        spawn(&(), |()| {
            let bell = share(Bell::for_this_thread());
            bell.wait(None, |sleep| tell.send((bell.clone(), sleep)));
        });
        let ((bell, sleep), task) = (told.receive().unwrap(), work.task());
        rest();
        race();
        spawn(&bell, |bell| (task(), bell.wake()));
        (!bell.is_in(sleep)).then(|| work.get())
    });
}
