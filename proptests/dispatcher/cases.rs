//! Single cases with exact answers: what `rules` leaves open, and what `grid` holds only roughly.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::Dispatcher;
use crate::config::Growth;
use crate::dispatch::{
    Caller, Declined, Direct, Effect, Ends, Figures, Id, Kind, LaneRules, Outlook, Patience,
    Request, Rules, Target, Wait, World,
};
use crate::error::Cause;
use crate::util::time::Tick;
use Told::{Cancelled, Forgot, Refused, Released, Woke};

const LANE: LaneRules = LaneRules { capacity: 100, cap: usize::MAX, weight: 1, target: None };
const TIMED: LaneRules = LaneRules { target: Some(millis(100)), ..LANE };

/// The places that the world keeps for the dispatcher.
const CLAIMED: usize = 1000;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn at(count: u64) -> Tick {
    Tick::START.after(millis(count))
}

fn room(capacity: usize) -> LaneRules {
    LaneRules { capacity, ..LANE }
}

fn rules(max: usize, lanes: &[LaneRules]) -> Rules {
    let (growth, key_memory) = (Growth::QueueFirst, millis(5000));
    Rules { core: 1, max, growth, force_limit: 3, key_memory, lanes: lanes.to_vec() }
}

fn call(flow: Id, kind: Kind, patience: Patience) -> Request {
    let (is_polled, caller) = (kind != Kind::Task, Caller::default());
    Request { flow, kind, patience, is_forced: false, is_polled, caller }
}

fn worker_in(task: Id) -> Caller {
    Caller { is_worker: true, turn: Some(task), resolving: 0 }
}

#[track_caller]
fn assert_near(seen: f64, expected: f64, tolerance: f64) {
    assert!((seen / expected - 1.0).abs() <= tolerance, "{seen} is not about {expected}");
}

/// An effect, with the number of its call or key.
#[derive(Debug, PartialEq)]
enum Told {
    Released(usize),
    Woke(usize),
    Refused(usize),
    Cancelled(usize),
    Forgot(usize),
}

/// A dispatcher whose world changes only as the test says. Calls are numbered from 0.
struct Pool {
    dispatcher: Dispatcher,
    world: World,
    calls: usize,
    told: Vec<Told>,
}

impl Pool {
    fn direct(started: usize, max: usize, lanes: &[LaneRules]) -> Self {
        let world = World {
            now: Tick::START,
            is_running: true,
            started,
            starting: 0,
            starts_fail: false,
            direct: Direct::default(),
            claimed: CLAIMED,
            resolving: 0,
        };
        Self { dispatcher: Dispatcher::new(rules(max, lanes)), world, calls: 0, told: Vec::new() }
    }

    fn managed(started: usize, max: usize, lanes: &[LaneRules]) -> Self {
        let mut pool = Self::direct(started, max, lanes);
        pool.dispatcher.become_managed();
        pool
    }

    fn step<R>(&mut self, events: impl FnOnce(&mut Dispatcher) -> R) -> (R, Outlook) {
        let (result, outlook, effects) = self.dispatcher.step(self.world, events);
        self.told.extend(effects.into_iter().filter_map(|effect| match effect {
            Effect::Release(call) => Some(Released(call)),
            Effect::Wake(call, _) => Some(Woke(call)),
            Effect::Refuse(call, _) => Some(Refused(call)),
            Effect::Cancel(call, _) => Some(Cancelled(call)),
            Effect::Forget(key) => Some(Forgot(key)),
            _ => None,
        }));
        (result, outlook)
    }

    fn with<R>(&mut self, events: impl FnOnce(&mut Dispatcher) -> R) -> R {
        self.step(events).0
    }

    fn outlook(&mut self) -> Outlook {
        self.step(|_| ()).1
    }

    fn pass(&mut self, time: u64) -> Outlook {
        self.world.now = self.world.now.after(millis(time));
        self.outlook()
    }

    /// The effects since the last call.
    fn told(&mut self) -> Vec<Told> {
        self.outlook();
        std::mem::take(&mut self.told)
    }

    fn figures(&mut self, lane: usize) -> Figures {
        self.with(|it| it.figures().nth(lane).unwrap())
    }

    fn plain(&self, lane: usize) -> Id {
        self.dispatcher.unkeyed(lane)
    }

    fn key(&mut self, key: usize, concurrency: usize) -> Id {
        self.with(|it| it.keyed(Id::default(), (0, concurrency), || key))
    }

    /// A task comes with its job, and a caller that polls leaves its waker.
    fn offer(&mut self, request: Request) -> Result<Id, Declined> {
        let number = self.calls;
        self.calls += 1;
        self.with(|it| {
            let id = it.offer(request, |_, _| (!request.is_polled).then_some((number, false)))?;
            request.is_polled.then(|| it.poll(id, &mut Some(number)));
            Ok(id)
        })
    }

    fn try_add(&mut self, flow: Id) -> Result<Id, Declined> {
        self.offer(call(flow, Kind::Task, Patience::None))
    }

    /// Each call gets a place, or waits for one.
    fn ask<const N: usize>(&mut self, flow: Id, kind: Kind) -> [Id; N] {
        [(); N].map(|()| self.offer(call(flow, kind, Patience::Endless)).unwrap())
    }

    fn add<const N: usize>(&mut self, flow: Id) -> [Id; N] {
        self.ask(flow, Kind::Task)
    }

    fn start(&mut self) -> Id {
        self.with(Dispatcher::next).unwrap().id
    }

    fn run(&mut self, flow: Id) -> Id {
        self.add::<1>(flow);
        self.start()
    }

    fn finish(&mut self, id: Id) {
        self.with(|it| it.finish(id, true));
    }

    /// Starts and ends so many tasks in turn, and gives their entries.
    fn order<const N: usize>(&mut self, each: u64) -> [Id; N] {
        [(); N].map(|()| {
            let id = self.start();
            self.pass(each);
            self.finish(id);
            id
        })
    }

    fn block(&mut self, caller: Caller, target: Target) -> Outlook {
        let sleeper = Some((0, Rc::new(Cell::new(Some(target)))));
        self.step(|it| it.block(Wait { sleeper, caller, target, is_timed: false })).1
    }

    /// Whether a thread that blocks for room in a full flow is refused for it.
    fn deadlocks(&mut self, caller: Caller, flow: Id) -> bool {
        let request = Request { caller, ..call(flow, Kind::Task, Patience::Endless) };
        let id = self.offer(request).unwrap();
        assert!(!self.dispatcher.has_place(id));
        self.block(caller, Target::Room(id));
        self.told() == [Refused(self.calls - 1)]
    }
}

mod books {
    use super::*;

    #[test]
    fn an_id_survives_being_a_word() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        for id in pool.add::<3>(pool.plain(0)) {
            assert_eq!(Id::from_bits(id.to_bits()), id);
        }
    }

    #[test]
    fn time_never_runs_backwards() {
        let mut pool = Pool::direct(1, 1, &[LANE]);
        pool.pass(10);
        pool.world.now = at(5);
        assert_eq!(pool.with(|it| it.now()), at(10));
    }

    #[test]
    fn only_a_target_a_service_or_a_blocked_thread_needs_the_time() {
        let [mut blocked, mut served] = [(); 2].map(|()| Pool::managed(1, 1, &[room(0)]));
        let task = blocked.run(blocked.plain(0));
        assert!(!blocked.dispatcher.needs_the_time());
        assert!(!blocked.block(worker_in(task), Target::Lane(0)).may_deadlock);
        assert_eq!(blocked.dispatcher.blocked(), 1);
        served.ask::<2>(served.plain(0), Kind::Service);
        for pool in [blocked, served, Pool::direct(1, 1, &[TIMED])] {
            assert!(pool.dispatcher.needs_the_time());
        }
    }

    #[test]
    fn tasks_permits_and_waiters_are_each_counted() {
        let mut pool = Pool::managed(1, 1, &[room(5)]);
        let plain = pool.plain(0);
        pool.add::<3>(plain);
        pool.ask::<3>(plain, Kind::Permit);
        assert!(!pool.outlook().has_waiters);
        pool.add::<2>(plain);
        pool.ask::<1>(plain, Kind::Permit);
        pool.ask::<2>(plain, Kind::Service);
        let (outlook, Figures { active, queued, waiting, permits, .. }) =
            (pool.outlook(), pool.figures(0));
        // Of the services, only the first is owed a place.
        assert_eq!((outlook.claims, outlook.tasks, outlook.has_waiters), (10, 5, true));
        assert_eq!((active, queued, waiting, permits), (1, 2, 5, 3));
    }

    #[test]
    fn an_idle_worker_is_counted_for_one_lane_only() {
        let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
        (0..2).for_each(|lane| _ = pool.add::<1>(pool.plain(lane)));
        assert_eq!([0, 1].map(|lane| pool.figures(lane).active), [1, 0]);
    }

    #[test]
    fn a_key_is_forgotten_once_it_has_been_idle_for_long_enough() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let (_, key) = (pool.key(1, 1), pool.key(2, 1));
        pool.add::<1>(key);
        pool.order::<1>(1000);
        assert_eq!((pool.pass(3999).alarm, pool.told()), (at(5000), vec![]));
        assert_eq!((pool.pass(1).alarm, pool.told()), (at(6000), vec![Forgot(1)]));
        assert_eq!((pool.pass(1000).alarm, pool.told()), (Tick::NEVER, vec![Forgot(2)]));
    }

    #[test]
    fn idle_keys_are_forgotten_early_in_a_crowd_and_at_shutdown() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        (0..=4096).for_each(|key| _ = pool.key(key, 1));
        assert_eq!(pool.told(), [Forgot(0)]);
        pool.world.is_running = false;
        assert_eq!(pool.told().len(), 4096);
    }

    #[test]
    fn a_waiter_is_told_how_many_tasks_are_ahead_of_its_place() {
        let mut pool = Pool::managed(1, 1, &[room(4)]);
        let [first, ..] = pool.add::<5>(pool.plain(0));
        pool.ask::<1>(pool.plain(0), Kind::Permit);
        let (.., effects) = pool.dispatcher.step(pool.world, |it| it.withdraw(first));
        assert!(matches!(effects[..], [Effect::Wake(5, 3)]));
    }

    #[test]
    fn a_cause_that_nobody_heard_is_handed_out_to_be_dropped() {
        let mut pool = Pool::managed(1, 1, &[room(0)]);
        let [_, waiter] = pool.ask(pool.plain(0), Kind::Permit);
        pool.with(|it| it.give_up(waiter));
        let (.., effects) = pool.dispatcher.step(pool.world, |it| it.withdraw(waiter));
        assert!(matches!(effects[..], [Effect::DropCause(_)]));
    }
}

mod direct_places {
    use super::*;

    #[test]
    fn a_cap_or_a_second_lane_keeps_a_pool_managed() {
        let lanes: [&[_]; 3] = [&[LANE], &[LaneRules { cap: 9, ..LANE }], &[LANE, LANE]];
        let pools = lanes.map(|lanes| Pool::direct(1, 1, lanes).dispatcher);
        assert_eq!(
            pools.map(|it| [it.is_managed(), it.has_a_cap()]),
            [false, true, true].map(|it| [it; 2])
        );
    }

    #[test]
    fn a_pool_can_be_direct_again_after_its_last_keyed_task() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let key = pool.key(0, 1);
        let task = pool.run(key);
        pool.add::<2>(pool.plain(0));
        assert!(!pool.dispatcher.could_be_direct());
        pool.finish(task);
        assert!(pool.dispatcher.could_be_direct());
        assert_eq!(pool.step(Dispatcher::become_direct).1.claimed, CLAIMED - 2);
        assert_eq!(pool.told(), [Released(1), Released(2)]);
    }

    #[test]
    fn one_free_place_lets_in_one_waiter() {
        let mut pool = Pool::direct(1, 1, &[room(2)]);
        pool.world.direct = Direct { tasks: 1, dead: 1, permits: 1 };
        pool.add::<2>(pool.plain(0));
        assert_eq!(pool.figures(0).waiting, 2);
        pool.world.direct.dead = 0;
        assert_eq!((pool.outlook().claimed, pool.told), (CLAIMED - 1, vec![Released(0)]));
    }

    #[test]
    fn a_place_that_is_handed_out_stays_taken() {
        for kind in [Kind::Task, Kind::Permit] {
            let mut pool = Pool::direct(1, 1, &[room(0)]);
            let request =
                Request { is_polled: true, ..call(pool.plain(0), kind, Patience::Endless) };
            let [first, second] = [(); 2].map(|()| pool.offer(request).unwrap());
            let (handed, outlook) = pool.step(|it| [second, first].map(|id| it.hand_out(id)));
            assert_eq!((handed, outlook.claimed), ([false, true], CLAIMED - 1));
            assert!(outlook.has_waiters);
        }
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let [permit] = pool.ask(pool.plain(0), Kind::Permit);
        assert!(!pool.with(|it| it.hand_out(permit)));
    }

    #[test]
    fn a_task_from_the_ring_goes_ahead_of_newer_ones() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let plain = pool.plain(0);
        pool.add::<1>(plain);
        let adopt = |it: &mut Dispatcher| {
            let id = it.take_over_direct_place(plain);
            assert!(it.fill(id, 7, false));
        };
        assert_eq!(pool.step(|it| it.adopt(adopt)).1.claimed, CLAIMED + 1);
        assert_eq!(pool.with(Dispatcher::next).unwrap().job, Some(7));
    }

    #[test]
    fn running_direct_tasks_count_against_a_new_cap() {
        let mut pool = Pool::managed(4, 4, &[LaneRules { cap: 3, ..LANE }]);
        pool.world.direct.tasks = 2;
        pool.add::<3>(pool.plain(0));
        assert_eq!((pool.outlook().startable, pool.outlook().demand), (1, 3));
    }

    #[test]
    fn dead_tasks_and_permits_take_places() {
        for (tasks, dead, permits) in [(1, 1, 0), (1, 0, 1), (0, 1, 1)] {
            let mut pool = Pool::direct(1, 1, &[room(1)]);
            pool.world.direct = Direct { tasks, dead, permits };
            assert!(pool.try_add(pool.plain(0)).is_err());
        }
    }
}

mod refusals {
    use super::*;

    #[test]
    fn forced_tasks_have_an_allowance_beyond_the_capacity() {
        let mut pool = Pool::managed(0, 1, &[room(1)]);
        let unforced = call(pool.plain(0), Kind::Task, Patience::None);
        let forced = Request { is_forced: true, ..unforced };
        assert!(matches!(pool.offer(unforced), Err(Declined::NoThread)));
        pool.world.started = 1;
        assert!((0..1 + 1 + 3).all(|_| pool.offer(forced).is_ok()));
        assert!(matches!(pool.offer(forced), Err(Declined::Refused(Cause::Limit(_, 3)))));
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
        pool.with(|it| {
            [(placed, 0), (waiting, 1), (polled, 2)].map(|(id, job)| it.fill(id, job, false))
        });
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
        for (is_protected, capacity, is_running) in
            [(true, 1, true), (false, 0, true), (false, 1, false)]
        {
            let mut pool = Pool::managed(1, 1, &[room(capacity)]);
            let request = call(pool.plain(0), Kind::Task, Patience::None);
            pool.with(|it| it.offer(request, |_, _| Some((0, is_protected))).unwrap());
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
}

mod services {
    use super::*;

    /// Six services wait, as calls 0 to 5, and then so many places come free.
    fn freeing(places: usize) -> (Pool, [Id; 6]) {
        let mut pool = Pool::direct(1, 1, &[room(9)]);
        pool.world.direct.tasks = 10;
        let services = pool.ask(pool.plain(0), Kind::Service);
        assert_eq!(pool.pass(1000).alarm, Tick::NEVER);
        pool.world.direct.tasks -= places;
        (pool, services)
    }

    #[test]
    fn one_service_is_woken_for_each_free_place_and_only_the_first_holds_it() {
        let (mut pool, services) = freeing(3);
        assert_eq!(pool.told(), [Woke(0), Woke(1), Woke(2)]);
        assert_eq!(pool.figures(0).permits, 1);
        for id in [services[1], services[2]] {
            assert!(pool.with(|it| it.service_answers(id) && it.has_place(id)));
        }
        assert_eq!((pool.told(), pool.outlook().alarm), (vec![], at(1080)));
    }

    #[test]
    fn the_call_to_a_service_that_is_dropped_goes_to_the_next() {
        let (mut pool, services) = freeing(4);
        pool.told();
        pool.with(|it| it.withdraw(services[1]));
        assert_eq!(pool.told(), [Woke(4)]);
    }

    #[test]
    fn all_services_are_woken_if_those_that_were_called_stay_silent() {
        let (mut pool, _) = freeing(2);
        pool.told();
        assert_eq!((pool.pass(3).alarm, pool.told()), (at(1004), vec![]));
        assert_eq!((pool.pass(1).alarm, pool.told()), (at(1080), [2, 3, 4, 5].map(Woke).into()));
    }

    #[test]
    fn a_silent_service_loses_its_place_and_later_its_position() {
        for (later, is_in_time) in [(20, true), (21, false)] {
            let (mut pool, [first, ..]) = freeing(1);
            assert_eq!(pool.told(), [Woke(0)]);
            pool.pass(80);
            assert_eq!((pool.figures(0).permits, pool.told().len()), (0, 5));
            pool.pass(later);
            assert_eq!(pool.with(|it| it.service_answers(first)), is_in_time);
        }
    }

    #[test]
    fn a_service_gets_no_place_that_newcomers_could_still_take() {
        let (mut pool, _) = freeing(1);
        pool.world.claimed = 0;
        assert_eq!(pool.told(), []);
        pool.world.claimed = 1;
        assert_eq!(pool.told(), [Woke(0)]);
    }

    #[test]
    fn the_calls_that_wait_for_the_first_thread_leave_a_service_no_room() {
        let mut pool = Pool::direct(0, 1, &[room(1)]);
        let [_, last] = pool.add(pool.plain(0));
        let [service] = pool.ask(pool.plain(0), Kind::Service);
        assert!(!pool.dispatcher.has_place(service));
        pool.with(|it| it.withdraw(last));
        assert_eq!(pool.told(), [Woke(2)]);
    }

    #[test]
    fn a_service_does_not_wait_for_the_first_thread() {
        let mut pool = Pool::direct(0, 1, &[LANE]);
        let [service] = pool.ask(pool.plain(0), Kind::Service);
        assert_eq!((pool.dispatcher.has_place(service), pool.told()), (true, vec![]));
    }
}

mod turns {
    use super::*;

    #[test]
    fn a_turn_is_free_only_under_both_caps() {
        let mut pool = Pool::managed(4, 4, &[LaneRules { cap: 2, ..LANE }]);
        let (key, plain) = (pool.key(0, 1), pool.plain(0));
        let turns = [key, key, plain, plain].map(|flow| pool.with(|it| it.free_turn(flow)));
        assert_eq!(turns.map(|turn| turn.is_some()), [true, false, true, false]);
    }

    #[test]
    fn a_joiner_is_given_the_earlier_tasks_of_an_ordered_key_only_if_it_takes_them() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let key = pool.key(0, 1);
        let [first, second] = pool.add(key);
        let mut start = |takes_earlier| {
            let started = pool.with(|it| it.start_now(second, Caller::default(), takes_earlier))?;
            pool.finish(started.id);
            Some(started.id)
        };
        assert_eq!([start(false), start(true), start(false)], [None, Some(first), Some(second)]);
    }

    #[test]
    fn a_joiner_lends_its_turn_to_the_task_that_it_awaits() {
        for (cap, concurrency) in [(2, 8), (usize::MAX, 2)] {
            let mut pool = Pool::managed(2, 4, &[LaneRules { cap, ..LANE }]);
            let key = pool.key(0, concurrency);
            let [parent, _] = [(); 2].map(|()| pool.run(key));
            let [other, child] = pool.add(key);
            // An outsider has no turn to lend, and one holder is still at work.
            assert_eq!(pool.block(Caller::default(), Target::Task(other)).startable, 0);
            let outlook = pool.block(worker_in(parent), Target::Task(child));
            assert_eq!((outlook.startable, outlook.wanted), (1, 3));
            pool.world.started = 3;
            assert_eq!((pool.start(), pool.outlook().startable), (child, 0));
        }
    }

    #[test]
    fn a_batch_that_waits_for_a_turn_counts_as_waiting_in_its_lane() {
        let mut pool = Pool::managed(1, 1, &[LANE, LaneRules { cap: 1, ..LANE }]);
        let flow = pool.plain(1);
        pool.run(flow);
        let guest = pool.with(|it| it.guest(flow));
        pool.block(Caller::default(), Target::Turn(guest));
        assert_eq!([0, 1].map(|lane| pool.figures(lane).waiting), [0, 1]);
    }

    #[test]
    fn keys_and_tasks_with_no_key_start_in_order_of_arrival() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let flows = [pool.plain(0), pool.key(0, 1), pool.plain(0), pool.key(1, 1)];
        let tasks = flows.map(|flow| pool.add::<1>(flow)[0]);
        assert_eq!(pool.order(1), tasks);
    }

    #[test]
    fn a_key_whose_task_had_expired_keeps_its_spot() {
        for has_run in [false, true] {
            let mut pool = Pool::managed(1, 1, &[LANE]);
            let key = pool.key(0, 1);
            let ([_, keyed], [plain]) = (pool.add(key), pool.add(pool.plain(0)));
            let first = pool.start();
            pool.with(|it| it.finish(first, has_run));
            assert_eq!(pool.start(), if has_run { plain } else { keyed });
        }
    }

    #[test]
    fn a_lane_or_a_key_earns_no_credit_by_being_idle() {
        for is_keyed in [false, true] {
            let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
            let [busy, idle] =
                [0, 1].map(|it| if is_keyed { pool.key(it, 1) } else { pool.plain(it) });
            pool.add::<30>(busy);
            pool.order::<20>(10);
            let late = pool.add::<10>(idle);
            let turns = pool.order::<10>(10).into_iter().filter(|id| late.contains(id)).count();
            assert!((5..=6).contains(&turns), "{turns}");
        }
    }

    #[test]
    fn a_new_thread_serves_a_lane_that_has_none() {
        for (started, lane) in [(2, 0), (3, 1)] {
            let mut pool = Pool::managed(2, 3, &[LaneRules { weight: 9, ..LANE }, LANE]);
            let [first, _] = [0, 1].map(|lane| pool.add::<3>(pool.plain(lane))[0]);
            assert_eq!(pool.start(), first);
            pool.order::<1>(10);
            pool.world.started = started;
            assert_eq!(pool.with(Dispatcher::next).unwrap().lane, lane);
        }
    }

    #[test]
    fn lanes_share_one_thread_by_weight() {
        let mut pool = Pool::managed(1, 1, &[6, 2].map(|weight| LaneRules { weight, ..LANE }));
        let [heavy, _] = [0, 1].map(|lane| pool.add::<40>(pool.plain(lane)));
        assert_eq!(pool.order::<40>(10).iter().filter(|id| heavy.contains(id)).count(), 30);
    }

    #[test]
    fn a_lane_or_a_key_keeps_its_whole_threads_whatever_it_has_used() {
        for is_keyed in [false, true] {
            let mut pool = Pool::managed(6, 6, &[LaneRules { weight: 2, ..LANE }; 3]);
            let flows = [0, 1].map(|it| if is_keyed { pool.key(it, 6) } else { pool.plain(it) });
            let [tasks, _] = flows.map(|flow| pool.add::<6>(flow));
            (0..6).for_each(|_| _ = pool.start());
            pool.pass(100);
            pool.finish(tasks[0]);
            assert_eq!(pool.start(), tasks[3]);
        }
    }

    #[test]
    fn a_worker_that_is_in_no_task_has_no_turn_to_lend() {
        let mut pool = Pool::managed(2, 2, &[LaneRules { cap: 1, ..LANE }]);
        let [_, queued] = pool.add(pool.plain(0));
        pool.start();
        let worker = Caller { is_worker: true, ..Caller::default() };
        assert!(pool.with(|it| it.start_now(queued, worker, false)).is_none());
    }

    #[test]
    fn keys_that_start_together_are_each_charged_their_usual_time() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let [slow, quick] = [0, 1].map(|key| pool.key(key, 100));
        let slow_tasks = pool.add::<30>(slow);
        pool.add::<70>(quick);
        for _ in 0..60 {
            let task = pool.start();
            pool.pass(if slow_tasks.contains(&task) { 30 } else { 10 });
            pool.finish(task);
        }
        let started = [(); 16].map(|()| pool.start());
        let slow_ones = started.iter().filter(|task| slow_tasks.contains(task)).count();
        // A quarter, or a little more while its mean is still rising.
        assert!((4..=5).contains(&slow_ones), "{slow_ones}");
    }

    #[test]
    fn a_lane_that_waited_behind_a_long_task_is_owed_that_time() {
        let mut pool = Pool::managed(1, 1, &[LANE, LANE]);
        let [_, waiting] = [0, 1].map(|lane| pool.add::<10>(pool.plain(lane)));
        pool.order::<1>(100);
        assert_eq!(pool.order(10), waiting);
    }

    #[test]
    fn a_share_that_a_capped_lane_left_unused_is_no_credit_for_a_newcomer() {
        let mut pool = Pool::managed(2, 2, &[LANE, LANE, LaneRules { cap: 1, weight: 9, ..LANE }]);
        pool.run(pool.plain(2));
        pool.add::<30>(pool.plain(0));
        pool.order::<20>(10);
        let late = pool.add::<8>(pool.plain(1));
        let turns = pool.order::<8>(10).into_iter().filter(|id| late.contains(id)).count();
        assert!((4..=5).contains(&turns), "{turns}");
    }

    #[test]
    fn a_light_key_passes_only_a_queue_that_is_mostly_heavy() {
        for plain_tasks in [2, 3] {
            let mut pool = Pool::managed(1, 1, &[TIMED]);
            let [heavy, light] = [0, 1].map(|key| pool.key(key, 100));
            pool.add::<1>(heavy);
            pool.order::<1>(1);
            pool.add::<3>(heavy);
            (0..plain_tasks).for_each(|_| _ = pool.add::<1>(pool.plain(0)));
            let [task] = pool.add(light);
            assert_eq!(pool.start() == task, plain_tasks < 3);
        }
    }

    #[test]
    fn a_new_key_starts_level_with_the_busy_ones() {
        let mut pool = Pool::managed(1, 1, &[LANE]);
        let [first, second, new] = [0, 1, 2].map(|key| pool.key(key, 100));
        [first, second].into_iter().for_each(|key| _ = pool.add::<20>(key));
        pool.order::<20>(10);
        let late = pool.add::<9>(new);
        assert_eq!(pool.order::<9>(10).iter().filter(|id| late.contains(id)).count(), 3);
    }

    #[test]
    fn a_lane_owes_at_most_two_of_its_tasks() {
        let mut pool = Pool::managed(4, 4, &[LANE, LaneRules { weight: 4, ..LANE }]);
        let long = [(); 3].map(|()| pool.run(pool.plain(0)));
        let others = pool.add::<20>(pool.plain(1));
        pool.order::<1>(0);
        pool.add::<1>(pool.plain(0));
        pool.pass(100);
        long.into_iter().for_each(|task| pool.finish(task));
        pool.world.started = 1;
        // Its share was 60 ms, so it stands at 260, and each of the others counts for 25.
        assert_eq!(pool.order::<15>(100).iter().take_while(|id| others.contains(id)).count(), 11);
    }
}

mod deadlocks {
    use super::*;

    #[test]
    fn a_waiter_is_refused_only_if_the_task_that_the_other_thread_awaits_is_stuck() {
        for (awaited, is_stuck) in [(0, true), (1, true), (2, false)] {
            let mut pool = Pool::managed(2, 2, &[room(1), LANE]);
            let plain = pool.plain(0);
            let [waiter, joiner, queued] = pool.add(plain);
            assert_eq!([pool.start(), pool.start()], [waiter, joiner]);
            let elsewhere = pool.with(|it| it.free_turn(it.unkeyed(1))).unwrap().id;
            pool.block(worker_in(joiner), Target::Task([waiter, queued, elsewhere][awaited]));
            assert_eq!(pool.deadlocks(worker_in(waiter), plain), is_stuck, "{awaited}");
        }
    }

    #[test]
    fn a_join_of_a_direct_task_may_be_over_while_another_thread_is_resolving() {
        for (resolving, own, is_stuck) in [(0, 0, true), (1, 0, false), (1, 1, true)] {
            let mut pool = Pool::direct(2, 2, &[room(1)]);
            (pool.world.direct.tasks, pool.world.resolving) = (3, resolving);
            let worker = Caller { is_worker: true, turn: None, resolving: 0 };
            pool.block(worker, Target::Lane(0));
            assert_eq!(
                pool.deadlocks(Caller { resolving: own, ..worker }, pool.plain(0)),
                is_stuck
            );
        }
    }

    #[test]
    fn a_start_that_is_under_way_may_yet_make_room_though_others_have_failed() {
        for starting in [0, 1] {
            let mut pool = Pool::managed(1, 2, &[room(0)]);
            let plain = pool.plain(0);
            pool.add::<2>(plain);
            (pool.world.starting, pool.world.starts_fail) = (starting, true);
            let task = pool.start();
            assert_eq!(pool.deadlocks(worker_in(task), plain), starting == 0);
        }
    }

    #[test]
    fn a_free_worker_will_clear_the_places_of_dead_tasks() {
        for (dead, permits) in [(2, 0), (0, 2)] {
            let mut pool = Pool::direct(2, 2, &[room(1)]);
            pool.world.direct = Direct { tasks: 1, dead, permits };
            let worker = Caller { is_worker: true, turn: None, resolving: 0 };
            assert_eq!(pool.deadlocks(worker, pool.plain(0)), dead == 0);
        }
    }

    #[test]
    fn a_join_that_has_a_time_limit_or_awaits_a_moving_lane_will_end() {
        for (lane, is_timed, is_stuck) in [(0, false, true), (0, true, false), (1, false, false)] {
            let mut pool = Pool::managed(2, 2, &[room(0), LANE]);
            let [waiter, joiner] = [(); 2].map(|()| pool.run(pool.plain(0)));
            pool.with(|it| it.free_turn(it.unkeyed(1)));
            let (caller, target) = (worker_in(joiner), Target::Lane(lane));
            let sleeper = Some((0, Rc::new(Cell::new(Some(target)))));
            pool.with(|it| it.block(Wait { sleeper, caller, target, is_timed }));
            assert_eq!(pool.deadlocks(worker_in(waiter), pool.plain(0)), is_stuck);
        }
    }

    #[test]
    fn a_direct_pool_that_can_grow_has_room_coming() {
        let mut pool = Pool::direct(1, 2, &[room(0)]);
        pool.world.direct.tasks = 1;
        assert!(!pool.deadlocks(Caller { is_worker: true, ..Caller::default() }, pool.plain(0)));
    }

    #[test]
    fn other_tasks_help_a_stuck_key_only_if_their_places_would_be_enough() {
        for has_a_place in [true, false] {
            let mut pool = Pool::managed(2, 2, &[room(2)]);
            let (key, plain) = (pool.key(0, 1), pool.plain(0));
            let task = pool.run(key);
            pool.ask::<2>(plain, Kind::Permit);
            pool.ask::<1>(plain, if has_a_place { Kind::Task } else { Kind::Permit });
            pool.with(|it| it.free_turn(plain));
            assert_eq!(pool.deadlocks(worker_in(task), key), !has_a_place);
        }
    }

    #[test]
    fn a_task_of_the_waiter_s_own_flow_can_make_room_for_a_key() {
        let mut pool = Pool::managed(2, 2, &[room(0)]);
        let (key, [waiter, _]) = (pool.key(0, 1), [(); 2].map(|()| pool.run(pool.plain(0))));
        assert!(!pool.deadlocks(worker_in(waiter), key));
    }

    #[test]
    fn tasks_in_the_ring_do_not_move_a_key() {
        let mut pool = Pool::managed(2, 2, &[room(1)]);
        let key = pool.key(0, 1);
        let [task, _] = [pool.run(key), pool.add::<1>(key)[0]];
        pool.world.direct.tasks = 2;
        assert!(pool.deadlocks(worker_in(task), key));
    }

    #[test]
    fn a_task_that_an_outsider_awaits_makes_room_on_the_waiter_s_turn() {
        for is_keyed in [false, true] {
            let cap = if is_keyed { 3 } else { 2 };
            let mut pool = Pool::managed(3, 3, &[LaneRules { cap, ..room(1) }]);
            let flow = if is_keyed { pool.key(0, 2) } else { pool.plain(0) };
            let ([waiter, joiner], [queued]) = ([(); 2].map(|()| pool.run(flow)), pool.add(flow));
            pool.block(Caller::default(), Target::Task(queued));
            assert_eq!(pool.dispatcher.blocked(), 0);
            pool.block(worker_in(joiner), Target::Task(waiter));
            assert!(!pool.deadlocks(worker_in(waiter), flow));
        }
    }

    #[test]
    fn a_keyed_task_that_joins_a_direct_one_is_stuck_only_once_that_one_is() {
        let mut pool = Pool::managed(3, 3, &[room(1)]);
        let keys = [0, 1].map(|key| pool.key(key, 1));
        let [joiner, waiter] = keys.map(|key| pool.run(key));
        pool.add::<1>(keys[0]);
        pool.world.direct.tasks = 1;
        pool.block(worker_in(joiner), Target::Lane(0));
        assert!(!pool.deadlocks(worker_in(waiter), keys[0]));
        assert!(pool.deadlocks(Caller { is_worker: true, ..Caller::default() }, keys[0]));
    }
}

mod growth {
    use super::*;

    #[test]
    fn a_plain_queue_that_is_over_its_capacity_grows_only_to_make_up_for_a_failed_start() {
        let mut pool = Pool::direct(1, 8, &[room(2)]);
        pool.world.direct.tasks = 5;
        assert_eq!(pool.outlook().wanted, 1);
        assert_eq!(pool.with(|it| it.start_failed(&Cause::ZeroPeriod, true)), 3);
        assert_eq!(pool.outlook().wanted, 3);
        pool.world.started = 3;
        pool.outlook();
        pool.world.direct.tasks = 7;
        assert_eq!(pool.outlook().wanted, 3);
    }

    #[test]
    fn a_service_is_given_a_place_before_its_thread() {
        for (kind, wanted) in [(Kind::Permit, 1), (Kind::Service, 2)] {
            let mut pool = Pool::direct(1, 8, &[room(1)]);
            pool.world.direct.tasks = wanted;
            pool.ask::<1>(pool.plain(0), kind);
            pool.world.direct.tasks = 2;
            assert_eq!(pool.outlook().wanted, wanted);
        }
    }

    #[test]
    fn a_managed_pool_grows_for_the_tasks_that_overfill_its_queue() {
        let mut pool = Pool::managed(1, 8, &[room(2)]);
        pool.run(pool.plain(0));
        let wanted = [(); 4].map(|()| (pool.add::<1>(pool.plain(0)), pool.outlook().wanted).1);
        assert_eq!(wanted, [1, 1, 2, 3]);
    }

    #[test]
    fn a_lane_with_work_and_nothing_running_gets_a_thread() {
        let mut pool = Pool::managed(1, 8, &[LANE, LANE]);
        pool.run(pool.plain(0));
        pool.add::<3>(pool.plain(1));
        assert_eq!(pool.outlook().wanted, 2);
    }

    #[test]
    fn tasks_that_have_waited_for_a_third_of_the_target_get_threads() {
        let mut pool = Pool::managed(1, 8, &[LaneRules { target: Some(millis(300)), ..LANE }]);
        let plain = pool.plain(0);
        let first = pool.run(plain);
        assert_eq!(pool.outlook().alarm, Tick::NEVER);
        pool.with(|it| {
            let request = call(plain, Kind::Task, Patience::None);
            [0, 1].map(|job| it.offer(request, |_, _| Some((job, false))).unwrap())
        });
        assert_eq!(pool.outlook().alarm, at(100));
        assert_eq!([99, 1].map(|time| pool.pass(time).wanted), [1, 3]);
        pool.with(|it| (it.finish(first, true), it.next().is_some()));
        assert_eq!(pool.outlook().wanted, 2);
    }

    #[test]
    fn a_key_gets_one_more_thread_where_it_would_otherwise_meet_its_share() {
        for (starting, wanted) in [(0, [1, 1, 2, 3]), (1, [1, 1, 1, 3])] {
            let mut pool = Pool::managed(1, 8, &[room(4)]);
            let key = pool.key(0, 8);
            pool.run(pool.plain(0));
            pool.world.starting = starting;
            let add = |_| {
                pool.add::<1>(key);
                let wanted = pool.outlook().wanted;
                pool.world.starting = pool.world.starting.max(wanted - 1);
                wanted
            };
            assert_eq!([(); 4].map(add), wanted);
        }
    }

    #[test]
    fn a_refusal_gets_threads_for_all_that_could_run() {
        let mut pool = Pool::managed(1, 2, &[room(8)]);
        let key = pool.key(0, 1);
        pool.run(key);
        pool.add::<1>(pool.plain(0));
        pool.add::<4>(key);
        assert_eq!(pool.outlook().wanted, 1);
        assert!(pool.try_add(key).is_err());
        assert_eq!(pool.outlook().wanted, 2);
    }

    #[test]
    fn while_anybody_waits_for_room_each_new_task_gets_a_thread() {
        let mut pool = Pool::managed(1, 2, &[room(8)]);
        let key = pool.key(0, 1);
        pool.run(key);
        pool.add::<6>(key);
        pool.add::<1>(pool.plain(0));
        assert_eq!(pool.outlook().wanted, 2);
    }
}

mod measurements {
    use super::*;

    /// Two threads end a task each every 5 ms, which is 40 in a target, while so many others wait.
    fn steady(queued: usize, time: u64) -> Pool {
        let mut pool = Pool::direct(2, 2, &[TIMED]);
        pool.world.direct.tasks = 2 + queued;
        pool.outlook();
        for _ in 0..time / 5 {
            pool.pass(5);
            pool.with(|it| {
                it.count_ends(it.unkeyed(0), Ends { ran: 2, time: millis(10), expired: 0 })
            });
        }
        pool
    }

    #[test]
    fn the_limit_is_what_starts_within_the_target_and_half_that_in_an_overload() {
        for (queued, time, limit) in [(0, 1000, 40.0), (9, 500, 40.0), (9, 505, 20.0)] {
            assert_near(steady(queued, time).figures(0).limit as f64, limit, 0.05);
        }
    }

    #[test]
    fn the_limit_falls_while_tasks_wait_and_none_ends_or_some_expire() {
        let mut pool = steady(9, 2000);
        // The evidence is 80 tasks in two targets.
        pool.with(|it| it.count_ends(it.unkeyed(0), Ends { expired: 20, ..Ends::default() }));
        assert_eq!(pool.figures(0).limit, 15);
        pool.pass(200);
        assert_eq!(pool.figures(0).limit, 6);
    }

    #[test]
    fn a_new_target_starts_with_no_evidence_and_other_settings_keep_it() {
        let mut pool = steady(0, 1000);
        for (target, is_kept) in [(100, true), (200, false)] {
            pool.with(|it| {
                it.reconfigure(rules(2, &[LaneRules { target: Some(millis(target)), ..room(50) }]))
            });
            assert_eq!(pool.figures(0).limit < 50, is_kept);
        }
    }

    #[test]
    fn a_refused_caller_is_told_how_long_the_backlog_will_take() {
        let retry_after = |pool: &mut Pool| pool.figures(0).retry_after.unwrap().as_secs_f64();
        assert_eq!(retry_after(&mut steady(0, 0)), 0.1);
        let mut pool = steady(70, 1000);
        pool.add::<9>(pool.plain(0));
        assert_near(retry_after(&mut pool), 0.2, 0.05);
        // However long the threads hang, it supposes a task for every two targets.
        pool.world.started = 1;
        pool.world.direct.tasks -= 1;
        pool.pass(100_000);
        assert_near(retry_after(&mut pool), 80.0 * 0.2, 0.01);
    }

    #[test]
    fn a_full_queue_refuses_at_the_limit_and_says_so() {
        let mut pool = steady(9, 1000);
        let limit = pool.figures(0).limit;
        pool.world.direct.tasks = 2 + limit - 1;
        assert!(pool.try_add(pool.plain(0)).is_ok());
        pool.world.direct.tasks += 1;
        let Err(Declined::Refused(cause)) = pool.try_add(pool.plain(0)) else { panic!() };
        assert!(format!("{cause:?}").contains(&format!("limit: {limit},")), "{cause:?}");
    }

    #[test]
    fn a_key_s_thread_time_fades_over_two_seconds() {
        let mut pool = Pool::managed(3, 3, &[LANE]);
        let key = pool.key(0, 3);
        pool.add::<3>(key);
        let tasks = [(); 3].map(|()| pool.start());
        pool.pass(1000);
        tasks.into_iter().for_each(|task| pool.finish(task));
        pool.add::<2>(key);
        let used = 3.0 * 2.0 * (1.0 - f64::exp(-0.5));
        for time in [0, 1500] {
            pool.pass(time);
            let (seconds, running, queued) = pool.dispatcher.key_figures(key).unwrap();
            assert_eq!((running, queued), (0, 2));
            assert_near(seconds, used * f64::exp(time as f64 / -2000.0), 0.002);
        }
    }

    #[test]
    fn tasks_over_the_limit_get_threads_and_a_fixed_pool_sets_no_alarm_for_them() {
        let mut pool = steady(0, 1000);
        pool.world.direct.tasks += pool.figures(0).limit + 3;
        assert_eq!(pool.outlook().alarm, Tick::NEVER);
        pool.with(|it| it.reconfigure(rules(8, &[TIMED])));
        assert_eq!(pool.outlook().wanted, 2 + 3);
    }

    #[test]
    fn evidence_from_calm_times_lasts_as_long_as_that_from_a_backlog() {
        let mut pool = steady(0, 1000);
        pool.world.direct.tasks += 1;
        pool.outlook();
        pool.pass(200);
        assert_near(pool.figures(0).limit as f64, 14.0, 0.1);
    }

    #[test]
    fn only_the_expiry_of_a_task_with_no_key_lowers_the_lane_s_limit() {
        let mut pool = steady(1, 400);
        pool.dispatcher.become_managed();
        let before = pool.figures(0).limit;
        for (flow, limit) in [(pool.key(0, 2), before), (pool.plain(0), 1)] {
            for _ in 0..100 {
                let request = Request { is_forced: true, ..call(flow, Kind::Task, Patience::None) };
                let id = pool.offer(request).unwrap();
                pool.with(|it| it.expire(id));
            }
            assert_eq!(pool.figures(0).limit, limit);
        }
    }

    /// An ordered key that runs four tasks in a target, and its running task.
    fn slow_key(lane: LaneRules) -> (Pool, Id, Id) {
        let mut pool = Pool::managed(8, 8, &[lane]);
        let key = pool.key(0, 1);
        for _ in 0..40 {
            pool.add::<1>(key);
            pool.order::<1>(25);
        }
        let task = pool.run(key);
        (pool, key, task)
    }

    #[test]
    fn a_key_is_held_to_its_own_limit_but_its_follow_ups_are_not() {
        let (mut pool, key, task) = slow_key(TIMED);
        assert_eq!((0..20).take_while(|_| pool.try_add(key).is_ok()).count(), 4);
        let callers = [pool.run(pool.plain(0)), task].map(worker_in);
        let request = call(key, Kind::Task, Patience::None);
        assert_eq!(
            callers.map(|caller| pool.offer(Request { caller, ..request }).is_ok()),
            [false, true]
        );
    }

    #[test]
    fn a_follow_up_passes_its_key_s_waiters_only_under_a_target() {
        for target in [TIMED.target, None] {
            let (mut pool, key, task) = slow_key(LaneRules { target, ..room(2) });
            let [queued, _, waiter] = pool.add(key);
            let request =
                Request { caller: worker_in(task), ..call(key, Kind::Task, Patience::Endless) };
            let ids = [waiter, pool.offer(request).unwrap()];
            pool.with(|it| it.withdraw(queued));
            assert_eq!(
                ids.map(|id| pool.dispatcher.has_place(id)),
                [target.is_none(), target.is_some()]
            );
        }
    }

    #[test]
    fn a_key_s_limit_falls_while_its_task_hangs() {
        let (mut pool, key, _) = slow_key(TIMED);
        pool.add::<1>(key);
        pool.pass(400);
        assert!(pool.try_add(key).is_err());
    }

    #[test]
    fn a_key_among_many_may_queue_only_twice_its_part_of_the_limit() {
        let mut pool = steady(1, 400);
        pool.dispatcher.become_managed();
        let keys: Vec<_> = (0..20).map(|key| pool.key(key, 100)).collect();
        keys[1..].iter().for_each(|&key| _ = pool.add::<1>(key));
        let part = (2 * pool.figures(0).limit).div_ceil(keys.len());
        assert_eq!((0..50).take_while(|_| pool.try_add(keys[0]).is_ok()).count(), part);
    }

    #[test]
    fn expiries_set_no_limit_before_any_time_has_been_measured() {
        let mut pool = steady(0, 0);
        pool.with(|it| it.count_ends(it.unkeyed(0), Ends { expired: 9, ..Ends::default() }));
        assert_eq!(pool.figures(0).limit, usize::MAX);
    }
}
