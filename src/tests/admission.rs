//! Which tasks get in, and which thread takes them.

use super::*;
use crate::observe::metrics::Metrics;
use crate::pool::submit::SubmitOptions;
use crate::util::time::Tick;

#[test]
fn each_growth_order_fills_the_pool_in_its_own_way() {
    let queue_first = [(1, 0), (2, 0), (2, 1), (2, 2), (3, 2), (4, 2)];
    let threads_first = [(1, 0), (2, 0), (3, 0), (4, 0), (4, 1), (4, 2)];
    for (growth, steps) in
        [(Growth::QueueFirst, queue_first), (Growth::ThreadsFirst, threads_first)]
    {
        let (pool, gate) = (sized(2, 4, 2).growth(growth).build().unwrap(), Gate::default());
        for (threads, queued) in steps {
            pool.execute(gate.task()).unwrap();
            assert_eq!(
                (pool.stats().threads, pool.stats().queued),
                (threads, queued),
                "{growth:?}"
            );
        }
        assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
        gate.open();
    }
}

#[test]
fn a_refused_closure_comes_back_unrun_and_undropped() {
    let ((pool, gate), drops) = (blocked(sized(1, 1, 0)), Counter::default());
    let token = drops.token();
    let closure = pool.submit(move || token).unwrap_err().into_inner();
    assert_eq!(drops.get(), 0);
    gate.open();
    drained(&pool);
    drop(pool.submit(closure).unwrap().join().unwrap());
    assert_eq!(drops.get(), 1);
}

#[test]
fn a_task_that_clearly_has_room_gets_in_without_a_count_of_finished_tasks() {
    let (pool, gate) = blocked(sized(1, 1, 8));
    let count = steps_of(|| _ = pool.pool.admission.refresh());
    assert!(steps_of(|| pool.execute(|| ()).unwrap()) < count);
    gate.open();
}

#[test]
fn a_task_is_stamped_with_the_time_only_if_something_needs_it() {
    let timing = |builder: Builder| SubmitOptions::DEFAULT.timing(&builder.build().unwrap(), true);
    eventually("time passes", || Tick::now() > Tick::START);
    let before = Tick::now();
    assert_eq!(timing(Builder::new()).accepted() >= before, Metrics::TIMES_TASKS);
    assert!(timing(Builder::new().before_task(|_| ())).accepted() >= before);
    assert!(timing(Builder::new().after_task(|_| ())).accepted() >= before);
    let expires = timing(Builder::new().max_queue_wait(PATIENCE)).expires;
    assert!((before.after(PATIENCE)..=Tick::now().after(PATIENCE)).contains(&expires));
}

#[test]
fn a_joined_task_has_freed_its_place_and_been_counted() {
    for idle in [Idle::Adaptive, Idle::Park] {
        let pool = sized(1, 1, 0).idle(idle).build().unwrap();
        for round in 1..=rounds(2_000) as u64 {
            let panics = round % 10 == 0;
            let result = pool.submit(move || panics.then(|| fail("oops"))).unwrap().join();
            assert_eq!(result.is_err(), panics);
            let stats = pool.stats();
            assert_eq!((stats.completed, stats.panicked), (round - round / 10, round / 10));
        }
    }
}

#[test]
fn as_many_submitters_as_places_are_never_refused() {
    for growth in [Growth::QueueFirst, Growth::ThreadsFirst] {
        for (core, max, capacity) in [(0, 4, 0), (1, 1, 3), (0, 2, 2), (2, 3, 1)] {
            let builder = sized(core, max, capacity).growth(growth).keep_alive(Duration::ZERO);
            let pool = builder.build().unwrap();
            together(4, |_| {
                (0..rounds(200)).for_each(|_| pool.submit(|| ()).unwrap().join().unwrap());
            });
            assert!(drained(&pool).largest_threads <= max);
        }
    }
}

#[test]
fn racing_submitters_fill_exactly_every_place() {
    for growth in [Growth::QueueFirst, Growth::ThreadsFirst] {
        for _ in 0..rounds(20) {
            let (pool, gate) = (sized(1, 3, 5).growth(growth).build().unwrap(), Gate::default());
            together(4, |_| (0..4).for_each(|_| drop(pool.execute(gate.task()))));
            assert_eq!((pool.stats().accepted, pool.stats().rejected), (8, 8));
            gate.open();
        }
    }
}

#[test]
fn as_many_tasks_as_threads_can_always_meet() {
    let shapes = [
        (4, 8, Growth::QueueFirst, Idle::Adaptive),
        (4, 8, Growth::QueueFirst, Idle::Spin),
        (0, 0, Growth::QueueFirst, Idle::Park),
        (1, 8, Growth::ThreadsFirst, Idle::Adaptive),
    ];
    for (core, capacity, growth, idle) in shapes {
        let builder = sized(core, 4, capacity).growth(growth).idle(idle);
        let pool = builder.keep_alive(Duration::from_micros(100)).build().unwrap();
        for _ in 0..rounds(30) {
            let meeting = Gate::default();
            together(4, |_| pool.execute(meeting.task()).unwrap());
            meeting.await_arrivals(4);
            meeting.open();
            drained(&pool);
        }
    }
}

#[test]
#[cfg_attr(miri, ignore = "too many threads")]
fn sleepers_beyond_the_sixty_fourth_are_woken() {
    let pool = Builder::fixed(130).prestart(true).build().unwrap();
    for _ in 0..2 {
        Gate::occupying(&pool, 130).open();
        drained(&pool);
    }
}

#[test]
fn a_task_that_parks_or_unparks_its_thread_loses_no_wake_up() {
    let pool = sized(1, 1, 1).idle(Idle::Park).build().unwrap();
    for _ in 0..rounds(300) {
        pool.execute(|| thread::park_timeout(Duration::from_micros(10))).unwrap();
        let handle = pool.submit(|| thread::current().unpark()).unwrap();
        thread::current().unpark();
        handle.join().unwrap();
    }
    assert_eq!(drained(&pool).completed, 2 * rounds(300) as u64);
}

#[test]
fn a_long_queue_is_exact_and_in_order() {
    let capacity = rounds(20_001);
    let ((pool, gate), ran) = (blocked(sized(1, 1, capacity)), Journal::new());
    (0..capacity).for_each(|n| pool.execute(ran.task(n)).unwrap());
    assert_eq!((refusal(pool.execute(|| ())), pool.stats().queued), (Some(Reason::Full), capacity));
    gate.open();
    drained(&pool);
    assert!(ran.take().into_iter().eq(0..capacity));
}

#[test]
fn closures_of_any_size_and_alignment_arrive_whole() {
    #[derive(Clone, Copy)]
    #[repr(align(32))]
    struct Aligned(u8);

    fn send<const BYTES: usize>(pool: &Executor, sums: &Journal<usize>) {
        let (bytes, sums) = ([1u8; BYTES], sums.clone());
        pool.execute(move || sums.note(bytes.into_iter().map(usize::from).sum())).unwrap();
    }

    let (pool, sums) = (sized(1, 1, 8).build().unwrap(), Journal::new());
    [send::<0>, send::<32>, send::<33>, send::<5000>].iter().for_each(|send| send(&pool, &sums));
    let aligned = Aligned(7);
    pool.execute(move || assert_eq!({ aligned }.0, 7)).unwrap();
    assert_eq!((drained(&pool).completed, sums.take()), (5, vec![0, 32, 33, 5000]));
}
