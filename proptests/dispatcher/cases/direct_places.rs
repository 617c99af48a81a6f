//! Places that are taken without the dispatcher.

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
        let request = Request { is_polled: true, ..call(pool.plain(0), kind, Patience::Endless) };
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
        assert!(it.fill(id, 7));
    };
    assert_eq!(pool.step(|it| it.adopt(adopt)).1.claimed, CLAIMED + 1);
    assert_eq!(pool.with(Dispatcher::next).unwrap().job, Some(7));
}

#[test]
fn running_direct_tasks_count_against_a_new_cap() {
    let mut pool = Pool::managed(4, 4, &[LaneRules { cap: 3, ..LANE }]);
    pool.world.direct.tasks = 2;
    pool.add::<3>(pool.plain(0));
    assert_eq!((pool.outlook().work.startable, pool.outlook().work.demand), (1, 3));
}

#[test]
fn dead_tasks_and_permits_take_places() {
    for (tasks, dead, permits) in [(1, 1, 0), (1, 0, 1), (0, 1, 1)] {
        let mut pool = Pool::direct(1, 1, &[room(1)]);
        pool.world.direct = Direct { tasks, dead, permits };
        assert!(pool.try_add(pool.plain(0)).is_err());
    }
}

#[test]
fn a_task_that_reaches_the_ring_after_its_adoption_goes_behind_those_that_were_in_it() {
    let mut pool = Pool::managed(1, 1, &[LaneRules { cap: 1, ..LANE }]);
    let [held] = pool.add(pool.plain(0));
    let [early, late] = [7, 8].map(|job| {
        let mut id = Id::default();
        pool.with(|it| {
            it.adopt(|it| {
                id = it.take_over_direct_place(it.unkeyed(0));
                it.fill(id, job);
            })
        });
        id
    });
    assert_eq!(pool.order(1), [early, held, late]);
}
