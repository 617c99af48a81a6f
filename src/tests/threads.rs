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

#[cfg(all(target_os = "linux", not(miri)))]
mod cpu {
    use std::fs;
    use std::path::{Path, PathBuf};

    use super::*;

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
            let on_worker = steps.clone();
            pool.submit(move || on_worker.count_steps()).unwrap().join().unwrap();
            steps.count_steps();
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

/// Which CPUs new threads get. With one CPU these tests pass, but can show nothing.
#[cfg(all(target_os = "linux", not(miri)))]
mod affinity {
    use std::process::Command;
    use std::{env, fs};

    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    use nix::unistd::{Pid, getpid, gettid};

    use super::*;
    use crate::Scheduler;

    /// Runs the calling test again in a process of its own, since it changes other threads' masks.
    /// There, `test` is given all the CPUs, the first alone, and the last alone.
    fn in_own_process(test: impl FnOnce(&[usize], &[usize], &[usize])) {
        const IS_CHILD: &str = "RINGPOOL_TEST_IS_CHILD";
        if env::var_os(IS_CHILD).is_some() {
            let all = cpus_of(gettid());
            return test(&all, &all[..1], &all[all.len() - 1..]);
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", &thread_name(), "--test-threads=2"]).env(IS_CHILD, "1");
        let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(output.contains("ok. 1 passed"), "{output}");
    }

    fn cpus_of(thread: Pid) -> Vec<usize> {
        let set = sched_getaffinity(thread).unwrap();
        (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap()).collect()
    }

    fn pin(thread: Pid, cpus: &[usize]) {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| set.set(cpu).unwrap());
        sched_setaffinity(thread, &set).unwrap();
    }

    fn threads() -> Vec<Pid> {
        let names = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().file_name());
        names.map(|name| Pid::from_raw(name.to_str().unwrap().parse().unwrap())).collect()
    }

    /// Does what `taskset -a -p` does.
    fn move_process(cpus: &[usize]) {
        threads().into_iter().for_each(|thread| pin(thread, cpus));
    }

    /// Runs `work` on a pinned thread, and waits until the system no longer lists that thread.
    fn pinned<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> T {
        let pin_and_work = || {
            pin(gettid(), cpus);
            (gettid(), work())
        };
        let (id, result) = thread::scope(|s| s.spawn(pin_and_work).join().unwrap());
        eventually("the thread has gone", || !threads().contains(&id));
        result
    }

    fn cpus_of_worker(pool: &Executor) -> Vec<usize> {
        pool.submit(|| cpus_of(gettid())).unwrap().join().unwrap()
    }

    #[test]
    fn a_new_worker_follows_the_process_to_fewer_other_or_more_cpus() {
        in_own_process(|all, first, last| {
            let mut pools = Vec::new();
            for cpus in [first, last, all] {
                let pool = single();
                move_process(cpus);
                assert_eq!(cpus_of_worker(&pool), cpus);
                pools.push(pool);
            }
        });
    }

    #[test]
    fn a_pinned_submitter_does_not_pass_on_its_mask_after_the_process_has_moved() {
        in_own_process(|all, first, last| {
            let mut pools = Vec::new();
            for cpus in [last, first, all] {
                let in_hook = Journal::new();
                let note = in_hook.hook(|_: &ThreadInfo| cpus_of(gettid()));
                let hooked = Builder::single().on_thread_start(move |thread| {
                    note(thread);
                    Ok(())
                });
                let both = [single(), hooked.build().unwrap()];
                move_process(cpus);
                for pool in &both {
                    assert_eq!(pinned(first, || cpus_of_worker(pool)), cpus);
                }
                assert_eq!(in_hook.take(), [cpus]);
                pools.push(both);
            }
        });
    }

    #[test]
    fn a_pinned_main_thread_or_builder_does_not_pin_the_workers() {
        in_own_process(|all, first, _| {
            let [one, other] = [single(), single()];
            pin(getpid(), first);
            assert_eq!(pinned(first, || cpus_of_worker(&one)), all);
            // Now only the first pool's worker is not pinned.
            pin(gettid(), first);
            assert_eq!(cpus_of_worker(&other), all);
        });
    }

    #[test]
    fn the_mask_of_a_builder_that_has_exited_holds_until_the_process_moves() {
        in_own_process(|_, first, last| {
            let [before, after] = pinned(first, || [single(), single()]);
            assert_eq!(cpus_of_worker(&before), first);
            move_process(last);
            assert_eq!(cpus_of_worker(&after), last);
        });
    }

    #[test]
    fn the_mask_that_a_factory_sets_is_kept_after_the_process_has_moved() {
        in_own_process(|all, first, last| {
            let chosen = last.to_vec();
            let builder = Builder::single().thread_factory(move |worker| {
                let chosen = chosen.clone();
                thread::Builder::new().spawn(move || {
                    pin(gettid(), &chosen);
                    worker.run();
                })
            });
            move_process(first);
            let pool = builder.build().unwrap();
            move_process(all);
            assert_eq!(pinned(first, || cpus_of_worker(&pool)), last);
        });
    }

    #[test]
    fn the_monitor_timer_and_watchdog_follow_the_process() {
        in_own_process(|_, first, last| {
            let builder = Builder::single().name("p").on_slow_task(PATIENCE, |_| ());
            let (pool, gate) = blocked(builder);
            move_process(last);
            let _scheduler = pinned(first, || {
                pool.task().start_by(Instant::now() + PATIENCE).submit(|| ()).unwrap();
                Scheduler::new(&pool).unwrap()
            });
            for name in ["p-monitor\n", "p-timer\n", "p-watchdog\n"] {
                let is_named = |id: &Pid| {
                    fs::read_to_string(format!("/proc/self/task/{id}/comm")).unwrap() == name
                };
                let cpus = || threads().into_iter().find(is_named).map(cpus_of);
                settles_on(name, Some(last.to_vec()), cpus);
            }
            gate.open();
        });
    }
}
