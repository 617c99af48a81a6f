//! Tower services that wait for room.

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
