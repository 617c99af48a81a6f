//! How threads are made, and when they end.

use super::*;
use crate::ThreadInfo;

#[test]
fn threads_are_named_in_order_and_take_the_lowest_free_index() {
    let started = Journal::new();
    let note =
        started.hook(|info: &ThreadInfo| (info.name().to_owned(), thread_name(), info.index()));
    let builder = sized(0, 2, 0).name("api").on_thread_start(move |info| {
        note(info);
        Ok(())
    });
    let pool = builder.build().unwrap();
    Gate::occupying(&pool, 2).open();
    let of = |name: &str, index| (name.to_owned(), name.to_owned(), index);
    assert_eq!(started.take(), [of("api-1", 0), of("api-2", 1)]);

    pool.reconfigure().keep_alive(Duration::ZERO).apply().unwrap();
    eventually("both have ended", || pool.pool.threads.is_empty());
    pool.execute(|| ()).unwrap();
    assert_eq!(started.take(), [of("api-3", 0)]);
}

#[test]
fn a_factory_is_told_the_name_and_the_stack_size() {
    let asked = Journal::new();
    let seen = asked.clone();
    let builder = Builder::fixed(1).stack_size(123_456).thread_factory(move |worker| {
        seen.note((worker.name().to_owned(), worker.stack_size()));
        thread::Builder::new().name("mine".into()).spawn(|| worker.run())
    });
    assert_eq!(builder.build().unwrap().submit(thread_name).unwrap().join().unwrap(), "mine");
    assert_eq!(asked.take(), [("ringpool-1".into(), Some(123_456))]);
}

#[test]
#[cfg_attr(miri, ignore = "Miri has no real stack")]
fn a_task_can_use_the_stack_that_was_asked_for() {
    let pool = Builder::fixed(1).stack_size(64 << 20).build().unwrap();
    let deep = pool.submit(|| std::hint::black_box(&[std::hint::black_box(1u8); 8 << 20]).len());
    assert_eq!(deep.unwrap().join().unwrap(), 8 << 20);
}

#[test]
fn core_threads_start_on_demand_or_when_asked() {
    let pool = sized(3, 5, 0).build().unwrap();
    assert_eq!(pool.stats().threads, 0);
    pool.execute(|| ()).unwrap();
    assert_eq!([pool.prestart_core_threads(), pool.prestart_core_threads()], [2, 0]);
    assert_eq!(sized(3, 5, 0).prestart(true).build().unwrap().stats().threads, 3);
}

#[test]
fn surplus_threads_end_after_the_keep_alive_and_core_ones_only_if_allowed() {
    for idle in [Idle::Adaptive, Idle::Park, Idle::Spin] {
        let keep_alive = Duration::from_millis(20);
        let pool = sized(2, 4, 0).idle(idle).keep_alive(keep_alive).build().unwrap();
        let (gate, start) = (Gate::occupying(&pool, 4), Instant::now());
        gate.open();
        eventually("one ends", || pool.stats().threads < 4);
        assert!(start.elapsed() >= keep_alive);
        eventually("core has had time to end", || start.elapsed() > 3 * keep_alive);
        settles_on("threads", 2, || pool.stats().threads);

        pool.reconfigure().core_timeout(true).apply().unwrap();
        settles_on("threads", 0, || pool.stats().threads);
        pool.submit(|| ()).unwrap().join().unwrap();
    }
}

#[test]
fn a_trickle_does_not_keep_the_surplus_alive() {
    for idle in [Idle::Adaptive, Idle::Park, Idle::Spin] {
        let threads = rounds(16);
        let builder = sized(2, threads, 0).idle(idle).keep_alive(Duration::from_millis(30));
        let pool = builder.build().unwrap();
        Gate::occupying(&pool, threads).open();
        drained(&pool);
        eventually("the pool is back at core", || {
            pool.submit(|| ()).unwrap().join().unwrap();
            let threads = pool.stats().threads;
            assert!(threads >= 2);
            threads == 2
        });
    }
}

#[test]
fn a_task_sent_just_as_the_only_worker_leaves_is_run() {
    for (keep_alive, times) in [(Duration::from_millis(1), 100), (Duration::ZERO, 500)] {
        let pool = sized(0, 1, 8).keep_alive(keep_alive).build().unwrap();
        for round in 0..rounds(times) as u32 {
            pool.submit(|| ()).unwrap().join_timeout(PATIENCE).unwrap().unwrap();
            let aim = Instant::now() + keep_alive + Duration::from_micros(2) * (round % 100);
            while Instant::now() < aim {
                std::hint::spin_loop();
            }
        }
    }
}

#[test]
fn a_worker_outlives_its_first_task_once_max_is_raised() {
    let (pool, first) = blocked(sized(1, 1, 0));
    pool.reconfigure().threads(3).apply().unwrap();
    let others = Gate::occupying(&pool, 2);
    first.open();
    eventually("the first task ends", || pool.stats().completed == 1);
    assert_eq!(pool.submit(thread_name).unwrap().join().unwrap(), "ringpool-1");
    others.open();
}

#[cfg(all(target_os = "linux", not(miri)))]
mod cpu {
    use std::fs;
    use std::path::{Path, PathBuf};

    use super::*;
    use crate::sync::stepped;

    /// Nanoseconds on a CPU, and times switched onto one, for these threads together.
    fn usage(threads: &[PathBuf]) -> [u64; 2] {
        threads.iter().fold([0, 0], |[time, switches], thread| {
            let text = fs::read_to_string(thread.join("schedstat")).unwrap();
            let figures: Vec<u64> = text.split_whitespace().map(|n| n.parse().unwrap()).collect();
            [time + figures[0], switches + figures[2]]
        })
    }

    #[test]
    fn a_trickle_takes_next_to_no_cpu_and_an_idle_pool_none() {
        const TASKS: u64 = 200;
        for idle in [Idle::Adaptive, Idle::Park] {
            let threads = Journal::new();
            let note = threads.hook(|own: &PathBuf| Path::new("/proc").join(own));
            let builder = sized(8, 9, 1024).idle(idle).prestart(true);
            let pool = builder
                .on_thread_start(move |_| fs::read_link("/proc/thread-self").map(|own| note(&own)))
                .build()
                .unwrap();
            let threads = threads.take();

            let (before, start) = (usage(&threads), Instant::now());
            for _ in 0..TASKS {
                pool.execute(|| ()).unwrap();
                thread::sleep(Duration::from_millis(1));
            }
            drained(&pool);
            let [time, switches] = usage(&threads);
            // One thread that never slept would take all the time, and waking all takes 8 a task.
            assert!(u128::from(time - before[0]) < start.elapsed().as_nanos() / 3, "{idle:?}");
            assert!((1..4 * TASKS).contains(&(switches - before[1])), "{idle:?}: {switches}");

            eventually("the threads spend a while without running at all", || {
                let before = usage(&threads);
                thread::sleep(Duration::from_millis(150));
                usage(&threads) == before
            });
        }
    }

    /// The threads that `work` starts inherit its CPU.
    fn on_one_cpu<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
        let pinned = thread::spawn(|| {
            assert!(core_affinity::set_for_current(core_affinity::get_core_ids().unwrap()[0]));
            work()
        });
        pinned.join().unwrap()
    }

    #[test]
    fn a_submitter_and_its_worker_can_share_one_cpu() {
        on_one_cpu(|| {
            for (idle, times) in [(Idle::Adaptive, 1_000), (Idle::Park, 1_000), (Idle::Spin, 20)] {
                let pool = sized(1, 1, 0).idle(idle).build().unwrap();
                let cpus = || core_affinity::get_core_ids().unwrap().len();
                assert!((0..times).all(|_| pool.submit(cpus).unwrap().join().unwrap() == 1));
            }
        });
    }

    /// A spin cannot pay off there, and each turn of one is an atomic step.
    #[test]
    fn on_one_cpu_the_usual_round_trip_does_not_spin() {
        let median_steps = |idle| {
            let (pool, steps) = (sized(1, 1, 0).idle(idle).build().unwrap(), Counter::default());
            let count_steps = || {
                let steps = steps.clone();
                || stepped::before_each_step(move |_| _ = steps.bump())
            };
            pool.submit(count_steps()).unwrap().join().unwrap();
            count_steps()();
            let mut trips = [(); 201].map(|()| {
                let before = steps.get();
                pool.submit(|| ()).unwrap().join().unwrap();
                steps.get() - before
            });
            trips.sort();
            trips[trips.len() / 2]
        };
        let [adaptive, park] = on_one_cpu(move || [Idle::Adaptive, Idle::Park].map(median_steps));
        assert!(adaptive < 2 * park, "{adaptive} steps, against {park} for a pool that only parks");
    }
}
