//! A web service that does its heavy work on pools. `docs/service.md` describes it.

mod settings;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringpool::{Builder, Config, Executor, KeyStats, Keyed, Stats, ThreadPool};
use ringpool_service::store::Store;
use ringpool_service::{Failure, Job, ledger};
use serde::Serialize;
use settings::Settings;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

/// A task that has run for this long is logged.
const SLOW: Duration = Duration::from_secs(5);

/// After the grace: how long tasks get to stop, and then how long answers get to leave.
const LAST_CALL: Duration = Duration::from_secs(1);

/// The most that the admin route allows.
const MAX_THREADS: usize = 256;
const MAX_QUEUE: usize = 10_000;

/// How many tenants the admin route lists for each lane.
const BUSIEST: usize = 10;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Settings { port, grace, database, hash: hashing, readers, writer } = Settings::load()?;

    // The recorder comes first: a pool registers its metrics as it is built.
    let metrics = install_recorder()?;
    let builder = || Builder::new().on_slow_task(SLOW, |task| eprintln!("slow: {task}"));
    let pool = builder().config(hashing).build().context("bad [hash]")?;
    let batch = pool.lane("batch").context("[hash] has no lane called batch")?;
    let readers = builder().config(readers).build().context("bad [readers]")?;
    let writer = builder().config(writer).build().context("bad [writer]")?;

    let scratch;
    let database = match database {
        Some(path) => path,
        None => {
            scratch = tempfile::tempdir()?;
            scratch.path().join("ledger.db")
        }
    };
    let store = Store::open(database, ledger::SCHEMA, &readers, &writer).await?;

    let (tenants, batch_tenants) = (tenants_of(&pool), tenants_of(&batch));
    let routes = Router::new()
        .route("/hash", post(hash).with_state(tenants.clone()))
        .route("/batch", post(hash).with_state(batch_tenants.clone()))
        .route(
            "/admin/tenants",
            get(busiest).with_state([("default", tenants), ("batch", batch_tenants)]),
        )
        .route("/health", get("ok\n"))
        .route("/metrics", get(async move || metrics.render()))
        .route("/admin/pool", get(stats).patch(resize))
        .route("/admin/running", get(running))
        .with_state(pool.executor().clone())
        .merge(ledger::routes().with_state(store));

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.with_context(|| format!("cannot listen on port {port}"))?;
    println!("listening on http://{}", listener.local_addr()?);

    let (stop_listening, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, routes).with_graceful_shutdown(async { _ = stopped.await });
    let server = tokio::spawn(server.into_future());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    drop(stop_listening);
    drain([pool, readers, writer], grace).await;
    if tokio::time::timeout(LAST_CALL, server).await.is_err() {
        println!("closing the connections that are still open");
    }
    Ok(())
}

/// The keys of one lane.
type Tenants = Keyed<Option<u64>>;

/// Tenants take turns, and one that is alone may use every thread.
fn tenants_of(lane: &Executor) -> Tenants {
    Keyed::with_concurrency(lane, MAX_THREADS)
}

/// When a client leaves, axum drops this future, and that cancels the task.
async fn hash(State(tenants): State<Tenants>, job: Job) -> Result<String, Failure> {
    Ok(tenants.task(job.tenant).label("hash").try_run(|| job.hash()).await??)
}

#[derive(Serialize)]
struct Running {
    label: &'static str,
    thread: String,
    lane: String,
    seconds: Option<f64>,
}

async fn running(State(pool): State<Executor>) -> Json<Vec<Running>> {
    let tasks = pool.running().into_iter().map(|task| Running {
        label: task.label(),
        thread: task.thread().to_owned(),
        lane: task.lane().to_owned(),
        seconds: task.elapsed().map(|elapsed| elapsed.as_secs_f64()),
    });
    Json(tasks.collect())
}

#[derive(Serialize)]
struct Tenant {
    tenant: Option<u64>,
    #[serde(flatten)]
    stats: KeyStats,
}

/// For each lane, the tenants that have lately used the most thread time.
async fn busiest(
    State(lanes): State<[(&'static str, Tenants); 2]>,
) -> Json<BTreeMap<&'static str, Vec<Tenant>>> {
    let row = |(tenant, stats)| Tenant { tenant, stats };
    let rows = |tenants: Tenants| tenants.busiest(BUSIEST).into_iter().map(row).collect();
    Json(lanes.map(|(lane, tenants)| (lane, rows(tenants))).into())
}

async fn stats(State(pool): State<Executor>) -> Json<Stats> {
    Json(pool.stats())
}

async fn resize(
    State(pool): State<Executor>,
    Json(config): Json<Config>,
) -> Result<Json<Stats>, (StatusCode, String)> {
    let invalid = |why| (StatusCode::UNPROCESSABLE_ENTITY, why);
    if is_too_large(&config) {
        let why = format!("max_threads may be {MAX_THREADS}, and queue_capacity {MAX_QUEUE}");
        return Err(invalid(why + ", at most"));
    }
    pool.reload(config).map_err(|error| invalid(error.to_string()))?;
    Ok(Json(pool.stats()))
}

fn is_too_large(config: &Config) -> bool {
    // A maximum that has never been set follows `core_threads` up.
    config.max_threads.max(config.core_threads) > Some(MAX_THREADS)
        || config.queue_capacity > Some(MAX_QUEUE)
        || config.lanes.values().any(is_too_large)
}

/// Ends the pools side by side, within `grace` and `LAST_CALL`.
async fn drain(pools: [ThreadPool; 3], grace: Duration) {
    let mut draining = JoinSet::new();
    for pool in pools {
        draining.spawn_blocking(move || pool.shutdown_timeout(grace, LAST_CALL));
    }
    let (mut unrun, mut still_running) = (0, 0);
    // Dropping a report's unrun tasks resolves their futures, so their clients get an answer too.
    for report in draining.join_all().await {
        unrun += report.unrun.len();
        still_running += report.still_running;
        for task in &report.running {
            println!("still running: {task}");
        }
    }
    println!("drained: {unrun} never started, {still_running} still running");
}

fn install_recorder() -> anyhow::Result<PrometheusHandle> {
    let seconds = [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0];
    let metrics = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    // The exporter keeps each sample until its upkeep, or a scrape, sorts it into a bucket.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}
