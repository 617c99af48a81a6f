//! Places that are reserved, and `idle`.

use super::*;

#[test]
fn a_permit_holds_a_place_and_a_thread_but_is_no_task() {
    let pool = sized(1, 1, 0).build().unwrap();
    let permit = pool.try_reserve().unwrap();
    assert_eq!(refusal(pool.execute(|| ())), Some(Reason::Full));
    assert_eq!(pool.try_reserve().unwrap_err().reason(), Some(Reason::Full));
    block_on(pool.idle());
    let stats = drained(&pool);
    assert_eq!((stats.threads, stats.accepted), (1, 0));
    assert_eq!(permit.submit(|| 7).unwrap().join().unwrap(), 7);
    assert_eq!(drained(&pool).accepted, 1);
}

#[test]
fn a_dropped_permit_goes_to_the_next_waiter() {
    let pool = sized(1, 1, 0).build().unwrap();
    let permit = block_on(pool.reserve()).unwrap();
    let [unwanted, wanted] = [(); 2].map(|()| Polled::pending(pool.reserve()));
    let last = Polled::pending(pool.run(|| 7));
    drop(permit);
    settles_on("wake-ups", (1, 0), || (unwanted.wakes.get(), wanted.wakes.get()));
    drop(unwanted);
    wanted.finish().unwrap().execute(|| ()).unwrap();
    assert_eq!(last.finish().unwrap(), 7);
    assert_eq!(drained(&pool).accepted, 2);
}

#[test]
fn shutdown_voids_permits_and_refuses_those_who_wait_for_one() {
    for stop in SHUTDOWNS {
        let pool = sized(1, 1, 1).build().unwrap();
        let [used, _kept] = [(); 2].map(|()| pool.try_reserve().unwrap());
        let waiter = Polled::pending(pool.reserve());
        stop(&pool);
        pool.await_termination(PATIENCE).unwrap();
        assert_eq!(refusal(used.execute(|| ())), Some(Reason::ShutDown));
        assert_eq!(waiter.finish().unwrap_err().reason(), Some(Reason::ShutDown));
    }
}

#[test]
fn idle_resolves_when_the_last_task_ends() {
    let (pool, gate) = blocked(sized(1, 1, 1));
    let idle = Polled::pending(pool.idle());
    gate.open();
    idle.finish();
    assert_eq!(pool.stats().completed, 1);
}

#[test]
fn waiting_for_a_permit_does_not_keep_the_pool_from_being_idle() {
    let pool = sized(1, 1, 0).build().unwrap();
    let _held = pool.try_reserve().unwrap();
    let _waiter = Polled::pending(pool.reserve());
    assert_eq!(pool.wait_idle(Duration::ZERO), Ok(()));
}
