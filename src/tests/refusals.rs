//! What a refusal tells an operator.

use super::*;
use crate::{Keyed, Lane};

fn text_when_full(executor: &Executor) -> String {
    std::iter::repeat_with(|| executor.execute(|| ())).find_map(Result::err).unwrap().to_string()
}

#[test]
fn it_names_the_lane_and_the_bound_with_its_own_value() {
    let lane = Lane::new().max_running(1).queue_capacity(16).target_delay(PATIENCE);
    let pool = sized(2, 2, 1).name("api").lane("a\nb", lane).build().unwrap();
    let capped = pool.lane("a\nb").unwrap();
    let gates = [Gate::occupying(&capped, 1), Gate::occupying(&pool, 1)];
    let _permit = pool.try_reserve().unwrap();
    let texts = [text_when_full(&capped), text_when_full(&pool)];
    capped.reconfigure().policy(Policy::AbortWithReport).apply().unwrap();
    let report = text_when_full(&capped);
    assert_eq!((pool.stats().reserved, Vec::from_iter(pool.lanes())), (1, vec!["default", "a\nb"]));
    gates.iter().for_each(Gate::open);
    assert_eq!(
        texts,
        [
            r#"pool "api" (lane "a\nb") is full (max_running 1, queue_capacity 16, target_delay 30s)"#,
            r#"pool "api" (lane "default") is full (max_threads 2, queue_capacity 1; unused permits hold 1 of the places)"#,
        ]
    );
    for part in [r#"(lane "a\nb")"#, "capacity 16, max_running 1", "target_delay 30s"] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn any_other_limit_comes_with_the_target_and_the_unused_permits() {
    let (pool, gate) = blocked(sized(1, 1, 1).name("api").force_limit(0).target_delay(PATIENCE));
    let _permit = pool.try_reserve().unwrap();
    let text = pool.task().force().execute(|| ()).unwrap_err().to_string();
    gate.open();
    let why =
        "at its limit of 0 forced tasks; target_delay 30s; unused permits hold 1 of the places";
    assert_eq!(text, format!(r#"pool "api" is full ({why})"#));
}

#[test]
fn a_pool_whose_workers_hang_comes_to_refuse_at_its_limit() {
    for builder in plain_and_with_lanes(|| sized(2, 2, 1 << 20).target_delay(A_MOMENT)) {
        let pool = builder.build().unwrap();
        let gate = Gate::occupying(&pool, 2);
        pool.execute(|| ()).unwrap();
        let refused = std::iter::repeat_with(|| pool.execute(|| ())).find_map(Result::err).unwrap();
        gate.open();
        let text = refused.to_string();
        assert!(
            text.contains("queue_capacity 1048576, queue_limit ")
                && text.ends_with("for target_delay 2ms)"),
            "{text}"
        );
        assert!(refused.retry_after().is_some() && crate::Error::from(refused).is_overload());
    }
}

#[test]
fn a_key_that_could_not_start_its_backlog_in_time_is_told_when_to_retry_but_may_feed_itself() {
    let pool = sized(2, 2, 1 << 20).target_delay(A_MOMENT).build().unwrap();
    let (keys, gate) = (Keyed::new(&pool), Gate::default());
    let (own, hold) = (keys.clone(), gate.task());
    let first =
        keys.task(1).submit(move || (hold(), refusal(own.task(1).execute(|| ()))).1).unwrap();
    gate.await_arrivals(1);
    let refused =
        std::iter::repeat_with(|| keys.task(1).execute(|| ())).find_map(Result::err).unwrap();
    gate.open();
    assert_eq!((refused.reason(), refused.retry_after().is_some()), (Reason::KeyFull, true));
    assert!(refused.to_string().ends_with("could start within target_delay 2ms)"), "{refused}");
    assert_eq!((first.join().unwrap(), drained(&pool).expired), (None, 0));
}

#[test]
fn unused_permits_count_against_the_capacity_and_not_against_the_limit() {
    for builder in plain_and_with_lanes(|| sized(1, 1, 20).target_delay(A_MOMENT)) {
        let pool = builder.build().unwrap();
        (0..3).for_each(|_| {
            pool.task().force().submit(|| thread::sleep(2 * A_MOMENT)).unwrap().join().unwrap()
        });
        let permits: Vec<_> = std::iter::from_fn(|| pool.try_reserve().ok()).collect();
        assert_eq!((permits.len(), pool.lane("default").unwrap().stats().reserved), (21, 21));
    }
}

#[test]
fn a_thread_that_is_starting_excuses_one_task_from_the_target_but_not_from_its_deadline() {
    let start = Gate::default();
    let pool = Builder::single()
        .target_delay(A_MOMENT)
        .on_thread_start(start.start_hook())
        .build()
        .unwrap();
    let expires = |result| assert_is!(result, Err(crate::Error::Join(JoinError::Expired)));
    expires(block_on(pool.task().start_by(Instant::now() + 3 * A_MOMENT).try_run(|| 0)));
    let oldest = Polled::pending(pool.try_run(|| 1));
    expires(block_on(pool.try_run(|| 2)));
    start.open();
    assert_is!(oldest.finish(), Ok(1));
}

#[test]
fn a_task_that_would_miss_the_target_gets_a_thread_though_nothing_else_happens() {
    for builder in plain_and_with_lanes(|| sized(1, 2, 64).target_delay(10 * A_MOMENT)) {
        let (pool, gate) = blocked(builder);
        let ran = Counter::default();
        pool.execute(ran.task()).unwrap();
        settles_on("runs", 1, || ran.get());
        gate.open();
    }
}
