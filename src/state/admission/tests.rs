use super::*;

const LIMITS: Limits = Limits { core: 1, max: 3, capacity: 2 };

/// A direct pool with so many threads started and starting, and permits in flight.
fn pool(started: usize, starting: usize, in_flight: usize) -> Admission {
    let pool = Admission::new(false);
    (0..started + starting).for_each(|_| assert!(pool.reserve_thread(|| usize::MAX)));
    (0..started).for_each(|_| _ = pool.confirm_thread(false));
    assert!(pool.claim(in_flight));
    pool
}

fn admit(pool: &Admission, has_waiters: bool) -> Admit {
    pool.admit(LIMITS, Growth::QueueFirst, OnStart::Reserve, || has_waiters).1
}

#[test]
fn permits_come_back_by_completion_on_any_stripe_or_by_release() {
    let pool = pool(1, 0, 9);
    [0, 1, STRIPES * STRIPES + 1].into_iter().for_each(|number| pool.stripe(number).complete());
    pool.release(2);
    let load = pool.load();
    assert_eq!((load.in_flight, load.admitted, pool.admitted(), pool.completed()), (4, 9, 9, 3));
}

#[test]
fn a_pool_is_idle_when_only_reserved_permits_are_out_and_every_handle_has_resolved() {
    let pool = pool(1, 0, 2);
    assert!(!pool.is_idle(|| 1));
    pool.stripe(1).begin_resolving();
    pool.stripe(1).complete();
    assert!(!pool.is_idle(|| 1));
    pool.stripe(1).end_resolving();
    assert!(pool.is_idle(|| 1));
}

#[test]
fn the_fast_path_sees_room_once_the_count_is_refreshed() {
    let pool = pool(1, 0, 2);
    let try_admit = || pool.try_admit(LIMITS, Growth::QueueFirst);
    assert_eq!([try_admit(), try_admit()], [true, false]);
    pool.stripe(0).complete();
    assert_eq!(pool.refresh(), 1);
    assert_eq!([try_admit(), try_admit()], [true, false]);
}

#[test]
fn the_room_of_threads_in_excess_is_not_for_newcomers_while_others_wait() {
    assert!(!pool(4, 0, 0).try_admit(LIMITS, Growth::QueueFirst));
    let verdicts = [(4, true), (5, true), (5, false)]
        .map(|(in_flight, has_waiters)| admit(&pool(4, 0, in_flight), has_waiters));
    assert_eq!(verdicts, [Admit::Queue, Admit::Full, Admit::Queue]);
}

#[test]
fn only_a_direct_pool_with_every_thread_and_no_place_is_full() {
    let full = pool(3, 0, 5);
    assert!(full.is_full(LIMITS));
    full.set_managed(true);
    for pool in [full, pool(3, 0, 4), pool(2, 0, 5), pool(3, 1, 5)] {
        assert!(!pool.is_full(LIMITS));
    }
}

#[test]
fn a_new_thread_is_owed_to_the_first_waiter() {
    assert_eq!(admit(&pool(1, 0, 3), false), Admit::Start);
    assert_eq!(admit(&pool(1, 0, 3), true), Admit::Pending);
    assert_eq!(admit(&pool(1, 0, 5), true), Admit::Full);
}

#[test]
fn a_starting_thread_promises_room_unless_it_brings_its_own_task() {
    let pool = pool(2, 1, 4);
    assert_eq!(pool.with_first_task(|| admit(&pool, false)), Admit::Full);
    assert_eq!(admit(&pool, false), Admit::Pending);
    pool.abandon_thread();
    assert_eq!(admit(&pool, false), Admit::Start);
}

#[test]
fn an_idle_thread_retires_only_if_no_task_needs_it() {
    let pool = pool(2, 0, 1);
    let retire = || pool.retire(|| Leave::Idle { keep: 0 }, |in_flight| in_flight);
    assert_eq!([retire(), retire()], [Ok(()), Err(Stay::Needed)]);
    assert!(!pool.reserve_thread(|| 2));
}

#[test]
fn a_pool_tidies_once_and_remembers_whether_it_was_stopped() {
    for state in [RunState::Shutdown, RunState::Stop] {
        let pool = pool(0, 0, 0);
        pool.advance(state);
        assert_eq!((pool.was_stopped(), pool.claim(1)), (state == RunState::Stop, false));
        assert_eq!([pool.begin_tidying(), pool.begin_tidying()], [true, false]);
        assert_eq!(pool.was_stopped(), state == RunState::Stop);
    }
}

#[test]
fn the_counts_outlast_the_bits_that_hold_them() {
    let pool = Admission::new(false);
    pool.skip_to(u64::from(u32::MAX));
    assert!(pool.claim(2));
    assert_eq!((pool.load().in_flight, pool.admitted()), (2, (1 << 32) + 1));
}

#[test]
fn becoming_managed_and_direct_again_changes_nothing_else() {
    let pool = pool(2, 1, 3);
    let before = pool.ctl();
    pool.set_managed(true);
    let Load { ctl, in_flight, .. } = pool.load();
    assert_eq!((ctl.started(), ctl.starting(), in_flight), (2, 1, 3));
    assert_eq!(admit(&pool, false), Admit::Managed);
    pool.set_managed(false);
    assert_eq!(pool.ctl(), before);
}
