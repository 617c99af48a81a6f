//! Labels, the list of running tasks, and the hook for slow ones.

use super::*;
use crate::{Keyed, Lane, Scheduler, TaskInfo};

#[test]
fn running_lists_each_busy_thread_until_its_task_ends() {
    let builder = sized(2, 2, 0).name("api").lane("ba\ntch", Lane::new());
    let (pool, gate) = (builder.build().unwrap(), Gate::default());
    let batch = pool.lane("ba\ntch").unwrap();
    let task = batch.task().label("reindex").submit(gate.task()).unwrap();
    gate.await_arrivals(1);
    let [seen] = &pool.running()[..] else { panic!("{:?}", pool.running()) };
    assert_eq!((seen.label(), seen.thread(), seen.lane()), ("reindex", "api-1", "ba\ntch"));
    assert!(seen.to_string().starts_with(r#""reindex" on thread "api-1" in lane "ba\ntch", for "#));
    gate.open();
    task.join().unwrap();
    assert!(pool.running().is_empty());
}

#[test]
fn a_plain_pool_lists_its_tasks_without_timing_them() {
    let (pool, gate) = blocked(sized(1, 1, 0));
    let [seen] = &pool.running()[..] else { panic!("{:?}", pool.running()) };
    assert!(seen.label().contains("Gate::task"), "{seen}");
    assert_eq!((seen.lane(), seen.elapsed().is_some()), ("default", cfg!(feature = "metrics")));
    gate.open();
}

#[test]
fn every_kind_of_task_is_named_after_the_users_closure() {
    fn work() {}
    fn item(_: u8) {}
    fn attempt() -> Result<(), ()> {
        Ok(())
    }

    let labels = Journal::new();
    let builder = sized(1, 1, 4).before_task(labels.hook(TaskInfo::label));
    let pool = builder.propagate(|| (), |(), task| task()).build().unwrap();
    let scheduler = Scheduler::new(&pool).unwrap();
    pool.execute(work).unwrap();
    pool.submit(work).unwrap().join().unwrap();
    block_on(Keyed::new(&pool).task(1).run(work)).unwrap();
    pool.scope(|scope| drop(scope.spawn(work)));
    scheduler.schedule(Duration::ZERO, work).unwrap().join().unwrap();
    let series = scheduler.at_fixed_rate(Duration::ZERO, FOR_EVER, work).unwrap();
    settles_on("tasks", 6, || pool.stats().completed);
    series.cancel();
    assert_eq!(labels.take(), [std::any::type_name_of_val(&work); 6]);
    assert_eq!(pool.map([1], item).count() + pool.map([1], item).unordered().count(), 2);
    assert_eq!(labels.take(), [std::any::type_name_of_val(&item); 2]);
    pool.invoke_any([attempt]).unwrap();
    assert_eq!(labels.take(), [std::any::type_name_of_val(&attempt)]);

    pool.task().label("one").execute(work).unwrap();
    block_on(pool.task().label("two").run(work)).unwrap();
    assert_eq!(labels.take(), ["one", "two"]);
}

#[test]
fn a_slow_task_is_reported_once_while_it_runs_though_the_hook_panics() {
    let (slow, panics) = (Journal::new(), Journal::new());
    let pool = self_aware(|own| {
        let slow = slow.clone();
        sized(1, 1, 1).on_panic(panics.panics()).on_slow_task(A_MOMENT, move |task| {
            let is_listed = own.pool().running().iter().any(|it| it.label() == task.label());
            slow.note((task.label(), task.elapsed() >= Some(A_MOMENT), is_listed));
            fail("hook");
        })
    });
    for (count, label) in [(1, "first"), (2, "second")] {
        let gate = Gate::default();
        pool.task().label(label).execute(gate.task()).unwrap();
        eventually("the hook has run", || panics.take() == ["hook"]);
        thread::sleep(10 * A_MOMENT);
        gate.open();
        assert_eq!((drained(&pool).slow, slow.take()), (count, vec![(label, true, true)]));
    }
}

#[test]
fn the_watchdog_ends_with_its_pool() {
    let dropped = Counter::default();
    let token = dropped.token();
    drop(Builder::single().on_slow_task(FOR_EVER, move |_| _ = &token).build().unwrap());
    settles_on("drops of the hook", 1, || dropped.get());
}

#[test]
fn a_listed_task_never_has_another_tasks_lane() {
    let builder = Builder::single().policy(Policy::Wait(FOR_EVER)).lane("other", Lane::new());
    let (pool, done) = (builder.build().unwrap(), Counter::default());
    together(2, |thread| {
        if thread == 0 {
            for lane in ["default", "other"].into_iter().cycle().take(rounds(20_000)) {
                pool.lane(lane).unwrap().task().label(lane).execute(|| ()).unwrap();
            }
            done.bump();
        }
        while done.get() == 0 {
            pool.running().iter().for_each(|task| assert_eq!(task.label(), task.lane()));
        }
    });
}
