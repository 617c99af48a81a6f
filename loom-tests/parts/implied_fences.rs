//! `SeqCst` writes and loads that spare a fast path its fence. Of two threads that each write and then
//! look at what the other wrote, at least one must see it.

use crate::lockfree::idle::Woken;
use crate::lockfree::queue::Queue;
use crate::lockfree::stack::Stack;
use crate::loom_tests::harness::{Plain, model, race, share, spawn};
use crate::state::admission::Admission;
use crate::state::monitor::Monitor;
use crate::state::workers::Workers;
use crate::stats::RunState;
use crate::sync::{AtomicUsize, Relaxed, SeqCst, fence};

/// One side's write and look. It is given a flag, to stand for whatever its user pairs it with.
type Side<T> = fn(&T, &AtomicUsize) -> bool;

fn never_miss_each_other<T: Send + Sync + 'static>(make: fn() -> T, fast: Side<T>, slow: Side<T>) {
    let outcomes = [(true, true), (true, false), (false, true)];
    model(4, 3).with_racing_fences().reaches(outcomes, move || {
        let shared = share((make(), AtomicUsize::new(0)));
        race();
        let other = spawn(&shared, move |shared| fast(&shared.0, &shared.1));
        let is_seen = slow(&shared.0, &shared.1);
        (other.join(), is_seen)
    });
}

fn raise_and_fence(flag: &AtomicUsize) {
    flag.store(1, Relaxed);
    fence(SeqCst);
}

fn fence_and_look(flag: &AtomicUsize) -> bool {
    fence(SeqCst);
    flag.load(Relaxed) == 1
}

#[test]
fn a_push_to_a_stack_and_a_reader_that_is_going_to_sleep() {
    never_miss_each_other(
        Stack::default,
        |stack, asleep| (stack.push(()), asleep.load(SeqCst) == 1).1,
        |stack, asleep| (raise_and_fence(asleep), !stack.is_empty()).1,
    );
}

#[test]
fn a_permit_that_is_taken_and_a_change_of_settings() {
    never_miss_each_other(
        || Admission::new(false),
        |admission, changed| admission.claim(1) && changed.load(SeqCst) == 1,
        |admission, changed| (raise_and_fence(changed), admission.admitted() == 1).1,
    );
}

#[test]
fn a_permit_that_comes_back_and_a_shutdown() {
    never_miss_each_other(
        || Admission::new(false),
        |admission, back| (back.fetch_add(1, SeqCst), !admission.ctl().is_running()).1,
        |admission, back| (admission.advance(RunState::Shutdown), fence_and_look(back)).1,
    );
}

#[test]
fn two_pushes_that_each_start_a_chain() {
    let full = || [(); 2].map(|()| Queue::new(1)).map(|queue| (queue.push((), || 0), queue).1);
    never_miss_each_other(
        full,
        |[own, other], _| (own.push((), || 0), other.len() == 2).1,
        |[other, own], _| (own.push((), || 0), other.len() == 2).1,
    );
}

#[test]
fn a_termination_and_a_monitor_that_is_starting() {
    never_miss_each_other(
        Monitor::default,
        |monitor, over| (over.fetch_add(1, SeqCst), monitor.is_running()).1,
        |monitor, over| {
            assert!(monitor.wake().is_some());
            monitor.begin_round(false);
            over.load(Relaxed) == 1
        },
    );
}

/// The outcome is whether the monitor saw the news, and whether it was woken for another round.
#[test]
fn news_and_a_monitor_that_stops_ticking() {
    model(4, 3).with_racing_fences().reaches([(true, true), (true, false), (false, true)], || {
        let shared = share((Monitor::default(), AtomicUsize::new(0)));
        let (monitor, news) = &*shared;
        monitor.begin_round(true);
        race();
        let submitter = spawn(&shared, |shared| {
            shared.1.fetch_add(1, SeqCst);
            assert!(shared.0.wake_soon().is_none());
        });
        monitor.begin_round(false);
        let sees_news = news.load(Relaxed) == 1;
        submitter.join();
        (sees_news, monitor.begin_round(false).1)
    });
}

#[test]
fn a_monitor_that_is_woken_sees_what_it_was_woken_for() {
    model(4, 3).reaches([None, Some(1)], || {
        let (monitor, work) = (share(Monitor::default()), Plain::new());
        let task = work.task();
        monitor.begin_round(false);
        race();
        spawn(&monitor, |monitor| {
            task();
            assert!(monitor.wake().is_none());
        });
        monitor.begin_round(false).1.then(|| work.get())
    });
}

#[test]
fn news_for_one_worker_and_a_worker_that_is_going_to_sleep() {
    model(5, 4).with_racing_fences().reaches([Woken::ForWork], || {
        let workers = share(Workers::new());
        let (seat, seen) = (workers.idle_handle(0), workers.version());
        race();
        spawn(&workers, |workers| workers.notify_one());
        seat.sleep(None, || workers.version() != seen)
    });
}

/// The outcome is whether the first round saw the second wake-up.
#[test]
fn whoever_finds_the_monitor_asleep_finds_its_thread() {
    model(4, 3).reaches([true, false], || {
        let monitor = share(Monitor::default());
        assert!(monitor.wake().is_some());
        race();
        let thread = spawn(&monitor, |monitor| drop(monitor.begin_round(false)));
        assert!(monitor.wake().is_none());
        thread.join();
        !monitor.begin_round(false).1
    });
}

#[test]
fn a_worker_that_sees_a_new_version_sees_the_settings_behind_it() {
    model(4, 3).reaches([None, Some(1)], || {
        let (workers, settings) = (share(Workers::new()), Plain::new());
        let (before, change) = (workers.version(), settings.task());
        race();
        let changer = spawn(&workers, |workers| (change(), workers.notify_all()).1);
        let seen = (workers.version() != before).then(|| settings.get());
        changer.join();
        seen
    });
}
