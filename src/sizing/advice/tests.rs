use std::thread;
use std::time::{Duration, Instant};

use super::{Advice, NoAdvice};
use crate::config::Limits;
use crate::observe::sampler::{Mark, Sample, Sums, Waits};
use crate::tests::support::PATIENCE;
use crate::{Builder, Policy, ThreadPool};

const MS: Duration = Duration::from_millis(1);

/// A task that blocked. Times are in milliseconds.
fn sample(wall: u32, cpu: u32, waiting_for_cpu: u32) -> Sample {
    let waits = Some(Waits { for_cpu: waiting_for_cpu * MS, blocks: 1 });
    Sample { wall: wall * MS, cpu: cpu * MS, waits }
}

/// The advice, on 4 CPUs, for a pool of `threads` and a queue of 77, which always has a backlog.
/// In each second it is offered the next of `offered`, and takes each of `samples`, with its
/// stride, 30 times.
fn advise(threads: usize, samples: &[(Sample, u32)], offered: &[u64]) -> Advice {
    let (at, sums) = (Instant::now(), Sums::default());
    let mut mark = Mark { at, offered: 9, served: 9, has_backlog: true, sums };
    mark.sums.add(Sample { waits: None, ..sample(900, 1, 0) }, 1);
    let mut marks = vec![mark];
    for tasks in offered {
        for &(sample, stride) in samples.iter().cycle().take(30 * samples.len()) {
            mark.sums.add(sample, stride);
        }
        mark.at += 1000 * MS;
        mark.offered += tasks;
        mark.served += 2500;
        marks.push(mark);
    }
    // The caller of `advice` makes a last mark.
    marks.push(mark);
    Advice::new(&marks, 4, Limits { core: threads, max: threads, capacity: 77 }).unwrap()
}

/// The advice, on 4 CPUs, for `threads` that serve all they are offered. A task takes 10 ms, nearly
/// all of it blocked. Each of `phases` is a number of marks, the time before each, and its tasks.
fn advise_sleepers(threads: usize, has_backlog: bool, phases: &[(u32, Duration, u64)]) -> Advice {
    let task = Sample { cpu: MS / 50, ..sample(10, 0, 0) };
    let (at, sums) = (Instant::now(), Sums::default());
    let mut mark = Mark { at, offered: 0, served: 0, has_backlog, sums };
    let mut marks = vec![mark];
    for &(count, gap, tasks) in phases {
        for _ in 0..count {
            mark.sums.add(task, 1);
            mark.at += gap;
            mark.offered += tasks;
            mark.served += tasks;
            marks.push(mark);
        }
    }
    Advice::new(&marks, 4, Limits { core: threads, max: threads, capacity: 77 }).unwrap()
}

#[test]
fn a_pool_that_keeps_up_is_advised_twice_what_its_load_needs() {
    // 200 tasks a second need 2 threads, however many the pool has.
    for threads in [2, 4, 8, 500] {
        let advice = advise_sleepers(threads, false, &[(250, 20 * MS, 4)]);
        assert_eq!((advice.keeps_up, advice.threads, advice.is_overloaded()), (true, 4, false));
        assert!(advice.to_string().ends_with("keeps up with its peak of 200.0 tasks/s"));
    }
    assert_eq!(advise_sleepers(8, false, &[(40, 5000 * MS, 1)]).threads, 1);
}

#[test]
fn it_is_the_peak_that_counts_and_not_the_mean() {
    let (quiet, busy) = ((1000, 20 * MS, 1), (100, 20 * MS, 12));
    let advice = advise_sleepers(8, false, &[quiet, busy, quiet]);
    assert_eq!((advice.peak_per_second, advice.threads), (600.0, 12));
}

#[test]
fn a_pool_that_queues_in_bursts_and_rests_between_them_keeps_up() {
    let (rest, burst) = ((1, 10_000 * MS, 16), (49, 20 * MS, 16));
    let advice = advise_sleepers(8, true, &[rest, burst, rest, burst]);
    assert_eq!((advice.keeps_up, advice.threads), (true, 16));
}

#[test]
fn a_pool_that_holds_its_callers_up_is_sized_by_the_formula() {
    let advice = advise_sleepers(2, true, &[(250, 20 * MS, 4)]);
    assert_eq!((advice.keeps_up, advice.threads), (false, 2000));
}

#[test]
fn the_advice_follows_the_formulas_and_prints() {
    // 4,000 a second can be served, so the two busy seconds leave 6,000 - 4,000 + 6,000.
    let advice = advise(4, &[(sample(5, 1, 0), 1)], &[0, 6000, 6000, 0]);
    let text = "measured  120 samples in 4.0s, on 4 CPUs\n\
                a task    1.00ms of CPU, 4.00ms blocked: blocking share 0.80\n\
                load      3000.0 tasks/s offered, 2500.0 served\n\
                threads   20, for up to 4000.0 tasks/s\n\
                queue     8000, for a wait of up to 2.0s";
    assert_eq!(advice.to_string(), text);

    let pool = Builder::single().build().unwrap();
    pool.reconfigure().config(advice).apply().unwrap();
    let stats = pool.stats();
    assert_eq!((stats.core_threads, stats.max_threads, stats.queue_capacity), (20, 20, 8000));
}

#[test]
fn waiting_for_a_cpu_is_not_blocking() {
    assert_eq!(advise(64, &[(sample(16, 1, 15), 1)], &[100]).threads, 4);
    assert_eq!(advise(64, &[(sample(16, 1, 11), 1)], &[100]).threads, 20);
}

#[test]
fn a_task_that_never_gave_up_the_cpu_was_not_blocked() {
    let waits = Some(Waits { for_cpu: Duration::ZERO, blocks: 0 });
    let throttled = Sample { waits, ..sample(100, 1, 0) };
    assert_eq!(advise(4, &[(throttled, 1)], &[100]).blocking_share, 0.0);
}

#[test]
fn a_crowded_pool_is_not_told_to_grow_where_the_wait_for_a_cpu_is_unknown() {
    let blind = [(Sample { waits: None, ..sample(5, 1, 0) }, 1)];
    assert_eq!([4, 8, 64].map(|threads| advise(threads, &blind, &[100_000]).threads), [20, 8, 20]);
    assert!(advise(8, &blind, &[100]).to_string().ends_with("waiting for a CPU counts as blocked"));
}

#[test]
fn a_sample_counts_for_its_stride() {
    let advice = advise(4, &[(sample(1, 1, 0), 9), (sample(11, 1, 0), 1)], &[100]);
    assert_eq!((advice.cpu_time, advice.blocked_time, advice.threads), (MS, MS, 8));
}

#[test]
fn the_errors_of_a_coarse_cpu_clock_cancel_out() {
    let tick = |cpu| Sample { waits: None, ..sample(1, cpu, 0) };
    assert_eq!(advise(4, &[(tick(0), 15), (tick(16), 1)], &[100]).threads, 4);
}

#[test]
fn lasting_overload_is_not_answered_with_a_longer_queue() {
    let advice = advise(4, &[(sample(1, 1, 0), 1)], &[5000; 10]);
    assert_eq!((advice.is_overloaded(), advice.queue_capacity), (true, 77));
    assert!(advice.to_string().ends_with("the capacity is unchanged"));
}

#[test]
fn extreme_samples_give_sizes_that_a_pool_can_have() {
    assert_eq!(advise(4, &[(sample(u32::MAX, 0, 0), 1)], &[0]).threads, 65_535);
    let advice = advise(4, &[(sample(0, 0, 0), 1)], &[1 << 31]);
    assert_eq!((advice.threads, advice.queue_capacity), (4, 16_777_216));
}

/// A pool of `threads` that has run `task` so many times.
fn having_run(threads: usize, times: usize, task: fn()) -> ThreadPool {
    let pool = Builder::fixed(threads).policy(Policy::Wait(PATIENCE)).advice(true).build().unwrap();
    (0..times).for_each(|_| pool.execute(task).unwrap());
    pool.wait_idle(PATIENCE).unwrap();
    pool
}

#[test]
#[cfg_attr(miri, ignore = "reads the kernel's clocks")]
fn a_pool_says_why_it_has_no_advice() {
    assert_eq!(Builder::single().build().unwrap().advice(), Err(NoAdvice::NotSampling));
    let pool = having_run(1, 3, || thread::sleep(3 * MS));
    let why = pool.advice().unwrap_err().to_string();
    assert_eq!(why, "too few samples for advice: 3 of the 30 needed");
    pool.reset_advice();
    assert_eq!(pool.advice(), Err(NoAdvice::TooFewSamples { taken: 0, needed: 30 }));
}

fn marks_of(pool: &ThreadPool) -> Vec<Mark> {
    pool.pool.hooks.sampler.as_ref().unwrap().marks(|| pool.stats())
}

/// The advice from the pool's real samples, had its workers always had a backlog and lost no time
/// between tasks. On a busy machine they wait there for a CPU, which passes for being idle, and
/// the pool is then sized for the little load that it got through.
fn advice_at_full_load(pool: &ThreadPool) -> Advice {
    let (mut marks, limits) = (marks_of(pool), pool.pool.limits());
    let start = marks[0].at;
    for mark in &mut marks {
        mark.at = start + Duration::from_secs_f64(mark.sums.wall / limits.max as f64);
        mark.has_backlog = true;
    }
    Advice::new(&marks, crate::config::cpus(), limits).unwrap()
}

#[test]
#[cfg(all(target_os = "linux", not(miri)))]
fn a_cpu_bound_pool_with_too_many_threads_is_told_to_shrink() {
    let cpus = crate::config::cpus();
    let pool = having_run(8 * cpus, 60 * cpus, || {
        let start = cpu_time::ThreadTime::now();
        while start.elapsed() < 4 * MS {}
    });
    let (advice, most) = (pool.advice().unwrap(), cpus + cpus / 4);
    assert!(advice.excludes_cpu_wait && advice.blocking_share < 0.2, "{advice}");
    assert!(advice.threads <= most && (advice.keeps_up || advice.threads >= cpus), "{advice}");

    let advice = advice_at_full_load(&pool);
    assert!(!advice.keeps_up && (cpus..=most).contains(&advice.threads), "{advice}");
}

#[test]
#[cfg_attr(miri, ignore = "reads the kernel's clocks")]
fn a_pool_of_sleepers_is_told_to_grow() {
    // The one worker queues the tasks itself, so that they are all there before the first runs.
    let pool = Builder::fixed(1).queue_capacity(40).advice(true).build().unwrap();
    let own = pool.executor().clone();
    let fill = move || (0..40).for_each(|_| own.execute(|| thread::sleep(10 * MS)).unwrap());
    pool.submit(fill).unwrap().join().unwrap();
    pool.wait_idle(PATIENCE).unwrap();

    let advice = pool.advice().unwrap();
    assert!(super::is_mostly_backlogged(&marks_of(&pool)));
    assert!(advice.blocking_share > 0.5, "{advice}");
    assert!(advice.keeps_up || advice.threads > advice.cpus, "{advice}");
    assert_eq!(advice.offered_per_second, advice.served_per_second);

    let advice = advice_at_full_load(&pool);
    assert!(!advice.keeps_up && advice.threads > advice.cpus, "{advice}");
}

#[test]
#[cfg_attr(miri, ignore = "reads the kernel's clocks")]
fn tiny_tasks_are_seldom_sampled() {
    let (start, pool) = (std::time::Instant::now(), having_run(1, 100_000, || ()));
    let (sums, millis) = (marks_of(&pool).pop().unwrap().sums, start.elapsed().as_millis() as u64);
    // Samples are spaced in time, so a slow machine takes more.
    assert!((1..200 + 5 * millis).contains(&sums.samples), "{sums:?} in {millis} ms");
}
