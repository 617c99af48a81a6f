//! Caps, keys and joins together: who may run, who lends a turn, and who is refused for a deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;
use crate::{Keyed, Lane};

/// Counts the tasks that are doing work, and remembers the most at once.
#[derive(Clone, Default)]
struct Crowd(Arc<[AtomicUsize; 2]>);

impl Crowd {
    fn work(&self, work: impl FnOnce()) {
        self.0[1].fetch_max(self.0[0].fetch_add(1, SeqCst) + 1, SeqCst);
        work();
        self.0[0].fetch_sub(1, SeqCst);
    }

    /// A task that is at work for long enough to meet any that runs beside it.
    fn task(&self) -> impl FnOnce() + Send + 'static + use<> {
        let crowd = self.clone();
        move || crowd.work(|| thread::sleep(A_MOMENT))
    }

    fn most(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

/// Each way to cap a lane at `cap`: as the only lane, beside another, and at the pool's own size.
fn capped(cap: usize, lane: Lane) -> [(ThreadPool, Executor); 3] {
    let lane = lane.max_running(cap);
    [(8, "default"), (8, "capped"), (cap, "capped")].map(|(threads, name)| {
        let pool = Builder::fixed(threads).lane(name, lane.clone()).build().unwrap();
        let executor = pool.lane(name).unwrap();
        (pool, executor)
    })
}

#[test]
fn tasks_that_feed_a_key_are_not_refused_while_threads_are_spare() {
    for (core, max, feeders) in [(8, 8, 4), (1, 4, 1)] {
        let pool = sized(core, max, 64).policy(Policy::Wait(FOR_EVER)).build().unwrap();
        let keys = Keyed::new(&pool);
        let feed = |_| {
            let keys = keys.clone();
            let refusals =
                move || (0..rounds(3000)).filter(|_| keys.task(1).execute(|| ()).is_err()).count();
            pool.submit(refusals).unwrap()
        };
        let feeders: Vec<_> = (0..feeders).map(feed).collect();
        assert!(feeders.into_iter().all(|feeder| feeder.join().unwrap() == 0));
    }
}

#[test]
fn every_holder_of_a_key_may_wait_for_a_child_of_that_key() {
    for join in [crate::JoinHandle::join, crate::JoinHandle::join_or_run] {
        let pool = Builder::fixed(8).build().unwrap();
        let (keys, both, crowd) =
            (Keyed::with_concurrency(&pool, 2), Gate::default(), Crowd::default());
        let parents = [(); 2].map(|()| {
            let (own, both, child) = (keys.clone(), both.clone(), crowd.task());
            let parent = move || {
                both.pass();
                join(own.task(1).submit(child).unwrap())
            };
            keys.task(1).submit(parent).unwrap()
        });
        both.await_arrivals(2);
        both.open();
        parents
            .into_iter()
            .for_each(|parent| assert_is!(parent.join_timeout(PATIENCE), Ok(Ok(Ok(())))));
        assert!(crowd.most() <= 2);
    }
}

#[test]
fn the_only_worker_runs_an_ordered_keys_tasks_up_to_the_one_that_it_joins() {
    let pool = Builder::single().build().unwrap();
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    let seen = order.clone();
    let parent = pool.submit(move || {
        (0..3).for_each(|n| keys.task(1).execute(seen.task(n)).unwrap());
        let joined = keys.task(1).submit(seen.task(3)).unwrap();
        keys.task(1).execute(seen.task(5)).unwrap();
        joined.join_or_run().unwrap();
        seen.note(4);
    });
    assert_is!(parent.unwrap().join_timeout(PATIENCE), Ok(Ok(())));
    drained(&pool);
    assert_eq!(order.take(), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn joining_a_later_task_of_ones_own_ordered_key_is_an_error_and_the_task_still_runs() {
    let pool = Builder::fixed(2).build().unwrap();
    let (keys, ran, own) = (Keyed::new(&pool), Counter::default(), pool.executor().clone());
    let (inner, count) = (keys.clone(), ran.clone());
    let parent = keys.task(1).submit(move || {
        let child = || inner.task(1).submit(count.task()).unwrap();
        assert_is!(child().join(), Err(JoinError::WouldDeadlock));
        assert_is!(child().join_or_run(), Err(JoinError::WouldDeadlock));
        assert_is!(child().cancel_on_drop().join(), Err(JoinError::WouldDeadlock));
        assert!(child().join_timeout(A_MOMENT).is_err());
        // The turn is this thread's within a task that it runs on the spot, too.
        let (later, _others) = (child(), Gate::occupying(&own, 1));
        assert_is!(
            own.submit(|| later.join()).unwrap().join_or_run(),
            Ok(Err(JoinError::WouldDeadlock))
        );
        _others.open();
        inner.task(2).submit(|| ()).unwrap().join().unwrap();
    });
    parent.unwrap().join().unwrap();
    assert_eq!((drained(&pool).cancelled, ran.get()), (1, 4));
}

#[test]
fn outside_threads_that_run_their_tasks_on_the_spot_keep_to_the_cap() {
    for (_pool, lane) in capped(2, Lane::new()) {
        let crowd = Crowd::default();
        together(6, |_| {
            (0..4).for_each(|_| lane.submit(crowd.task()).unwrap().join_or_run().unwrap())
        });
        assert!(crowd.most() <= 2, "{} ran at once", crowd.most());
    }
}

#[test]
fn a_task_that_runs_outside_the_pool_needs_a_turn() {
    for (pool, lane) in capped(1, Lane::new().queue_capacity(0).policy(Policy::CallerRuns)) {
        let crowd = Crowd::default();
        together(4, |_| (0..4).for_each(|_| lane.execute(crowd.task()).unwrap()));
        // Or the gate itself might find the lane full, and run here.
        drained(&pool);
        let gate = Gate::occupying(&lane, 1);
        let on_a_thread = lane.task().policy(Policy::NewThread { limit: 4 }).execute(|| ());
        gate.open();
        assert_eq!((crowd.most(), refusal(on_a_thread)), (1, Some(Reason::Full)));
    }
}

#[test]
fn a_cap_that_is_set_later_holds_for_the_tasks_that_were_queued() {
    let (pool, crowd, order) = (sized(4, 4, 8).build().unwrap(), Crowd::default(), Journal::new());
    let gate = Gate::occupying(&pool, 4);
    assert!(pool.submit(|| ()).unwrap().cancel());
    for n in 0..8 {
        let (work, note) = (crowd.task(), order.task(n));
        pool.execute(|| (work(), note()).1).unwrap();
    }
    let waiter = Polled::pending(pool.run(order.task(8)));
    pool.reconfigure().max_running(1).queue_capacity(64).apply().unwrap();
    gate.open();
    waiter.finish().unwrap();
    assert_eq!((crowd.most(), order.take()), (1, Vec::from_iter(0..9)));
}

#[test]
fn shutdown_now_returns_a_task_that_is_on_its_way_in_behind_those_of_its_key() {
    let (captures, stalled) = (Counter::default(), Gate::default());
    let (count, stall) = (captures.clone(), stalled.clone());
    let capture = move || _ = (count.bump() == 3).then(|| stall.pass());
    let (pool, gate) = blocked(sized(1, 1, 8).propagate(capture, |(), task| task()));
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    (1..=2).for_each(|n| keys.task(1).execute(order.task(n)).unwrap());
    thread::scope(|s| {
        s.spawn(|| keys.task(1).execute(order.task(3)).unwrap());
        stalled.await_arrivals(1);
        let unrun = pool.shutdown_now();
        gate.open();
        pool.await_termination(PATIENCE).unwrap();
        stalled.open();
        unrun.into_iter().for_each(crate::Task::run);
    });
    assert_eq!((order.take(), drained(&pool).returned), (vec![1, 2, 3], 3));
}

#[test]
fn a_lane_with_nothing_running_gets_a_new_thread() {
    let pool = sized(2, 8, 64).lane("batch", Lane::new().max_running(2)).build().unwrap();
    let (batch, gate) = (pool.lane("batch").unwrap(), Gate::default());
    (0..10).for_each(|_| batch.execute(gate.task()).unwrap());
    gate.await_arrivals(2);
    let request = pool.submit(|| 7).unwrap().join_timeout(PATIENCE);
    let threads = pool.stats().threads;
    gate.open();
    assert_is!((request, threads), (Ok(Ok(7)), 3));
}

#[test]
fn a_tenant_is_refused_only_once_the_pool_has_grown() {
    let pool = sized(2, 16, 32).build().unwrap();
    let (tenants, gate) = (Keyed::with_concurrency(&pool, 16), Gate::default());
    while tenants.task(1).try_execute(gate.task()).is_ok() {}
    gate.await_arrivals(16);
    gate.open();
    assert_eq!(drained(&pool).largest_threads, 16);
}

#[test]
fn cancelled_and_expired_tasks_cost_their_key_no_turn() {
    let (pool, gate) = blocked(sized(1, 1, 256));
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    let cancelled: Vec<_> = (0..15).map(|_| keys.task(1).submit(|| ()).unwrap()).collect();
    (0..15).for_each(|_| keys.task(1).start_by(Instant::now()).execute(|| ()).unwrap());
    keys.task(1).execute(order.task("live")).unwrap();
    (0..100).for_each(|_| pool.execute(order.task("plain")).unwrap());
    assert!(cancelled.iter().all(crate::JoinHandle::cancel));
    gate.open();
    assert_eq!((drained(&pool).expired, order.take()[0]), (15, "live"));
}

#[test]
fn stuck_keys_never_take_the_places_of_idle_threads() {
    let pool = Builder::fixed(32).build().unwrap();
    let (keys, gate) = (Keyed::new(&pool), Gate::default());
    for stuck in 0..31 {
        keys.task(stuck).execute(gate.task()).unwrap();
        gate.await_arrivals(stuck + 1);
        while keys.task(stuck).execute(|| ()).is_ok() {}
        assert_is!(keys.task(100).submit(|| 7).map(crate::JoinHandle::join), Ok(Ok(7)));
    }
    gate.open();
}

#[test]
fn a_task_that_could_start_at_once_is_never_key_full() {
    let pool = sized(8, 8, 0).prestart(true).build().unwrap();
    let keys = Keyed::with_concurrency(&pool, 8);
    for _ in 0..rounds(20) {
        let gate = Gate::default();
        let refusals = [(); 9].map(|()| refusal(keys.task(1).execute(gate.task())));
        gate.open();
        assert_eq!((refusals[..8].iter().flatten().count(), refusals[8]), (0, Some(Reason::Full)));
        drained(&pool);
    }
}

#[test]
fn a_worker_that_cancels_a_long_queue_moves_each_task_only_a_few_times() {
    const TASKS: usize = 4000;
    let pool = sized(1, 1, TASKS).build().unwrap();
    let own = pool.executor().clone();
    let cancels = pool.submit(move || {
        let mut set = own.task_set();
        (0..TASKS).for_each(|_| set.spawn(|| ()).unwrap());
        own.reconfigure().queue_capacity(16).apply().unwrap();
        steps_of(|| drop(set))
    });
    let steps = cancels.unwrap().join().unwrap();
    assert!(steps < 200 * TASKS, "{steps} steps");
}

#[test]
fn a_pool_is_bounded_and_in_order_as_it_goes_from_keyed_tasks_to_plain_ones_and_back() {
    let pool = sized(1, 1, 3).build().unwrap();
    let (keys, order) = (Keyed::new(&pool), Journal::new());
    for round in 0..4 {
        keys.task(1).submit(|| ()).unwrap().join().unwrap();
        let gate = Gate::occupying(&pool, 1);
        assert!(
            !pool.pool.admission.ctl().is_managed(),
            "the plain path is free of the lock again"
        );
        pool.execute(order.task(0)).unwrap();
        let keyed = keys.task(1).submit(|| ()).unwrap();
        pool.execute(order.task(1)).unwrap();
        assert!(round % 2 == 0 || (keyed.cancel() && pool.execute(|| ()).is_ok()));
        let waiter = Polled::pending(pool.run(order.task(2)));
        assert_eq!((pool.stats().queued, pool.stats().waiting), (3, 1));
        gate.open();
        waiter.finish().unwrap();
        assert_eq!(order.take(), [0, 1, 2]);
        drained(&pool);
    }
}

#[test]
fn a_task_that_feeds_its_own_key_is_refused_at_once_however_busy_the_rest_of_the_pool() {
    let pool = sized(2, 2, 4).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let (keys, other) = (Keyed::new(&pool), Gate::occupying(&pool, 1));
    let own = keys.clone();
    // The other task's place would be room for a third, and nothing but its own end for a fourth.
    let feeder = keys.task(1).submit(move || [(); 4].map(|()| refusal(own.task(1).execute(|| ()))));
    pool.await_waiters(1);
    other.open();
    assert_is!(
        feeder.unwrap().join_timeout(PATIENCE),
        Ok(Ok([None, None, None, Some(Reason::KeyFull)]))
    );
}

#[test]
fn a_holder_that_waits_for_a_timer_of_its_own_lane_lends_it_its_turn() {
    for (pool, lane) in capped(1, Lane::new()).into_iter().take(2) {
        let scheduler = crate::Scheduler::new(&lane).unwrap();
        let parent = lane.submit(move || scheduler.schedule(A_MOMENT, || 7).unwrap().join());
        assert_is!(parent.unwrap().join_timeout(PATIENCE), Ok(Ok(Ok(7))));
        drained(&pool);
    }
}

#[test]
fn after_shutdown_a_thread_starts_for_a_task_that_is_lent_a_turn() {
    for prestart in [false, true] {
        let capped = Builder::fixed(3).lane("default", Lane::new().max_running(1));
        let (pool, gate) = (capped.prestart(prestart).build().unwrap(), Gate::default());
        let (own, hold) = (pool.executor().clone(), gate.task());
        let parent = pool.submit(move || (own.submit(|| 7).unwrap(), hold()).0.join()).unwrap();
        gate.await_arrivals(1);
        pool.shutdown();
        settles_on("threads", 1, || pool.stats().threads);
        gate.open();
        assert_is!(parent.join_timeout(PATIENCE), Ok(Ok(Ok(7))));
    }
}

#[test]
fn after_shutdown_now_a_thread_starts_for_a_task_that_missed_the_list() {
    let (captures, stalled) = (Counter::default(), Gate::default());
    let stall = stalled.clone();
    let capture = move || _ = (captures.bump() == 1).then(|| stall.pass());
    let capped = Builder::fixed(3).lane("default", Lane::new().max_running(1));
    let pool = capped.propagate(capture, |(), task| task()).build().unwrap();
    let own = pool.executor().clone();
    let parent = pool.submit(move || own.submit(|| 7).unwrap().join()).unwrap();
    stalled.await_arrivals(1);
    assert!(pool.shutdown_now().is_empty());
    stalled.open();
    assert_is!(parent.join_timeout(PATIENCE), Ok(Ok(Ok(7))));
}

#[test]
fn a_holder_whose_joins_time_out_lends_its_turn_only_once() {
    for (pool, lane) in capped(1, Lane::new()).into_iter().take(2) {
        let (own, gate, crowd) = (lane.clone(), Gate::default(), Crowd::default());
        let child = |_| {
            let (crowd, hold) = (crowd.clone(), gate.task());
            move || crowd.work(hold)
        };
        let children: Vec<_> = (0..5).map(child).collect();
        let parent = lane.submit(move || {
            let handles: Vec<_> = children.into_iter().map(|it| own.submit(it).unwrap()).collect();
            assert!(handles.into_iter().all(|it| it.join_timeout(5 * A_MOMENT).is_err()));
        });
        parent.unwrap().join().unwrap();
        gate.open();
        drained(&pool);
        assert_eq!(crowd.most(), 1);
    }
}

#[test]
fn a_thread_that_is_started_for_a_lane_with_none_serves_that_lane() {
    let pool = sized(2, 8, 64).lane("batch", Lane::new().weight(10)).build().unwrap();
    let (batch, gate) = (pool.lane("batch").unwrap(), Gate::default());
    (0..20).for_each(|_| batch.execute(gate.task()).unwrap());
    gate.await_arrivals(2);
    for started in 3..8 {
        assert_is!(pool.submit(|| 7).unwrap().join_timeout(PATIENCE), Ok(Ok(7)));
        // The batch then takes that thread, so the next request needs another.
        gate.await_arrivals(started);
    }
    gate.open();
}

#[test]
fn a_stuck_keys_backlog_keeps_nobody_from_an_idle_thread_once_the_capacity_is_lowered() {
    let pool = sized(4, 4, 100).build().unwrap();
    let (keys, gate) = (Keyed::new(&pool), Gate::default());
    (0..40).for_each(|_| keys.task(1).execute(gate.task()).unwrap());
    gate.await_arrivals(1);
    pool.reconfigure().queue_capacity(10).apply().unwrap();
    assert_is!(keys.task(2).submit(|| 7).unwrap().join_timeout(PATIENCE), Ok(Ok(7)));
    assert_eq!(refusal(keys.task(1).execute(|| ())), Some(Reason::KeyFull));
    gate.open();
}

#[test]
fn an_outside_thread_never_runs_the_earlier_tasks_of_a_key() {
    let pool = Builder::single().build().unwrap();
    let (keys, gate) = (Keyed::new(&pool), Gate::occupying(&pool, 1));
    let [first, second] = [(); 2].map(|()| keys.task(1).submit(|| thread::current().id()).unwrap());
    let joiner = thread::spawn(move || second.join_or_run().unwrap());
    let outsider = joiner.thread().id();
    thread::sleep(10 * A_MOMENT);
    gate.open();
    joiner.join().unwrap();
    assert_ne!(first.join().unwrap(), outsider);
}

#[test]
fn a_cap_that_finds_only_cancelled_tasks_in_the_ring_clears_them() {
    for _ in 0..rounds(50) {
        let pool = Builder::single().prestart(true).build().unwrap();
        thread::sleep(A_MOMENT);
        // Most times, all of this is done before the parked worker wakes.
        pool.submit(|| ()).unwrap().cancel();
        pool.reconfigure().max_running(1).apply().unwrap();
        settles_on("the ring is empty", true, || pool.pool.queue.is_empty());
    }
}

#[test]
fn a_holder_is_not_refused_room_that_a_later_loan_will_make() {
    let lane = Lane::new().max_running(2).queue_capacity(4).policy(Policy::Wait(FOR_EVER));
    let pool = Builder::fixed(8).lane("default", lane).build().unwrap();
    let keys = Keyed::with_concurrency(&pool, 2);
    let (borrowers, holders, started) = (Gate::default(), Gate::default(), Counter::default());
    let both_run = Arc::new(std::sync::Barrier::new(2));
    let holder = |then: Box<dyn FnOnce() + Send>| {
        let (own, slow, hold) = (pool.executor().clone(), borrowers.task(), holders.task());
        let (started, seen, both_run) = (started.clone(), started.clone(), Arc::clone(&both_run));
        let holder = keys.task(1).submit(move || {
            both_run.wait();
            let mut child = own.submit(move || (started.bump(), slow())).unwrap();
            while seen.get() < 2 {
                child = child.join_timeout(A_MOMENT).unwrap_err();
            }
            hold();
            then();
        });
        holder.unwrap()
    };
    let ((send, receive), own) =
        (std::sync::mpsc::channel::<crate::JoinHandle<()>>(), keys.clone());
    let joiner = holder(Box::new(move || receive.recv().unwrap().join().unwrap()));
    let feeder = holder(Box::new(move || own.task(1).execute(|| ()).unwrap()));
    holders.await_arrivals(2);
    send.send(keys.task(1).submit(|| ()).unwrap()).unwrap();
    holders.open();
    settles_on("blocked holders", 2, || pool.blocked());
    borrowers.open();
    assert!(joiner.join().is_ok() && feeder.join().is_ok());
}

#[test]
fn no_tiny_keyed_task_waits_behind_a_long_one_while_a_worker_is_idle() {
    let pool = sized(2, 2, 4096).prestart(true).build().unwrap();
    let (keys, gate, ran) = (Keyed::new(&pool), Gate::default(), Counter::default());
    for n in 0..2001 {
        let ran = ran.clone();
        match n {
            1000 => keys.task(7).execute(gate.task()).unwrap(),
            _ => keys.task(n % 7).execute(move || _ = ran.bump()).unwrap(),
        }
    }
    settles_on("tiny tasks", 2000, || ran.get());
    gate.open();
}

#[test]
fn a_lone_worker_that_was_blocked_before_its_cap_lends_its_turn() {
    let pool = Builder::fixed(1).build().unwrap();
    let own = pool.executor().clone();
    let parent = pool.submit(move || own.submit(|| 7).unwrap().join()).unwrap();
    settles_on("blocked workers", 1, || pool.blocked());
    pool.reconfigure().threads(4).max_running(1).apply().unwrap();
    assert_is!(parent.join_timeout(PATIENCE), Ok(Ok(Ok(7))));
}

#[test]
fn an_outside_joiner_that_finds_no_turn_for_a_task_in_the_ring_hears_of_its_expiry() {
    let pool = Builder::fixed(1).build().unwrap();
    let gate = Gate::occupying(&pool, 1);
    let task = pool.task().start_by(std::time::Instant::now() + 100 * A_MOMENT).submit(|| ());
    pool.reconfigure().max_running(1).apply().unwrap();
    assert_is!(task.unwrap().join_or_run(), Err(JoinError::Expired));
    gate.open();
}

#[test]
fn the_places_of_dead_tasks_reach_a_waiter_when_a_cap_has_the_ring_adopted() {
    let pool = sized(1, 1, 2).build().unwrap();
    let gate = Gate::occupying(&pool, 1);
    (0..4).for_each(|_| assert!(pool.submit(|| ()).unwrap().cancel()));
    pool.reconfigure().queue_capacity(0).max_running(1).apply().unwrap();
    let waiter = Polled::pending(pool.run(|| 7));
    gate.open();
    assert_is!(waiter.finish(), Ok(7));
}

#[test]
fn a_task_that_evicts_one_from_the_ring_goes_behind_those_that_the_dispatcher_holds() {
    let (pool, order) = (sized(1, 1, 3).build().unwrap(), Journal::new());
    let (keys, gate) = (Keyed::new(&pool), Gate::occupying(&pool, 1));
    pool.execute(order.task(0)).unwrap();
    keys.task(1).execute(|| ()).unwrap();
    pool.execute(order.task(1)).unwrap();
    pool.task().policy(Policy::DiscardOldest).execute(order.task(2)).unwrap();
    gate.open();
    drained(&pool);
    assert_eq!(order.take(), [1, 2]);
}

#[test]
fn an_outside_joiner_of_a_task_that_is_still_in_the_ring_has_it_lent_a_turn() {
    let pool = sized(1, 2, 1).policy(Policy::Wait(FOR_EVER)).build().unwrap();
    let (own, gate) = (pool.executor().clone(), Gate::default());
    let hold = gate.task();
    let holder = pool.submit(move || (hold(), refusal(own.execute(|| ()))).1).unwrap();
    gate.await_arrivals(1);
    let queued = pool.submit(|| 7).unwrap();
    pool.reconfigure().max_running(1).apply().unwrap();
    let joiner = thread::spawn(move || queued.join().unwrap());
    settles_on("blocked threads", 1, || pool.blocked());
    gate.open();
    assert_eq!((joiner.join().unwrap(), holder.join().unwrap()), (7, None));
}
