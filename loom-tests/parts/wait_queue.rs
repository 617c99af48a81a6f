//! The line of waiters, served as its module demands, with a relaxed count of vacancies.

use crate::lockfree::signal::{Signal, Waiter};
use crate::lockfree::wait_queue::WaitQueue;
use crate::loom_tests::harness::{model, race, rest, share, spawn};
use crate::sync::{Arc, AtomicUsize, Relaxed, SeqCst, fence};

struct Counter {
    line: WaitQueue,
    vacancies: AtomicUsize,
}

impl Counter {
    fn new() -> Self {
        Self { line: WaitQueue::new(), vacancies: AtomicUsize::new(0) }
    }

    fn serve(&self) {
        fence(SeqCst);
        self.line.serve(|| self.vacancies.load(Relaxed), Waiter::wake);
    }

    fn make_vacancy(&self) {
        self.vacancies.fetch_add(1, Relaxed);
        self.serve();
    }

    fn join(&self) -> Arc<Signal> {
        let signal = self.line.join(false);
        self.serve();
        signal
    }

    fn leave(&self, signal: &Signal) {
        self.line.leave(signal);
        self.serve();
    }
}

#[test]
fn a_newcomer_is_called_for_a_vacancy_that_races_it() {
    model(3, 2).reaches([false, true], || {
        let counter = share(Counter::new());
        race();
        spawn(&counter, |counter| counter.make_vacancy());
        let signal = counter.join();
        let at_once = signal.is_fired();
        assert!(signal.wait(None));
        at_once
    });
}

#[test]
fn racing_servers_call_one_waiter_for_each_vacancy_in_order() {
    model(3, 2).reaches([[true, true, false]], || {
        let counter = share(Counter::new());
        let signals = [(); 3].map(|()| counter.join());
        race();
        spawn(&counter, |counter| counter.make_vacancy());
        counter.make_vacancy();
        rest();
        signals.map(|signal| signal.is_fired())
    });
}

#[test]
fn a_waiter_that_leaves_passes_its_call_on() {
    model(3, 2).reaches([false, true], || {
        let counter = share(Counter::new());
        let [first, second] = [(); 2].map(|()| counter.join());
        race();
        spawn(&counter, |counter| counter.make_vacancy());
        let was_called = first.is_fired();
        counter.leave(&first);
        assert!(second.wait(None));
        was_called
    });
}

/// The server books a call for a waiter that then leaves, and a newcomer takes that call for real.
#[test]
fn a_call_that_finds_nobody_is_not_lost_to_a_newcomer() {
    model(3, 2).reaches([false, true], || {
        let counter = share(Counter::new());
        let first = counter.join();
        race();
        spawn(&counter, |counter| counter.make_vacancy());
        counter.leave(&first);
        let second = counter.join();
        let at_once = second.is_fired();
        assert!(second.wait(None));
        at_once
    });
}

#[test]
fn a_sweep_loses_no_waiter() {
    model(1, 1).reaches([false, true], || {
        let counter = share(Counter::new());
        let stayer = counter.join();
        // As many as may leave before the next to do so sweeps.
        (0..19).for_each(|_| counter.leave(&counter.join()));
        let leaver = counter.join();
        race();
        let server = spawn(&(counter.clone(), stayer.clone()), |(counter, stayer)| {
            counter.make_vacancy();
            stayer.is_fired()
        });
        counter.leave(&leaver);
        assert!(stayer.wait(None));
        // False only if the server came while the sweep held the stayer's signal.
        server.join()
    });
}

#[test]
fn calling_everyone_keeps_the_count_of_calls_right() {
    model(3, 1).reaches([false, true], || {
        let counter = share(Counter::new());
        let [leaver, stayer] = [(); 2].map(|()| counter.join());
        race();
        spawn(&counter, |counter| {
            counter.line.call_everyone(Waiter::wake);
            counter.serve();
        });
        counter.leave(&leaver);
        let at_once = stayer.is_fired();
        assert!(stayer.wait(None));
        counter.leave(&stayer);
        rest();
        let next = counter.join();
        assert!(!next.is_fired());
        counter.make_vacancy();
        assert!(next.is_fired());
        at_once
    });
}
