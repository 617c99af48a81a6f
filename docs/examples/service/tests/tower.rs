//! `Executor::service` under tower's own middleware, and behind axum.

#[expect(dead_code, reason = "these tests start no process")]
mod support;

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use axum::Router;
use axum::error_handling::HandleErrorLayer;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::get_service;
use ringpool::{Builder, Error, Executor, JoinError, Lane, Reason, Stats, ThreadPool, current};
use support::Client;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::Constant;
use tower::load_shed::LoadShed;
use tower::load_shed::error::Overloaded;
use tower::timeout::error::Elapsed;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

/// How long a test waits for something that must happen, before it calls that a hang.
const PATIENCE: Duration = Duration::from_secs(30);

fn pool(threads: usize, queue: usize) -> ThreadPool {
    Builder::fixed(threads).queue_capacity(queue).build().unwrap()
}

fn double(number: u32) -> u32 {
    2 * number
}

/// Keeps a worker busy until the result is dropped.
fn occupy(pool: &Executor) -> mpsc::Sender<()> {
    let (release, gate) = mpsc::channel();
    pool.execute(move || _ = gate.recv()).unwrap();
    release
}

/// A `Balance` whose only endpoint is the pool.
fn balanced(pool: &Executor) -> impl Service<u32, Response = u32, Error = BoxError> + use<> {
    Balance::new(ServiceList::new([Constant::new(pool.service(double), 0)]))
}

fn buffered(pool: &Executor) -> impl Service<u32, Response = u32, Error = BoxError> + use<> {
    ServiceBuilder::new().buffer(10).service(pool.service(double))
}

/// Makes one call, and unwraps the pool's error from tower's. The service itself must not fail.
async fn ask(
    service: &mut impl Service<u32, Response = u32, Error = BoxError>,
    number: u32,
) -> Result<u32, Error> {
    let response = soon(service.ready()).await.unwrap().call(number);
    soon(response).await.map_err(|error| *error.downcast().unwrap())
}

fn is_pending(service: &mut impl Service<u32>) -> bool {
    service.poll_ready(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Checks the time first, so that a lost wake-up fails although a last poll would succeed.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        () = tokio::time::sleep(PATIENCE) => panic!("gave up waiting"),
        output = future => output,
    }
}

async fn await_stats(pool: &Executor, condition: impl Fn(Stats) -> bool) {
    let reached = async {
        while !condition(pool.stats()) {
            tokio::task::yield_now().await;
        }
    };
    assert!(timeout(PATIENCE, reached).await.is_ok(), "gave up at {:?}", pool.stats());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_after_poll_ready_is_never_refused() {
    for (threads, queue) in [(1, 0), (2, 1)] {
        let pool = pool(threads, queue);
        let mut callers = JoinSet::new();
        for mut service in vec![pool.service(double); 8] {
            callers.spawn(async move {
                for number in 0..100 {
                    service.ready().await.unwrap();
                    tokio::task::yield_now().await;
                    assert_eq!(service.call(number).await.unwrap(), 2 * number);
                }
            });
        }
        soon(callers.join_all()).await;
        assert_eq!((pool.stats().completed, pool.stats().rejected), (800, 0));
    }
}

#[tokio::test]
async fn a_call_that_no_poll_ready_has_cleared_does_not_wait_for_room() {
    let pool = pool(1, 0);
    let _busy = occupy(&pool);
    let error = soon(pool.service(double).call(1)).await.unwrap_err();
    assert_eq!(error.reason(), Some(Reason::Full));
}

#[tokio::test]
async fn load_shed_does_not_shed_from_a_pool_that_has_yet_to_start_a_thread() {
    for builder in [Builder::fixed(2), Builder::cached()] {
        let pool = builder.build().unwrap();
        assert_eq!(pool.stats().threads, 0);
        let service = ServiceBuilder::new().load_shed().service(pool.service(double));
        assert_eq!(soon(service.oneshot(21)).await.unwrap(), 42);
    }
}

#[tokio::test]
async fn while_a_start_hook_runs_load_shed_lets_in_as_many_calls_as_there_are_places() {
    for (lane, places) in [("default", 3), ("batch", 2)] {
        let (release, gate) = mpsc::channel::<()>();
        let gate = Mutex::new(gate);
        let mut builder = Builder::fixed(2).queue_capacity(1).on_thread_start(move |_| {
            _ = gate.lock().unwrap().recv_timeout(PATIENCE);
            Ok(())
        });
        if lane == "batch" {
            builder = builder.lane(lane, Lane::new().max_running(1));
        }
        let pool = builder.build().unwrap();
        let service = LoadShed::new(pool.lane(lane).unwrap().service(double));
        let mut responses = Vec::new();
        for _ in 0..=places {
            responses.push(service.clone().ready().await.unwrap().call(21));
        }
        drop(release);
        assert!(soon(responses.pop().unwrap()).await.unwrap_err().is::<Overloaded>());
        for response in responses {
            assert_eq!(soon(response).await.unwrap(), 42);
        }
    }
}

/// Calls through `layer` while the pool's thread factory fails, and again once it works.
async fn assert_outlives_a_failing_factory<S>(layer: fn(&Executor) -> S)
where
    S: Service<u32, Response = u32, Error = BoxError>,
{
    let works = Arc::new(AtomicBool::new(false));
    let factory_works = works.clone();
    let builder = Builder::fixed(1).thread_factory(move |worker| {
        if !factory_works.load(Relaxed) {
            return Err(std::io::Error::other("out of threads"));
        }
        std::thread::Builder::new().spawn(|| worker.run())
    });
    let pool = builder.build().unwrap();
    let mut service = layer(&pool);
    for _ in 0..3 {
        assert_eq!(ask(&mut service, 1).await.unwrap_err().reason(), Some(Reason::SpawnFailed));
    }
    works.store(true, Relaxed);
    for number in 0..3 {
        assert_eq!(ask(&mut service, number).await.unwrap(), 2 * number);
    }
}

#[tokio::test]
async fn buffer_serves_again_after_the_thread_factory_has_failed() {
    assert_outlives_a_failing_factory(buffered).await;
}

#[tokio::test]
async fn balance_keeps_an_endpoint_whose_thread_factory_has_failed() {
    assert_outlives_a_failing_factory(balanced).await;
}

#[test]
fn first_calls_that_race_to_start_a_thread_are_all_ready() {
    for _ in 0..200 {
        let (pool, together) = (pool(2, 8), Barrier::new(4));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    together.wait();
                    assert!(!is_pending(&mut pool.service(double)), "{:?}", pool.stats());
                });
            }
        });
    }
}

#[tokio::test]
async fn load_shed_sheds_only_while_the_pool_is_full() {
    let pool = pool(1, 1);
    let mut service = ServiceBuilder::new().load_shed().service(pool.service(double));
    let busy = occupy(&pool);
    let queued = service.ready().await.unwrap().call(1);
    let shed = service.ready().await.unwrap().call(2);
    assert!(soon(shed).await.unwrap_err().is::<Overloaded>());

    drop(busy);
    assert_eq!(soon(queued).await.unwrap(), 2);
    assert_eq!(soon(service.oneshot(3)).await.unwrap(), 6);
    // The pool never saw the call that was shed.
    assert_eq!((pool.stats().accepted, pool.stats().rejected), (3, 0));
}

#[tokio::test]
async fn connections_that_were_shed_once_and_stay_open_do_not_make_load_shed_shed_again() {
    for count in [10, 1000] {
        let pool = pool(2, 6);
        let service = LoadShed::new(pool.service(double));
        let overload = [(); 8].map(|()| occupy(&pool));
        let mut connections = vec![service.clone(); count];
        for connection in &mut connections {
            let shed = connection.ready().await.unwrap().call(1);
            assert!(shed.await.unwrap_err().is::<Overloaded>());
        }
        drop(overload);

        // Between them they may hold one of the 8 places. New clients take the other 7 at once, and
        // then the old connections come back, a few at a time.
        let mut newcomers = vec![service; 100];
        for clients in newcomers.chunks_mut(5).chain(connections.chunks_mut(5)) {
            soon(pool.idle()).await;
            let busy = [occupy(&pool), occupy(&pool)];
            let mut responses = Vec::new();
            for client in clients {
                responses.push(client.ready().await.unwrap().call(21));
            }
            drop(busy);
            for response in responses {
                assert_eq!(soon(response).await.unwrap(), 42);
            }
        }
    }
}

#[tokio::test]
async fn idle_balances_do_not_use_up_the_queue_limit_of_a_target() {
    const TARGET: Duration = Duration::from_secs(1);
    let pool = Builder::fixed(2).target_delay(TARGET).build().unwrap();
    // These are the run times that bring the limit below the number of `Balance`s.
    while pool.stats().queue_limit > 8 {
        soon(pool.run(|| std::thread::sleep(TARGET / 2))).await.unwrap();
    }
    let mut idle = [(); 12].map(|()| balanced(&pool));
    for balance in &mut idle {
        assert!(!is_pending(balance), "{:?}", pool.stats());
    }
    let service = LoadShed::new(pool.service(double));
    assert_eq!(soon(service.oneshot(21)).await.unwrap(), 42);
    for balance in &mut idle {
        assert_eq!(ask(balance, 21).await.unwrap(), 42);
    }
}

#[tokio::test]
async fn idle_balances_let_their_places_go_and_can_still_be_called() {
    let pool = Builder::fixed(2).queue_capacity(6).target_delay(PATIENCE).build().unwrap();
    // There are more of them than places, so the last are ready only once the first have let go.
    let mut idle = [(); 12].map(|()| balanced(&pool));
    for balance in &mut idle {
        soon(balance.ready()).await.unwrap();
    }
    await_stats(&pool, |stats| stats.reserved == 0).await;
    let service = LoadShed::new(pool.service(double));
    assert_eq!(soon(service.oneshot(21)).await.unwrap(), 42);
    for balance in &mut idle {
        assert_eq!(soon(balance.call(21)).await.unwrap(), 42);
    }
}

/// Calls through `layer` while the pool stays full, so that only `max_queue_wait` can end the wait.
async fn assert_expires_on_a_full_pool<S>(layer: fn(&Executor) -> S)
where
    S: Service<u32, Response = u32, Error = BoxError>,
{
    const LONGEST: Duration = Duration::from_millis(100);
    let pool = pool(1, 0);
    let busy = occupy(&pool);
    pool.reconfigure().max_queue_wait(LONGEST).apply().unwrap();
    let mut service = layer(&pool);
    for _ in 0..2 {
        let began = Instant::now();
        assert!(matches!(ask(&mut service, 1).await, Err(Error::Join(JoinError::Expired))));
        assert!(began.elapsed() >= LONGEST);
    }
    pool.reconfigure().max_queue_wait(PATIENCE).apply().unwrap();
    drop(busy);
    assert_eq!(ask(&mut service, 21).await.unwrap(), 42);
    soon(pool.idle()).await;
    assert_eq!((pool.stats().expired, pool.stats().completed), (2, 2));
}

#[tokio::test]
async fn max_queue_wait_ends_the_wait_of_a_call_under_buffer() {
    assert_expires_on_a_full_pool(buffered).await;
}

#[tokio::test]
async fn max_queue_wait_ends_the_wait_of_a_call_under_balance() {
    assert_expires_on_a_full_pool(balanced).await;
}

#[tokio::test]
async fn timeout_cancels_a_queued_task() {
    let pool = pool(1, 1);
    let busy = occupy(&pool);
    let service = ServiceBuilder::new().timeout(Duration::ZERO).service(pool.service(double));
    assert!(soon(service.oneshot(1)).await.unwrap_err().is::<Elapsed>());
    assert_eq!((pool.stats().cancelled, pool.stats().queued), (1, 0));
    drop(busy);
    soon(pool.idle()).await;
    assert_eq!(pool.stats().completed, 1);
}

#[tokio::test]
async fn timeout_asks_a_running_task_to_stop() {
    let pool = pool(1, 1);
    let (report, reports) = mpsc::channel();
    let sleeper = pool.service(move |()| {
        report.send("started").unwrap();
        report.send(current::sleep(PATIENCE).map_or("stopped", |()| "slept")).unwrap();
    });
    let mut service = ServiceBuilder::new().timeout(Duration::ZERO).service(sleeper);
    let response = soon(service.ready()).await.unwrap().call(());
    assert_eq!(reports.recv_timeout(PATIENCE), Ok("started"));
    assert!(response.await.unwrap_err().is::<Elapsed>());
    assert_eq!(reports.recv_timeout(PATIENCE), Ok("stopped"));
}

#[tokio::test]
async fn buffer_holds_calls_until_the_pool_has_room_and_keeps_their_order() {
    let pool = pool(1, 1);
    let (log, entries) = mpsc::channel();
    let logger = pool.service(move |number: u32| log.send(number).unwrap());
    let mut service = ServiceBuilder::new().buffer(10).service(logger);
    let busy = occupy(&pool);
    let mut responses = JoinSet::new();
    for number in 0..10 {
        responses.spawn(soon(service.ready()).await.unwrap().call(number));
    }
    await_stats(&pool, |stats| (stats.queued, stats.waiting) == (1, 1)).await;

    drop(busy);
    assert!(soon(responses.join_all()).await.iter().all(Result::is_ok));
    assert!(entries.try_iter().eq(0..10));
}

#[tokio::test]
async fn balance_sends_calls_to_the_pool_that_has_room() {
    let pools = [pool(1, 0), pool(1, 0)];
    let services = pools.each_ref().map(|pool| Constant::new(pool.service(double), 0));
    let mut service = Balance::new(ServiceList::new(services));
    let _busy = occupy(&pools[0]);
    for number in 0..20 {
        let response = soon(service.ready()).await.unwrap().call(number);
        assert_eq!(soon(response).await.unwrap(), 2 * number);
    }
    assert_eq!(pools.each_ref().map(|pool| pool.stats().accepted), [1, 20]);
}

#[tokio::test]
async fn a_panic_fails_one_call() {
    let pool = pool(1, 0);
    let service = pool.service(|divisor: u32| 42 / divisor);
    let error = soon(service.clone().oneshot(0)).await.unwrap_err();
    assert!(matches!(error, Error::Join(error) if error.is_panic()));
    assert_eq!(soon(service.oneshot(2)).await.unwrap(), 21);
}

#[tokio::test]
async fn shutdown_serves_accepted_calls_and_fails_the_rest() {
    let pool = pool(1, 1);
    let busy = occupy(&pool);
    let accepted = soon(pool.service(double).ready()).await.unwrap().call(1);
    let waiting = tokio::spawn(pool.service(double).oneshot(2));
    await_stats(&pool, |stats| stats.waiting == 1).await;

    pool.shutdown();
    assert_eq!(soon(waiting).await.unwrap().unwrap_err().reason(), Some(Reason::ShutDown));
    drop(busy);
    assert_eq!(soon(accepted).await.unwrap(), 2);
}

#[tokio::test]
async fn a_service_that_was_ready_before_shutdown_fails_after_it() {
    let pool = pool(1, 0);
    let mut ready = pool.service(double);
    soon(ready.ready()).await.unwrap();
    pool.shutdown();
    soon(pool.terminated()).await;
    assert_eq!(ready.call(3).await.unwrap_err().reason(), Some(Reason::ShutDown));
    assert_eq!(soon(ready.ready()).await.unwrap_err().reason(), Some(Reason::ShutDown));
}

#[tokio::test]
async fn shutdown_now_cancels_a_queued_call() {
    let pool = pool(1, 1);
    let _busy = occupy(&pool);
    let queued = soon(pool.service(double).ready()).await.unwrap().call(1);
    drop(pool.shutdown_now());
    assert!(matches!(soon(queued).await, Err(Error::Join(error)) if error.is_cancelled()));
}

#[tokio::test]
async fn behind_axum_it_serves_sheds_and_drops_the_work_of_a_client_that_left() {
    let pool = pool(1, 1);
    let service = ServiceBuilder::new()
        .layer(HandleErrorLayer::new(async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE))
        .load_shed()
        .service(pool.service(|request: Request| request.uri().path().to_uppercase()));
    let routes = Router::new().route("/{word}", get_service(service));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let client = Client::new(listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    assert_eq!(soon(client.get("/ring")).await.unwrap().body(), "/RING");

    let busy = occupy(&pool);
    let leaver = client.clone();
    let queued = tokio::spawn(async move { leaver.get("/queued").await });
    await_stats(&pool, |stats| stats.accepted == 3).await;
    assert_eq!(soon(client.get("/shed")).await.unwrap().status(), 503);

    queued.abort();
    await_stats(&pool, |stats| (stats.cancelled, stats.queued, stats.waiting) == (1, 0, 0)).await;
    drop(busy);
    assert_eq!(soon(client.get("/again")).await.unwrap().body(), "/AGAIN");
}
