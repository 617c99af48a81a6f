//! The service's binary, over real connections.

mod support;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use axum::http::{Method, Response, StatusCode};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringpool_service::{MAX_BYTES, MAX_ROUNDS};
use serde_json::{Map, Value, json};
use support::Client;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// How long a test waits for something that must happen, before it calls that a hang.
const PATIENCE: Duration = Duration::from_secs(30);

/// SHA-256 of `abc`, applied once and 5,000 times, by Python's `hashlib`.
const ONCE: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\n";
const MANY_TIMES: &str = "4d9863351151aa67a08a6b9c4eeb28ef7b1e802b969ed2d3127dd947121b3f4f\n";

/// A request in flight. Aborting it closes its connection.
type Pending = JoinHandle<Response<String>>;

struct Service {
    process: Child,
    address: SocketAddr,
    client: Client,
}

impl Service {
    async fn run(command: &mut Command) -> Self {
        let (process, address) = support::start(command).await.unwrap();
        Self { process, address, client: Client::new(address) }
    }

    /// With one thread and a queue of one, and a target delay that no test reaches.
    async fn start(grace: &str) -> Self {
        let service = Self::run(support::service().args(["--grace", grace])).await;
        let config = json!({"threads": 1, "queue_capacity": 1, "target_delay": "1h"});
        let resized = service.resize(config).await;
        assert_eq!(resized.status(), StatusCode::OK);
        service
    }

    /// With the thread busy until the first request is aborted, and the second in the queue.
    ///
    /// An unoptimised build needs minutes for `MAX_ROUNDS`, which is far beyond `PATIENCE`.
    async fn full(grace: &str) -> (Self, Pending, Pending) {
        let service = Self::start(grace).await;
        let running = service.begin_hash(MAX_ROUNDS);
        service.await_a_running_task().await;
        let queued = service.begin_hash(1);
        service.await_stats(json!({"queued": 1})).await;
        (service, running, queued)
    }

    fn begin_hash(&self, rounds: u32) -> Pending {
        self.begin(&format!("/hash?rounds={rounds}"))
    }

    /// Posts `abc`.
    fn begin(&self, path: &str) -> Pending {
        let (client, path) = (self.client.clone(), path.to_owned());
        tokio::spawn(async move { client.send(Method::POST, &path, "abc").await.unwrap() })
    }

    async fn transfer(&self, from: u32, to: u32) {
        let transfer = json!({"from": from, "to": to, "amount": 5}).to_string();
        let response = self.client.send(Method::POST, "/transfers", &transfer).await.unwrap();
        assert_eq!(response.status(), StatusCode::NO_CONTENT);
    }

    /// Begins a query that would visit 2 to the power of 255 rows, and waits until it runs.
    async fn begin_endless_query(&self) -> Pending {
        self.transfer(1, 1).await;
        self.transfer(1, 1).await;
        let client = self.client.clone();
        let query = async move { client.get("/accounts/1/trails?hops=255").await.unwrap() };
        let query = tokio::spawn(query);
        self.await_metric(r#"ringpool_active{pool="read"} 1"#).await;
        query
    }

    async fn await_metric(&self, line: &str) {
        let scrape = async || self.client.get("/metrics").await.unwrap().into_body();
        eventually(line, async || scrape().await.lines().any(|found| found == line)).await;
    }

    async fn running(&self) -> Vec<Value> {
        serde_json::from_str(self.client.get("/admin/running").await.unwrap().body()).unwrap()
    }

    /// `Stats::active` would also count a task that has yet to start, which another could pass.
    async fn await_a_running_task(&self) {
        eventually("a task runs", async || self.running().await.len() == 1).await;
    }

    async fn resize(&self, config: Value) -> Response<String> {
        self.client.send(Method::PATCH, "/admin/pool", &config.to_string()).await.unwrap()
    }

    async fn stats(&self) -> Map<String, Value> {
        serde_json::from_str(self.client.get("/admin/pool").await.unwrap().body()).unwrap()
    }

    async fn await_stats(&self, expected: Value) {
        eventually(&format!("the figures include {expected}"), async || {
            let stats = self.stats().await;
            expected.as_object().unwrap().iter().all(|(field, value)| &stats[field] == value)
        })
        .await;
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id().unwrap() as i32), signal).unwrap();
    }

    /// Waits for a clean exit, and returns what the service printed on its way out.
    async fn last_words(self) -> String {
        let output = timeout(PATIENCE, self.process.wait_with_output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{}", output.status);
        String::from_utf8(output.stdout).unwrap()
    }
}

async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let waited = timeout(PATIENCE, async { while !condition().await {} }).await;
    assert!(waited.is_ok(), "gave up waiting until {what}");
}

async fn answer(request: Pending) -> Response<String> {
    timeout(PATIENCE, request).await.unwrap().unwrap()
}

fn retry_after(response: &Response<String>) -> u64 {
    response.headers()["retry-after"].to_str().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_says(response: &Response<String>, status: u16, text: &str) {
    assert!(response.status() == status && response.body().contains(text), "{response:?}");
}

#[tokio::test]
async fn it_hashes_on_the_pool_and_only_on_loopback() {
    let service = Service::start("1h").await;
    assert!(service.address.ip().is_loopback());
    assert_says(&service.client.hash(1).await.unwrap(), 200, ONCE);
    assert_says(&service.client.hash(5000).await.unwrap(), 200, MANY_TIMES);
    assert_eq!(service.stats().await["completed"], 2);
}

#[tokio::test]
async fn input_beyond_the_limits_never_reaches_the_pool() {
    let service = Service::start("1h").await;
    let post = async |query: &str, bytes| {
        let path = format!("/hash?{query}");
        service.client.send(Method::POST, &path, &"x".repeat(bytes)).await.unwrap()
    };
    assert_says(&post("rounds=0", 1).await, 400, "rounds is 0");
    assert_says(&post(&format!("rounds={}", MAX_ROUNDS + 1), 1).await, 400, "must be from 1 to");
    assert_says(&post("rounds=many", 1).await, 400, "rounds: invalid digit");
    assert_says(&post("tenant=alice", 1).await, 400, "tenant: invalid digit");
    assert_says(&post("round=1", 1).await, 400, "unknown field `round`");
    assert_says(&post("rounds=1", MAX_BYTES + 1).await, 400, "at most 4096 bytes");
    assert_eq!(service.stats().await["accepted"], 0);
    assert_eq!(post("rounds=1", MAX_BYTES).await.status(), StatusCode::OK);
}

#[tokio::test]
async fn a_full_pool_answers_503_stays_healthy_and_recovers() {
    let (service, running, queued) = Service::full("1h").await;
    let refused = service.client.hash(1).await.unwrap();
    assert_says(&refused, 503, r#"pool "hash" (lane "default") is full (max_threads 1,"#);
    assert!(retry_after(&refused) >= 1);
    assert_says(&service.client.get("/health").await.unwrap(), 200, "ok");

    running.abort();
    assert_says(&answer(queued).await, 200, ONCE);
    assert_says(&service.client.hash(1).await.unwrap(), 200, ONCE);
}

#[tokio::test]
async fn slow_hashes_shorten_the_queue_and_lengthen_retry_after() {
    let service = Service::start("1h").await;
    service.resize(json!({"queue_capacity": 100, "target_delay": "3s"})).await;
    let slow = service.begin_hash(MAX_ROUNDS);
    service.await_a_running_task().await;
    // This is the run time that the pool measures.
    tokio::time::sleep(Duration::from_secs(4)).await;
    slow.abort();
    service.await_stats(json!({"completed": 1, "active": 0})).await;

    let _running = service.begin_hash(MAX_ROUNDS);
    service.await_a_running_task().await;
    // Two may queue, and expire. The third is refused.
    let queued = [service.begin("/hash?tenant=1"), service.begin("/hash?tenant=2")];
    service.await_stats(json!({"queued": 2})).await;
    let refused = answer(service.begin("/hash?tenant=3")).await;
    assert_says(&refused, 503, "for target_delay 3s");
    assert!(retry_after(&refused) >= 4, "{refused:?}");
    for request in queued {
        assert_says(&answer(request).await, 503, "expired");
    }
}

#[tokio::test]
async fn a_request_that_queues_past_the_default_target_gets_503() {
    let service = Service::run(&mut support::service()).await;
    service.resize(json!({"threads": 1})).await;
    let _running = service.begin(&format!("/batch?rounds={MAX_ROUNDS}"));
    service.await_a_running_task().await;
    let expired = answer(service.begin_hash(1)).await;
    assert_says(&expired, 503, "expired");
    assert_eq!(expired.headers()["retry-after"], "1");
}

#[tokio::test]
async fn a_noisy_tenant_gets_429_leaves_room_for_another_and_is_listed_first() {
    let service = Service::start("1h").await;
    service.resize(json!({"queue_capacity": 4})).await;
    let running = service.begin(&format!("/hash?tenant=1&rounds={MAX_ROUNDS}"));
    service.await_a_running_task().await;
    let noisy = [(); 2].map(|()| service.begin("/hash?tenant=1&rounds=1"));
    service.await_stats(json!({"queued": 2})).await;

    let refused = answer(service.begin("/hash?tenant=1&rounds=1")).await;
    assert_says(&refused, 429, "key");
    assert_eq!(refused.headers()["retry-after"], "1");
    let quiet = service.begin("/hash?tenant=2&rounds=1");
    service.await_stats(json!({"queued": 3})).await;

    let busiest = service.client.get("/admin/tenants").await.unwrap();
    let expected = json!({"batch": [], "default": [
        {"tenant": 1, "running": 1, "queued": 2, "refused": 1},
        {"tenant": 2, "running": 0, "queued": 1, "refused": 0},
    ]});
    assert_eq!(serde_json::from_str::<Value>(busiest.body()).unwrap(), expected);

    running.abort();
    for request in noisy.into_iter().chain([quiet]) {
        assert_says(&answer(request).await, 200, ONCE);
    }
}

#[tokio::test]
async fn batch_work_takes_one_thread_and_requests_pass_it() {
    let service = Service::start("1h").await;
    service.resize(json!({"threads": 2})).await;
    let running = service.begin(&format!("/batch?rounds={MAX_ROUNDS}"));
    service.await_a_running_task().await;
    let queued = service.begin("/batch?rounds=1");
    service.await_stats(json!({"queued": 1})).await;

    assert_says(&answer(service.begin_hash(1)).await, 200, ONCE);
    assert!(!queued.is_finished());
    running.abort();
    assert_says(&answer(queued).await, 200, ONCE);
}

#[tokio::test]
async fn the_admin_route_lists_the_running_tasks() {
    let service = Service::start("1h").await;
    let running = service.begin(&format!("/batch?rounds={MAX_ROUNDS}"));
    service.await_a_running_task().await;
    let task = &service.running().await[0];
    assert_eq!([&task["label"], &task["thread"], &task["lane"]], ["hash", "hash-1", "batch"]);
    assert!(task["seconds"].as_f64() > Some(0.0), "{task}");

    running.abort();
    service.await_stats(json!({"active": 0})).await;
    assert!(service.running().await.is_empty());
}

#[tokio::test]
async fn queued_work_is_dropped_when_its_client_leaves() {
    let (service, running, queued) = Service::full("1h").await;
    queued.abort();
    service.await_stats(json!({"active": 1, "queued": 0, "cancelled": 1})).await;

    // Its place is free at once, although the worker is still busy.
    let next = service.begin_hash(1);
    service.await_stats(json!({"queued": 1})).await;
    running.abort();
    assert_says(&answer(next).await, 200, ONCE);
    service.await_stats(json!({"accepted": 3, "completed": 2, "active": 0, "rejected": 0})).await;
}

#[tokio::test]
async fn the_metrics_route_has_every_figure_and_both_histograms() {
    let (service, _running, queued) = Service::full("1h").await;
    assert_eq!(service.client.hash(1).await.unwrap().status(), 503);
    service.resize(json!({"threads": 2})).await;
    answer(queued).await;

    let expected = [
        r#"ringpool_queue_wait_seconds_bucket{pool="hash",lane="default",le="+Inf"} 2"#.to_owned(),
        r#"ringpool_run_time_seconds_count{pool="hash",lane="default"} 1"#.to_owned(),
        "# TYPE ringpool_rejected_total counter".to_owned(),
        "# HELP ringpool_queued Tasks waiting for a worker.".to_owned(),
    ];
    let stats = service.stats().await;
    assert_eq!([&stats["active"], &stats["rejected"], &stats["completed"]], [1, 1, 1]);

    let scrape = service.client.get("/metrics").await.unwrap().into_body();
    for line in expected {
        assert!(scrape.lines().any(|found| found == line), "no {line} in\n{scrape}");
    }
    // The lanes' series add up to the pool's figure.
    let series = scrape.replace("_total{", "{");
    for (field, total) in stats {
        let name = format!(r#"ringpool_{field}{{pool="hash""#);
        let lanes = series.lines().filter_map(|line| line.strip_prefix(&name)?.split_once("} "));
        let sum = lanes.map(|(_, value)| value.parse::<u64>().unwrap()).reduce(|a, b| a + b);
        assert_eq!(sum, total.as_u64(), "{field} in\n{scrape}");
    }
}

#[tokio::test]
async fn adding_a_thread_serves_the_backlog() {
    let (service, running, queued) = Service::full("1h").await;
    assert_says(&service.resize(json!({"threads": 2})).await, 200, r#""max_threads":2"#);
    assert_says(&answer(queued).await, 200, ONCE);
    assert!(!running.is_finished());

    service.resize(json!({"threads": 1})).await;
    service.await_stats(json!({"threads": 1, "largest_threads": 2})).await;
}

#[tokio::test]
async fn a_lane_can_be_resized_up_to_the_cap() {
    let service = Service::start("1h").await;
    let resized = service.resize(json!({"lanes": {"batch": {"queue_capacity": 10_000}}})).await;
    assert_says(&resized, 200, r#""queue_capacity":10001"#);
}

#[tokio::test]
async fn a_bad_resize_names_the_field_and_changes_nothing() {
    let service = Service::start("1h").await;
    let before = service.stats().await;
    for (config, cause) in [
        (json!({"queue_capacity": 5, "thread": 2}), "unknown field `thread`"),
        (json!({"queue_capacity": 5, "keep_alive": "soon"}), "keep_alive: invalid value"),
        (json!({"queue_capacity": 5, "core_threads": 2}), "core_threads is 2"),
        (json!({"threads": 257}), "max_threads may be 256"),
        (json!({"core_threads": 257}), "max_threads may be 256"),
        (json!({"queue_capacity": 10_001}), "queue_capacity 10000"),
        (json!({"lanes": {"default": {"queue_capacity": 10_001}}}), "queue_capacity 10000"),
        (json!({"lanes": {"batch": {"queue_capacity": 10_001}}}), "queue_capacity 10000"),
        (json!({"lanes": {"default": {"threads": 257}}}), "max_threads may be 256"),
        (json!({"queue_capacity": 5, "lanes": {"bulk": {"weight": 2}}}), "bulk"),
    ] {
        assert_says(&service.resize(config).await, 422, cause);
    }
    assert_eq!(service.stats().await, before);
}

#[tokio::test]
async fn sigterm_stops_listening_and_serves_what_was_accepted() {
    let (service, running, queued) = Service::full("1h").await;
    service.signal(Signal::SIGTERM);
    eventually("the port is closed", async || TcpStream::connect(service.address).await.is_err())
        .await;
    assert!(!queued.is_finished());

    running.abort();
    assert_says(&answer(queued).await, 200, ONCE);
    assert!(service.last_words().await.contains("0 never started, 0 still running"));
}

#[tokio::test]
async fn work_that_outlasts_the_grace_is_stopped_and_answered() {
    let (service, running, queued) = Service::full("200ms").await;
    let signalled = Instant::now();
    service.signal(Signal::SIGTERM);
    assert_says(&answer(running).await, 503, "asked to stop");
    assert!(signalled.elapsed() >= Duration::from_millis(200));
    let cancelled = answer(queued).await;
    assert_says(&cancelled, 503, "cancelled");
    assert!(!cancelled.headers().contains_key("retry-after"), "this is no overload");
    assert!(service.last_words().await.contains("1 never started"));
}

#[tokio::test]
async fn a_client_that_never_finishes_its_request_does_not_hold_up_the_exit() {
    let service = Service::start("1h").await;
    let mut stalled = TcpStream::connect(service.address).await.unwrap();
    let head =
        "POST /hash HTTP/1.1\r\nhost: test\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n";
    stalled.write_all(head.as_bytes()).await.unwrap();
    // The interim answer shows that the handler is waiting for the body.
    assert!(timeout(PATIENCE, stalled.peek(&mut [0])).await.unwrap().unwrap() > 0);

    service.signal(Signal::SIGINT);
    assert!(service.last_words().await.contains("closing the connections"));
}

#[tokio::test]
async fn a_query_stops_when_its_client_leaves() {
    let service = Service::start("1h").await;
    service.begin_endless_query().await.abort();
    service.await_metric(r#"ringpool_active{pool="read"} 0"#).await;
}

#[tokio::test]
async fn a_query_that_outlasts_the_grace_is_stopped_and_answered() {
    let service = Service::start("10ms").await;
    let query = service.begin_endless_query().await;
    service.signal(Signal::SIGTERM);
    assert_says(&answer(query).await, 503, "asked to stop");
    assert!(service.last_words().await.contains("0 never started, 0 still running"));
}

/// The service in `directory`, with the built-in settings after one edit.
fn edited(directory: &TempDir, old: &str, new: &str) -> Command {
    let settings = include_str!("../settings.toml").replacen(old, new, 1);
    std::fs::write(directory.path().join("edited.toml"), settings).unwrap();
    let mut command = support::service();
    command.current_dir(directory).args(["--settings", "edited.toml"]);
    command
}

async fn assert_does_not_start(command: &mut Command, cause: &str) {
    let output = timeout(PATIENCE, command.kill_on_drop(true).output()).await.unwrap().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains(cause), "{said}");
}

#[tokio::test]
async fn a_settings_file_sizes_the_pool_and_its_lane() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = edited(&directory, r#"threads = "auto""#, "threads = 7\nqueue_capacity = 36");
    let stats = Service::run(&mut command).await.stats().await;
    assert_eq!([&stats["max_threads"], &stats["queue_capacity"]], [7, 36 + 64]);
}

#[tokio::test]
async fn a_named_database_outlives_the_process() {
    let directory = tempfile::tempdir().unwrap();
    for balance in ["5", "10"] {
        let service = Service::run(&mut edited(&directory, "# database =", "database =")).await;
        service.transfer(1, 2).await;
        assert_eq!(service.client.get("/accounts/2").await.unwrap().body(), balance);
        service.signal(Signal::SIGTERM);
        service.last_words().await;
    }
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let directory = tempfile::tempdir().unwrap();
    for (old, new, cause) in [
        ("port =", "prot =", "unknown field `prot`"),
        ("threads = 4", "thraeds = 4", "unknown field `thraeds`"),
        ("threads = 4", "threads = 0", "bad [readers]"),
        ("threads = 1", "threads = 2", "the writer has 2 threads"),
        ("lanes.batch", "lanes.bulk", "no lane called batch"),
        (
            "# database = \"",
            "database = \"missing/",
            "cannot open the database \"missing/ledger.db",
        ),
    ] {
        assert_does_not_start(&mut edited(&directory, old, new), cause).await;
    }
}

#[tokio::test]
async fn a_bad_option_is_named() {
    for (args, cause) in [
        (["--grace", "soon"], "bad --grace"),
        (["--speed", "1"], "--speed"),
        (["--settings", "missing.toml"], "cannot read \"missing.toml"),
    ] {
        assert_does_not_start(support::service().args(args), cause).await;
    }
}
