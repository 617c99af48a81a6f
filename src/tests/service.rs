//! The tower service's readiness. The example service has it under tower's own layers.

use std::future::poll_fn;
use std::task::Poll;

use tower_service::Service;

use super::*;
use crate::{Error, PoolService};

type Doubler = PoolService<fn(u32) -> u32>;

fn doubler(pool: &Executor) -> Doubler {
    pool.service(|n| 2 * n)
}

/// Polls once, with a waker that counts.
fn poll_ready(service: &mut Doubler, wakes: &Counter) -> Poll<Result<(), Error>> {
    let wakes = wakes.clone();
    poll_with(&mut poll_fn(|cx| service.poll_ready(cx)), move || _ = wakes.bump())
}

fn serve(service: &mut Doubler) -> Result<u32, Error> {
    block_on(poll_fn(|cx| service.poll_ready(cx)))?;
    block_on(service.call(21))
}

#[test]
fn a_failed_start_fails_the_response_and_not_the_service() {
    let works = Counter::default();
    let seen = works.clone();
    let pool = failing_starts(Builder::single(), move |_| seen.get() == 0).build().unwrap();
    let mut service = doubler(&pool);
    assert_is!(poll_ready(&mut service, &Counter::default()), Poll::Ready(Ok(())));
    assert_eq!(block_on(service.call(1)).unwrap_err().reason(), Some(Reason::SpawnFailed));
    works.bump();
    // A start that began before may still fail one more call.
    assert_is!(serve(&mut service).or_else(|_| serve(&mut service)), Ok(42));
    pool.shutdown();
    assert_is!(poll_ready(&mut service, &Counter::default()), Poll::Ready(Err(_)));
}

#[test]
fn services_that_were_shed_and_left_hold_one_place_at_most_and_hold_up_nobody() {
    for builder in plain_and_with_lanes(|| sized(2, 2, 6)) {
        let pool = builder.build().unwrap();
        let (gate, wakes) = (Gate::occupying(&pool, 2), Counter::default());
        while pool.execute(|| ()).is_ok() {}
        let mut shed: Vec<_> = (0..1000).map(|_| doubler(&pool)).collect();
        assert!(shed.iter_mut().all(|service| poll_ready(service, &wakes).is_pending()));
        let mut awaited = doubler(&pool);
        assert!(poll_ready(&mut awaited, &wakes).is_pending());
        gate.open();
        assert!(drained(&pool).reserved <= 1);
        let permits: Vec<_> = std::iter::from_fn(|| pool.try_reserve().ok()).collect();
        assert!(permits.len() >= 7, "{} places", permits.len());
        drop(permits);
        settles_on("wake-ups", 1001, || wakes.get());
        assert_is!(serve(&mut awaited), Ok(42));
        settles_on("reserved and waiting", (0, 0), || {
            (pool.stats().reserved, pool.stats().waiting)
        });
        assert!(shed.iter_mut().all(|service| matches!(serve(service), Ok(42))));
    }
}

#[test]
fn the_place_of_a_ready_service_that_is_dropped_goes_to_a_pending_one_before_any_thread_has_started()
 {
    // The end of the lease would free the place too, so a round that takes that long shows nothing.
    eventually("the drop frees the place", || {
        let (start, began) = (Gate::default(), Instant::now());
        let pool = sized(1, 1, 0).on_thread_start(start.start_hook()).build().unwrap();
        let (mut first, mut second, wakes) = (doubler(&pool), doubler(&pool), Counter::default());
        assert!(poll_ready(&mut first, &wakes).is_ready());
        let was_pending = poll_ready(&mut second, &wakes).is_pending();
        drop(first);
        settles_on("wake-ups", usize::from(was_pending), || wakes.get());
        let was_prompt = began.elapsed() < crate::dispatch::LEASE;
        assert!(poll_ready(&mut second, &wakes).is_ready());
        start.open();
        assert_is!(block_on(second.call(21)), Ok(42));
        was_prompt
    });
}

#[test]
fn a_ready_service_lets_its_place_go_and_its_call_then_waits() {
    for builder in plain_and_with_lanes(|| sized(1, 1, 0).prestart(true)) {
        let pool = builder.build().unwrap();
        let mut service = doubler(&pool);
        assert!(poll_ready(&mut service, &Counter::default()).is_ready());
        settles_on("reserved", 0, || pool.stats().reserved);
        drained(&pool);
        let gate = Gate::occupying(&pool, 1);
        let response = Polled::pending(service.call(21));
        gate.open();
        assert_is!(response.finish(), Ok(42));
    }
}

#[test]
fn a_service_that_answers_gets_its_turn_among_futures_that_keep_the_pool_full() {
    for builder in plain_and_with_lanes(|| sized(1, 1, 0)) {
        let ((pool, gate), wakes) = (blocked(builder), Counter::default());
        let (mut service, later) = (doubler(&pool), Gate::default());
        assert!(poll_ready(&mut service, &wakes).is_pending());
        let behind = Polled::pending(pool.run(later.task()));
        gate.open();
        settles_on("wake-ups", 1, || wakes.get());
        later.open();
        assert_is!(serve(&mut service), Ok(42));
        behind.finish().unwrap();
    }
}

#[test]
fn a_service_that_has_been_pending_for_the_longest_wait_expires_its_call() {
    for builder in plain_and_with_lanes(|| sized(1, 1, 0)) {
        let (pool, gate) = blocked(builder);
        pool.reconfigure().max_queue_wait(10 * A_MOMENT).apply().unwrap();
        let result = serve(&mut doubler(&pool));
        gate.open();
        assert_is!(result, Err(Error::Join(JoinError::Expired)));
        assert_eq!((drained(&pool).expired, pool.stats().rejected), (1, 0));
    }
}

#[test]
fn shed_services_do_not_each_take_a_lease_on_the_only_place() {
    for builder in plain_and_with_lanes(|| sized(1, 1, 0)) {
        let pool = builder.build().unwrap();
        let (gate, wakes) = (Gate::occupying(&pool, 1), Counter::default());
        let mut shed: Vec<_> = (0..10_000).map(|_| doubler(&pool)).collect();
        assert!(shed.iter_mut().all(|service| poll_ready(service, &wakes).is_pending()));
        gate.open();
        settles_on("wake-ups", 10_000, || wakes.get());
        assert_is!(serve(&mut doubler(&pool)), Ok(42));
    }
}

#[test]
fn a_service_that_has_waited_longer_than_a_new_limit_is_ready_when_it_next_polls() {
    let (pool, gate) = blocked(sized(1, 1, 0));
    let (mut service, wakes) = (doubler(&pool), Counter::default());
    assert!(poll_ready(&mut service, &wakes).is_pending());
    thread::sleep(crate::dispatch::FORGETS_AFTER + 10 * A_MOMENT);
    pool.reconfigure().max_queue_wait(A_MOMENT).apply().unwrap();
    assert!(poll_ready(&mut service, &wakes).is_ready());
    gate.open();
}
