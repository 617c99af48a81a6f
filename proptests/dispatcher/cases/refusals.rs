//! Who is refused, evicted or withdrawn, and why.

use super::super::PROTECTED;
use super::*;

#[test]
fn forced_tasks_have_an_allowance_beyond_the_capacity() {
    let mut pool = Pool::managed(0, 1, &[room(1)]);
    let unforced = call(pool.plain(0), Kind::Task, Patience::None);
    let forced = Request { is_forced: true, ..unforced };
    assert!(matches!(pool.offer(unforced), Err(Declined::NoThread)));
    pool.world.started = 1;
    assert!((0..1 + 1 + 3).all(|_| pool.offer(forced).is_ok()));
    let Err(Declined::Refused(cause)) = pool.offer(forced) else { panic!("it is refused") };
    assert_eq!(cause.to_string(), "is full (at its limit of 3 forced tasks)");
    assert!(matches!(pool.offer(unforced), Err(Declined::Refused(Cause::Full(_)))));
    pool.world.started = 0;
    pool.with(|it| it.reconfigure(rules(1, &[room(2)])));
    assert!(matches!(pool.offer(forced), Err(Declined::NoThread)));
}

#[test]
fn a_job_that_comes_after_its_key_was_cancelled_is_told_by_how_far_it_had_got() {
    let mut pool = Pool::managed(1, 1, &[room(0)]);
    let key = pool.key(0, 2);
    let request = call(key, Kind::Task, Patience::Endless);
    let [placed, waiting, polled] = [false, false, true].map(|is_polled| {
        pool.with(|it| it.offer(Request { is_polled, ..request }, |_, _| None).unwrap())
    });
    pool.with(|it| it.cancel_key(key));
    pool.with(|it| [(placed, 0), (waiting, 1), (polled, 2)].map(|(id, job)| it.fill(id, job)));
    assert_eq!(pool.told(), [Cancelled(0), Refused(1)]);
    assert!(pool.with(|it| it.expire(polled)).is_none());
    let answer = pool.with(|it| it.poll(polled, &mut None));
    assert!(matches!(answer, Poll::Ready(Err(Cause::Cancelled))));
    assert_eq!(pool.told(), [Refused(2)]);
}

#[test]
fn only_a_task_that_has_not_started_can_be_withdrawn() {
    let mut pool = Pool::managed(1, 1, &[room(1)]);
    let ids @ [running, queued, waiting] = pool.add(pool.plain(0));
    pool.start();
    assert_eq!(ids.map(|id| pool.dispatcher.was_accepted(id)), [true, true, false]);
    assert_eq!(ids.map(|id| pool.dispatcher.job(id).copied()), [None, Some(1), Some(2)]);
    let removed = [running, waiting, queued].map(|id| pool.with(|it| it.withdraw(id)));
    assert_eq!(removed.map(|it| it.map(|it| it.was_accepted)), [None, Some(false), Some(true)]);
    pool.finish(running);
}

#[test]
fn a_caller_that_polls_for_room_is_refused_when_its_task_expires() {
    let mut pool = Pool::managed(1, 1, &[room(0)]);
    let request = call(pool.plain(0), Kind::Task, Patience::Endless);
    pool.add::<1>(request.flow);
    let id = pool.offer(Request { is_polled: true, ..request }).unwrap();
    pool.with(|it| it.expire(id));
    assert_eq!(pool.told(), [Woke(1)]);
    assert!(matches!(pool.with(|it| it.poll(id, &mut None)), Poll::Ready(Err(Cause::Full(_)))));
}

#[test]
fn the_oldest_task_is_evicted_unless_the_key_has_a_backlog_of_its_own() {
    let mut pool = Pool::managed(1, 1, &[LANE]);
    let (plain, busy, quiet) = (pool.plain(0), pool.key(0, 2), pool.key(1, 2));
    for flow in [busy, busy, plain, plain, busy, busy] {
        pool.add::<1>(flow);
    }
    let calls = [(plain, true), (plain, false), (quiet, false), (busy, false)];
    let victims = calls.map(|(flow, only_own)| pool.with(|it| it.evict(flow, only_own)));
    assert_eq!(victims.map(|it| it.unwrap().1), [2, 0, 1, 4]);
}

#[test]
fn nothing_is_evicted_if_protected_or_with_no_capacity_or_after_shutdown() {
    for (job, capacity, is_running) in [(PROTECTED, 1, true), (0, 0, true), (0, 1, false)] {
        let mut pool = Pool::managed(1, 1, &[room(capacity)]);
        let request = call(pool.plain(0), Kind::Task, Patience::None);
        pool.with(|it| it.offer(request, |_, _| Some(job)).unwrap());
        pool.world.is_running = is_running;
        assert!(pool.with(|it| it.evict(request.flow, false)).is_none());
    }
}

#[test]
fn a_failed_start_refuses_those_who_have_no_other_hope() {
    for (started, starting, is_first, refused) in [
        (0, 0, true, vec![Refused(1), Refused(2), Refused(3)]),
        (1, 0, true, vec![Refused(2), Refused(3)]),
        (0, 1, true, vec![]),
        (0, 1, false, vec![Refused(1), Refused(2)]),
    ] {
        let mut pool = Pool::direct(started, 8, &[room(0)]);
        (pool.world.starting, pool.world.direct.tasks) = (starting, started);
        let (patient, hasty) = (Patience::WhileThreadsExist, Patience::ForAStart);
        for patience in [Patience::Endless, patient, hasty, hasty] {
            pool.offer(call(pool.plain(0), Kind::Task, patience)).unwrap();
        }
        let wanted = pool.with(|it| it.start_failed(&Cause::ZeroPeriod, is_first));
        assert_eq!((wanted, pool.told()), (started + 4 - refused.len(), refused));
    }
}

#[test]
fn a_wait_for_a_start_ends_when_no_more_threads_can_come() {
    let mut pool = Pool::direct(1, 2, &[room(0)]);
    pool.world.direct.tasks = 1;
    let hasty = call(pool.plain(0), Kind::Task, Patience::ForAStart);
    pool.offer(hasty).unwrap();
    // The one thread to come is the first waiter's.
    assert!(matches!(pool.offer(hasty), Err(Declined::Refused(Cause::Full(_)))));
    pool.add::<1>(hasty.flow);
    assert_eq!(pool.told(), []);
    (pool.world.started, pool.world.direct.tasks) = (2, 2);
    assert_eq!(pool.told(), [Refused(0)]);
}

#[test]
fn forced_tasks_behind_their_own_key_never_take_the_places_of_the_threads() {
    let mut pool = Pool::managed(8, 8, &[room(2)]);
    let key = pool.key(0, 1);
    pool.run(key);
    let forced = Request { is_forced: true, ..call(key, Kind::Task, Patience::None) };
    assert_eq!((0..20).take_while(|_| pool.offer(forced).is_ok()).count(), 2 + 3);
}

#[test]
fn a_call_that_waited_only_for_a_thread_is_refused_if_that_brings_it_no_room() {
    let mut pool = Pool::direct(1, 2, &[room(0)]);
    pool.world.direct.tasks = 1;
    pool.offer(call(pool.plain(0), Kind::Task, Patience::ForAStart)).unwrap();
    // The new thread has come with a task of its own.
    (pool.world.started, pool.world.direct.tasks) = (2, 2);
    assert_eq!(pool.told(), [Refused(0)]);
}

#[test]
fn one_keys_waiters_shut_out_no_other_key_while_the_first_thread_starts() {
    let mut pool = Pool::managed(0, 4, &[room(4)]);
    let (busy, new) = (pool.key(0, 1), pool.key(1, 1));
    pool.add::<8>(busy);
    assert!(matches!(pool.try_add(new), Err(Declined::NoThread)));
    assert!(matches!(pool.try_add(busy), Err(Declined::Refused(_))));
}

#[test]
fn a_follow_up_does_not_pass_a_waiter_that_lacks_only_a_place() {
    let mut pool = Pool::managed(2, 2, &[LaneRules { capacity: 1, ..TIMED }]);
    let (key, plain) = (pool.key(0, 1), pool.plain(0));
    let ([own, other], _) = ([key, plain].map(|flow| pool.run(flow)), pool.add::<1>(plain));
    let [waiter] = pool.add(key);
    let request = Request { caller: worker_in(own), ..call(key, Kind::Task, Patience::Endless) };
    let follow_up = pool.offer(request).unwrap();
    pool.finish(other);
    assert_eq!([waiter, follow_up].map(|id| pool.dispatcher.has_place(id)), [true, false]);
}
