//! The `Scheduler`.

use std::sync::{Arc, Mutex, mpsc};

use super::*;
use crate::{JoinHandle, MissedTicks, Scheduler};

const NOW: Duration = Duration::ZERO;
const SOON: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

fn start(builder: Builder) -> (ThreadPool, Scheduler) {
    let pool = builder.build().unwrap();
    let scheduler = Scheduler::new(&pool).unwrap();
    (pool, scheduler)
}

/// Starts a pool whose `on_panic` sends each message.
fn start_reporting() -> (ThreadPool, Scheduler, mpsc::Receiver<String>) {
    let (report, reports) = mpsc::channel();
    let builder = Builder::single().on_panic(move |panic| report.send(panic.to_string()).unwrap());
    let (pool, scheduler) = start(builder);
    (pool, scheduler, reports)
}

#[track_caller]
fn result<T>(handle: JoinHandle<T>) -> Result<T, JoinError> {
    handle.join_timeout(PATIENCE).expect("the handle did not resolve")
}

#[track_caller]
fn assert_cancelled<T>(handle: JoinHandle<T>) {
    assert!(handle.is_finished());
    assert!(matches!(handle.join(), Err(JoinError::Cancelled)));
}

#[test]
fn a_task_runs_on_the_pool_and_never_early() {
    for idle in [Idle::Adaptive, Idle::Park] {
        let (_pool, scheduler) = start(Builder::single().name("api").idle(idle));
        for delay in [0, 20, 90, 300, 2000].map(Duration::from_micros) {
            let before = Instant::now();
            let look = move || (before.elapsed(), thread::current().name().map(String::from));
            let (waited, name) = block_on(scheduler.schedule(delay, look).unwrap()).unwrap();
            assert!(waited >= delay, "{waited:?} of {delay:?}");
            assert_eq!(name.as_deref(), Some("api-1"));
        }
    }
}

#[test]
fn join_or_run_does_not_run_a_timer_early() {
    let (_pool, scheduler) = start(Builder::single());
    let before = Instant::now();
    let handle = scheduler.schedule(20 * SOON, move || before.elapsed()).unwrap();
    assert!(handle.join_or_run().unwrap() >= 20 * SOON);
}

#[test]
fn an_earlier_timer_wakes_the_timer_thread() {
    let (_pool, scheduler) = start(Builder::single());
    let later = [HOUR, Duration::MAX].map(|delay| scheduler.schedule(delay, || ()).unwrap());
    for _ in 0..20 {
        result(scheduler.schedule(SOON / 4, || ()).unwrap()).unwrap();
    }
    assert!(!later.iter().any(JoinHandle::is_finished));
    assert_eq!(scheduler.pending(), 2);
}

#[test]
fn due_tasks_wait_for_room_in_order_whatever_the_policy() {
    for policy in [Policy::Abort, Policy::CallerRuns, Policy::Discard, Policy::DiscardOldest] {
        let (pool, scheduler) =
            start(sized(1, 1, 1).policy(policy).max_queue_wait(Duration::from_nanos(1)));
        let (gate, order) = (Gate::occupying(&pool, 1), Counter::default());
        let handles = [(); 5].map(|()| {
            let order = order.clone();
            scheduler.schedule(NOW, move || order.bump()).unwrap()
        });
        eventually("one is queued", || pool.stats().queued == 1);
        pool.task().policy(Policy::DiscardOldest).execute(|| ()).unwrap();
        assert_eq!((scheduler.pending(), order.get()), (4, 0));

        gate.open();
        assert_eq!(handles.map(|handle| result(handle).unwrap()), [0, 1, 2, 3, 4]);
        assert_eq!((pool.stats().completed, pool.stats().rejected), (6, 0));
    }
}

#[test]
#[cfg(all(target_os = "linux", not(miri)))]
fn the_timer_thread_does_not_run_while_no_timer_can() {
    use std::fs;

    let (pool, scheduler) = start(sized(1, 1, 0).name("dozing"));
    result(scheduler.schedule(NOW, || ()).unwrap()).unwrap();
    let mut threads = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
    let timer_thread = threads
        .find(|own| fs::read_to_string(own.join("comm")).is_ok_and(|name| name == "dozing-timer\n"))
        .unwrap();
    let usage = || fs::read_to_string(timer_thread.join("schedstat")).unwrap();
    let stays_asleep = || {
        let before = usage();
        thread::sleep(150 * SOON);
        usage() == before
    };

    eventually("it sleeps with no timer", stays_asleep);
    scheduler.schedule(HOUR, || ()).unwrap();
    eventually("it sleeps with a distant timer", stays_asleep);
    let gate = Gate::occupying(&pool, 1);
    scheduler.schedule(NOW, || ()).unwrap();
    eventually("it sleeps while the pool is full", stays_asleep);
    gate.open();
}

#[test]
fn a_cancel_frees_the_closure_and_the_bound_at_once() {
    let (pool, scheduler) = start(Builder::single().name("api"));
    let (scheduler, drops) = (scheduler.max_pending(1), Counter::default());
    let token = drops.token();
    let handle = scheduler.schedule(HOUR, move || drop(token)).unwrap();

    let refused = scheduler.schedule(HOUR, || 7).unwrap_err();
    assert_eq!(refused.reason(), Reason::Full);
    assert_eq!(refused.to_string(), r#"pool "api" is full (at its limit of 1 pending timers)"#);
    assert_eq!(scheduler.at_fixed_rate(HOUR, HOUR, || ()).unwrap_err().reason(), Reason::Full);

    assert!(handle.cancel());
    assert!(!handle.cancel());
    assert_eq!((drops.get(), scheduler.pending(), pool.stats().accepted), (1, 0, 0));
    assert_cancelled(handle);
    assert_eq!(result(scheduler.schedule(NOW, refused.into_inner()).unwrap()).unwrap(), 7);
}

#[test]
fn a_timer_behind_many_cancelled_ones_runs() {
    let (pool, scheduler) = start(sized(1, 1, 0));
    let gate = Gate::occupying(&pool, 1);
    let handles = [(); 200].map(|()| scheduler.schedule(NOW, || ()).unwrap());
    assert!(handles[..100].iter().rev().all(JoinHandle::cancel));
    gate.open();
    let ran = handles.map(|handle| result(handle).is_ok());
    assert_eq!(ran, std::array::from_fn(|number| number >= 100));
    assert_eq!((pool.stats().completed, pool.stats().cancelled), (101, 0));
}

#[test]
fn a_timer_can_be_cancelled_in_the_queue_and_while_it_waits_for_room() {
    let (pool, scheduler) = start(sized(1, 1, 1));
    let gate = Gate::occupying(&pool, 1);
    let [queued, waiting] = [(); 2].map(|()| scheduler.schedule(NOW, || ()).unwrap());
    eventually("one is queued", || pool.stats().queued == 1);
    pool.await_waiters(1);
    assert!(waiting.cancel());
    // Until the timer thread has seen that, it would take a free place and count it as cancelled.
    pool.await_waiters(0);
    assert!(queued.cancel());
    gate.open();
    result(scheduler.schedule(NOW, || ()).unwrap()).unwrap();
    pool.wait_idle(PATIENCE).unwrap();
    assert_eq!((pool.stats().completed, pool.stats().cancelled), (2, 1));
}

#[test]
fn a_place_found_for_a_cancelled_timer_is_freed_and_counts_nowhere() {
    let gate = Gate::default();
    let (pool, scheduler) = start(sized(1, 1, 0).on_thread_start(gate.start_hook()));
    let handle = scheduler.schedule(NOW, || ()).unwrap();
    gate.await_arrivals(1);
    assert!(handle.cancel());
    gate.open();
    pool.wait_idle(PATIENCE).unwrap();
    result(pool.submit(|| ()).unwrap()).unwrap();
    assert_eq!((pool.stats().accepted, pool.stats().cancelled), (1, 0));
}

#[test]
fn a_due_task_outlasts_failed_thread_starts_without_spinning() {
    let (pool, scheduler) = start(failing_starts(Builder::single(), |start| start < 5));
    let before = Instant::now();
    result(scheduler.schedule(NOW, || ()).unwrap()).unwrap();
    assert!(before.elapsed() >= (1 + 2 + 4 + 8 + 16) * SOON);
    assert_eq!((pool.stats().spawn_failed, pool.stats().rejected), (5, 0));
}

#[test]
fn a_shutdown_or_a_drop_cancels_what_is_pending_before_it_returns() {
    let endings: [fn(&ThreadPool, &mut Option<Scheduler>); 3] = [
        |pool, _| pool.shutdown(),
        |pool, _| drop(pool.shutdown_now()),
        |_, scheduler| *scheduler = None,
    ];
    for end in endings {
        let (pool, scheduler) = start(sized(1, 1, 0));
        let gate = Gate::occupying(&pool, 1);
        let handles = [NOW, HOUR, Duration::MAX].map(|delay| scheduler.schedule(delay, || ()));
        await_line(handles[0].as_ref().unwrap());
        let series = scheduler.at_fixed_rate(HOUR, HOUR, || ()).unwrap();
        let queue = Arc::downgrade(&scheduler.queue);

        let mut scheduler = Some(scheduler);
        end(&pool, &mut scheduler);
        handles.into_iter().map(Result::unwrap).for_each(assert_cancelled);
        assert!(series.is_finished() && !series.cancel());
        series.join().unwrap();
        let holders = usize::from(scheduler.is_some());
        eventually("the timer thread ends", || queue.strong_count() == holders);
        gate.open();
    }
}

#[test]
fn a_pool_that_is_shut_down_hands_the_closure_back() {
    let (pool, before) = start(Builder::single());
    pool.shutdown();
    for scheduler in [before, Scheduler::new(&pool).unwrap()] {
        let refused = scheduler.schedule(NOW, || 7).unwrap_err();
        assert_eq!((refused.reason(), refused.into_inner()()), (Reason::ShutDown, 7));
        let refused = scheduler.with_fixed_delay(NOW, SOON, || ()).unwrap_err();
        assert_eq!(refused.reason(), Reason::ShutDown);
    }
}

#[test]
fn a_task_or_a_destructor_may_use_and_drop_its_scheduler() {
    let (pool, scheduler) = start(Builder::single());
    let (scheduler, later) = (Arc::new(scheduler), Counter::default());
    let (last, task) = (Arc::clone(&scheduler), later.clone());
    let guard = OnDrop(move || _ = last.schedule(HOUR, task.task()).unwrap());
    let [kept, holder] =
        [None, Some(guard)].map(|guard| scheduler.schedule(HOUR, || drop(guard)).unwrap());
    drop(scheduler);
    assert!(holder.cancel());
    assert_cancelled(kept);

    let scheduler = Scheduler::new(&pool).unwrap();
    let (send, receive) = mpsc::channel::<Scheduler>();
    let handle = scheduler.schedule(NOW, move || drop(receive.recv())).unwrap();
    send.send(scheduler).unwrap();
    result(handle).unwrap();
    assert_eq!(later.get(), 0);
}

#[test]
fn a_panicking_destructor_is_reported_and_spares_the_other_timers() {
    let (_pool, scheduler, reports) = start_reporting();
    let handles = [(); 2].map(|()| {
        let bomb = OnDrop(|| panic!("bang"));
        scheduler.schedule(HOUR, || drop(bomb)).unwrap()
    });
    drop(scheduler);
    handles.into_iter().for_each(assert_cancelled);
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), ["bang", "bang"]);
}

#[test]
fn a_timer_and_each_run_of_a_series_start_from_the_context_of_their_call() {
    let (_pool, scheduler) = start(carrying_request(Builder::single()));
    let report = |send: mpsc::Sender<u32>| move || _ = send.send(REQUEST.replace(9));
    let [(at_a_rate, rate), (after_a_delay, delay)] = [mpsc::channel(), mpsc::channel()];
    REQUEST.set(7);
    let once = scheduler.schedule(SOON, || REQUEST.get()).unwrap();
    scheduler.at_fixed_rate(NOW, SOON, report(at_a_rate)).unwrap();
    scheduler.with_fixed_delay(NOW, SOON, report(after_a_delay)).unwrap();
    REQUEST.set(8);
    assert_eq!(result(once).unwrap(), 7);
    for seen in [rate, delay] {
        assert_eq!([(); 3].map(|()| seen.recv_timeout(PATIENCE).unwrap()), [7; 3]);
    }
}

#[test]
fn a_zero_period_is_refused_and_the_longest_is_not() {
    let (_pool, scheduler) = start(Builder::single().name("api"));
    let refused = scheduler.at_fixed_rate(SOON, Duration::ZERO, || ()).unwrap_err();
    assert_eq!(refused.to_string(), r#"pool "api" cannot repeat a task with a period of zero"#);
    let refused = scheduler.with_fixed_delay(SOON, Duration::ZERO, || ()).unwrap_err();
    assert_eq!(refused.reason(), Reason::ZeroPeriod);

    let runs = Counter::default();
    let [rate, delay] = [runs.clone(), runs.clone()].map(|runs| move || _ = runs.bump());
    scheduler.at_fixed_rate(NOW, Duration::MAX, rate).unwrap();
    scheduler.with_fixed_delay(NOW, Duration::MAX, delay).unwrap();
    eventually("both wait for ever", || runs.get() == 2 && scheduler.pending() == 2);
}

/// When the first `N` runs of a series start. The first run lasts `stall`.
fn starts<const N: usize>(
    stall: Duration,
    begin: impl FnOnce(Box<dyn FnMut() + Send>),
) -> [Duration; N] {
    let (before, (send, starts)) = (Instant::now(), mpsc::channel());
    let mut stall = Some(stall);
    begin(Box::new(move || {
        _ = send.send(before.elapsed());
        thread::sleep(stall.take().unwrap_or_default());
    }));
    [(); N].map(|()| starts.recv_timeout(PATIENCE).unwrap())
}

#[test]
fn runs_keep_their_distance_after_a_stall() {
    let (_pool, scheduler) = start(Builder::fixed(2));
    let rate = starts::<4>(5 * SOON, |task| _ = scheduler.at_fixed_rate(SOON, SOON, task));
    assert!(rate[0] >= SOON && rate[1] >= 6 * SOON && rate[3] >= 8 * SOON, "{rate:?}");
    let delay = starts::<3>(5 * SOON, |task| _ = scheduler.with_fixed_delay(NOW, SOON, task));
    assert!(delay[1] - delay[0] >= 6 * SOON && delay[2] - delay[1] >= SOON, "{delay:?}");
}

#[test]
fn a_series_that_catches_up_does_not_pass_a_timer_that_already_waits() {
    let (pool, scheduler) = start(sized(1, 1, 0));
    let scheduler = Arc::new(scheduler.missed_ticks(MissedTicks::CatchUp));
    let (runs, gate) = (Counter::default(), Gate::occupying(&pool, 1));
    let (counted, seen) = (runs.clone(), runs.clone());
    let series = scheduler.at_fixed_rate(NOW, SOON, move || _ = counted.bump()).unwrap();
    let later = scheduler.schedule(10 * SOON, move || seen.get()).unwrap();
    // A spot in line is counted before it has its timer.
    settles_on("the timer", Some(crate::task::Standing::Waiting), || later.header().standing());
    gate.open();
    assert_eq!(result(later).unwrap(), 1);
    assert!(series.cancel());
}

#[test]
fn the_only_worker_runs_a_timer_that_it_joins_once_that_is_due() {
    for (capacity, delay) in [(0, NOW), (0, 5 * SOON), (40, NOW), (40, 5 * SOON)] {
        for builder in plain_and_with_lanes(|| sized(1, 1, capacity)) {
            let ((pool, scheduler), gate) = (start(builder), Gate::default());
            let (wait, own) = (gate.task(), pool.executor().clone());
            let joiner = pool.submit(move || {
                (0..capacity).for_each(|_| own.execute(|| ()).unwrap());
                let due = Instant::now() + delay;
                let timer = scheduler.schedule(delay, Instant::now).unwrap();
                wait();
                timer.join_or_run().unwrap() >= due
            });
            if delay == NOW {
                pool.await_waiters(1);
            }
            gate.open();
            assert!(result(joiner.unwrap()).unwrap());
            assert_eq!(drained(&pool).ran_outside, 1);
        }
    }
}

#[test]
fn a_timer_that_was_run_on_the_spot_is_no_longer_pending() {
    let (pool, scheduler) = start(sized(1, 1, 4));
    let scheduler = scheduler.max_pending(1);
    let joiner = pool.submit(move || {
        (0..rounds(200)).all(|_| scheduler.schedule(NOW, || ()).unwrap().join_or_run().is_ok())
    });
    assert!(result(joiner.unwrap()).unwrap());
}

#[test]
fn a_timer_that_runs_ahead_of_one_that_waits_is_not_pending_meanwhile() {
    let (pool, scheduler) = start(sized(1, 1, 0));
    let scheduler = Arc::new(scheduler);
    let joiner = pool.submit(move || {
        let (_waits, own) = (scheduler.schedule(NOW, || ()), Arc::clone(&scheduler));
        scheduler.schedule(NOW, move || own.pending()).unwrap().join_or_run()
    });
    assert_is!(result(joiner.unwrap()), Ok(Ok(1)));
}

#[test]
fn a_task_that_joins_a_timer_is_no_reason_to_refuse_a_wait_for_room() {
    let (pool, scheduler) = start(sized(2, 2, 0).policy(Policy::Wait(FOR_EVER)));
    let (timer, own) = (scheduler.schedule(HOUR, || ()).unwrap(), pool.executor().clone());
    let (cancel, _joiner) = (timer.cancel_handle(), pool.submit(|| timer.join_or_run()).unwrap());
    settles_on("blocked", 1, || pool.blocked());
    let waiter = pool.submit(move || own.execute(|| ()).is_ok()).unwrap();
    pool.await_waiters(1);
    assert!(cancel.cancel() && result(waiter).unwrap());
}

#[test]
fn a_stop_hook_runs_a_timer_that_no_thread_can_start_for() {
    let (log, first) = (Journal::new(), Counter::default());
    let noted = log.clone();
    let pool = self_aware(|own| {
        sized(0, 1, 0).keep_alive(SOON).on_thread_stop(move |_| {
            if first.bump() == 0 {
                let scheduler = Scheduler::new(&own.pool()).unwrap();
                noted.note(scheduler.schedule(SOON, || 7).unwrap().join_or_run().ok());
            }
        })
    });
    pool.execute(|| ()).unwrap();
    eventually("the hook has its result", || log.take() == [Some(7)]);
    pool.wait_idle(PATIENCE).unwrap();
}

#[test]
fn a_timer_that_is_joined_before_it_is_queued_is_lent_the_turn_of_a_blocked_holder() {
    for (delay, waits_for_room) in [(10 * SOON, false), (NOW, true)] {
        let lane = crate::Lane::new().max_running(1).queue_capacity(1);
        let pool = sized(2, 2, 0).lane("capped", lane).build().unwrap();
        let capped = pool.lane("capped").unwrap();
        let scheduler = Scheduler::new(&capped).unwrap();
        let far_off = scheduler.schedule(HOUR, || ()).unwrap();
        let _holder = capped.submit(|| far_off.join_or_run()).unwrap();
        settles_on("blocked", 1, || pool.blocked());
        let filler = waits_for_room.then(|| capped.submit(|| ()).unwrap());
        let timer = scheduler.schedule(delay, || 7).unwrap();
        let other = Scheduler::new(&pool).unwrap();
        if let Some(filler) = filler {
            capped.await_waiters(1);
            other.schedule(10 * SOON, move || filler.cancel()).unwrap();
        }
        assert_is!(result(timer), Ok(7));
    }
}

#[test]
fn a_task_that_waits_for_a_turn_in_which_to_run_a_timer_hears_that_it_is_cancelled() {
    let pool = sized(2, 2, 0).lane("capped", crate::Lane::new().max_running(1)).build().unwrap();
    let capped = pool.lane("capped").unwrap();
    let (scheduler, gate) = (Scheduler::new(&capped).unwrap(), Gate::occupying(&capped, 1));
    let timer = scheduler.schedule(NOW, || ()).unwrap();
    let (cancel, joiner) = (timer.cancel_handle(), pool.submit(|| timer.join_or_run()).unwrap());
    settles_on("let in, and blocked", (1, 1), || (capped.stats().queued, pool.blocked()));
    assert!(cancel.cancel());
    assert_is!(result(joiner), Ok(Err(JoinError::Cancelled)));
    gate.open();
}

#[test]
fn cancelling_a_series_stops_its_run_and_drops_its_closure() {
    let (_pool, scheduler) = start(Builder::fixed(2));
    let (runs, drops) = (Counter::default(), Counter::default());
    let (counted, token) = (runs.clone(), drops.token());
    let series = scheduler.at_fixed_rate(NOW, SOON, move || {
        let _held = &token;
        counted.bump();
        current::sleep(HOUR).unwrap_err();
    });
    eventually("it runs", || runs.get() == 1);
    let series = series.unwrap().join_timeout(5 * SOON).unwrap_err();
    assert!(series.cancel() && !series.cancel());
    series.join_timeout(PATIENCE).unwrap().unwrap();
    assert_eq!((runs.get(), drops.get(), scheduler.pending()), (1, 1, 0));

    let waiting = scheduler.with_fixed_delay(HOUR, HOUR, || ()).unwrap();
    assert!(waiting.cancel() && waiting.is_finished());
}

#[test]
fn the_bound_does_not_end_a_series() {
    let (_pool, scheduler) = start(Builder::single());
    let scheduler = scheduler.max_pending(1);
    let gate = Gate::default();
    let passing = gate.clone();
    scheduler.with_fixed_delay(NOW, SOON, move || passing.pass()).unwrap();
    gate.await_arrivals(1);
    scheduler.schedule(HOUR, || ()).unwrap();
    gate.open();
    gate.await_arrivals(3);
}

#[test]
fn a_panic_ends_a_series_and_is_reported_once() {
    let (pool, scheduler, reports) = start_reporting();
    let failing = |name: &'static str| {
        let (mut runs, gate) = (0, Gate::default());
        let passing = gate.clone();
        let series = scheduler.at_fixed_rate(NOW, SOON, move || {
            passing.pass();
            runs += 1;
            assert!(runs < 3, "{name}");
        });
        (series.unwrap(), gate)
    };

    let (joined, gate) = failing("joined");
    gate.open();
    assert_eq!(joined.join_timeout(PATIENCE).unwrap().unwrap_err().message(), "joined");
    assert_eq!((pool.stats().completed, pool.stats().panicked, scheduler.pending()), (2, 1, 0));
    assert_eq!(reports.try_recv().unwrap(), "joined");

    let (_, gate) = failing("dropped before");
    gate.open();
    assert_eq!(reports.recv_timeout(PATIENCE).unwrap(), "dropped before");

    let (kept, gate) = failing("dropped after");
    gate.open();
    eventually("it ends", || kept.is_finished());
    let told_while_kept = reports.try_recv();
    drop(kept);
    pool.wait_idle(PATIENCE).unwrap();
    assert_eq!(
        (told_while_kept.unwrap().as_str(), reports.try_iter().count()),
        ("dropped after", 0)
    );
}

#[test]
fn a_series_may_cancel_itself() {
    let (_pool, scheduler) = start(Builder::single());
    let (own, runs) = (Arc::new(Mutex::new(None::<crate::Periodic>)), Counter::default());
    let (handle, counted) = (Arc::clone(&own), runs.clone());
    let mut slot = own.lock().unwrap();
    let series = scheduler.with_fixed_delay(NOW, SOON, move || {
        if counted.bump() == 2 {
            handle.lock().unwrap().as_ref().unwrap().cancel();
        }
    });
    *slot = series.ok();
    drop(slot);
    eventually("it ends", || own.lock().unwrap().as_ref().unwrap().is_finished());
    assert_eq!(runs.get(), 3);
}

#[test]
fn timers_reach_the_pool_in_the_order_of_their_due_times() {
    let ((pool, scheduler), ran) = (start(sized(1, 1, 0)), Journal::new());
    let gate = Gate::occupying(&pool, 1);
    let timers: Vec<_> = (0..100).map(|n| scheduler.schedule(NOW, ran.task(n)).unwrap()).collect();
    pool.await_waiters(100);
    timers.iter().step_by(2).for_each(|timer| assert!(timer.cancel()));
    assert_eq!((scheduler.pending(), pool.stats().waiting), (50, 50));
    gate.open();
    assert_eq!(drained(&pool).accepted, 51);
    assert_eq!((ran.take(), scheduler.pending()), ((1..100).step_by(2).collect(), 0));
}

#[test]
fn jitter_spreads_first_runs_over_its_range_and_moves_no_other_timer() {
    let ((_pool, scheduler), ran) = (start(Builder::single()), Counter::default());
    let (first, quarter) = (20 * SOON, 50 * SOON);
    let scheduler = scheduler.jitter(4 * quarter);
    // Tasks run in the order of their due times, so a timer can count the series due before it.
    let count_after = |quarters| {
        let ran = ran.clone();
        scheduler.schedule(first + quarters * quarter, move || ran.get()).unwrap()
    };
    let (at_start, before_last_quarter) = (count_after(0), count_after(3));
    for _ in 0..200 {
        let (rate, delay) = (ran.clone(), ran.clone());
        scheduler.at_fixed_rate(first, HOUR, move || _ = rate.bump()).unwrap();
        scheduler.with_fixed_delay(first, HOUR, move || _ = delay.bump()).unwrap();
    }
    let counts = [at_start, count_after(1), before_last_quarter, count_after(4)];
    let counts = counts.map(|count| result(count).unwrap());
    // A quarter expects 100 of them, and gets under 40 less than once in 10^12 times.
    assert!(matches!(counts, [0, 40..=400, 0..=360, 400]), "{counts:?}");
}

#[test]
fn jitter_delays_only_the_first_run() {
    let ((_pool, scheduler), ran) = (start(Builder::single()), Counter::default());
    let (scheduler, runs) = (scheduler.jitter(PATIENCE / 100), ran.clone());
    scheduler.at_fixed_rate(NOW, Duration::from_micros(1), move || _ = runs.bump()).unwrap();
    eventually("it has run more often than jitter would allow", || ran.get() >= 500);
}

#[test]
fn the_largest_jitter_leaves_a_series_pending() {
    let (_pool, scheduler) = start(Builder::single());
    let scheduler = scheduler.jitter(Duration::MAX);
    scheduler.at_fixed_rate(Duration::MAX, HOUR, || ()).unwrap();
    result(scheduler.schedule(NOW, || ()).unwrap()).unwrap();
    assert_eq!(scheduler.pending(), 1);
}
