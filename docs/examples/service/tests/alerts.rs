//! The alerting rules in `docs/operating.md`, run by `promtool` on the series of real pools.
//!
//! ```text
//! cargo test -p ringpool-service --test alerts -- --ignored
//! ```

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, io, iter};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ringpool::{Builder, Executor, JoinError, Lane, Policy, ThreadPool};
use serde_json::json;

/// How long a test waits for something that must happen, before it calls that a hang.
const PATIENCE: Duration = Duration::from_secs(30);

/// In minutes: longer than any rule takes to fire, or to clear.
const A_WHILE: usize = 12;

/// Longer than the manual lets a task queue.
const TOO_LONG: Duration = Duration::from_millis(101);

/// Stands in for Prometheus. Each scrape counts as a minute after the last.
struct Scraper {
    exporter: PrometheusHandle,
    series: BTreeMap<String, Vec<String>>,
    scrapes: usize,
}

fn scraped(builder: Builder) -> (ThreadPool, Scraper) {
    let recorder =
        PrometheusBuilder::new().set_buckets(&[0.01, 0.1, 1.0]).unwrap().build_recorder();
    let pool = metrics::with_local_recorder(&recorder, || builder.build()).unwrap();
    let mut scraper = Scraper { exporter: recorder.handle(), series: BTreeMap::new(), scrapes: 0 };
    scraper.scrape();
    (pool, scraper)
}

impl Scraper {
    fn scrape(&mut self) {
        let text = self.exporter.render();
        for line in text.lines().filter(|line| line.starts_with("ringpool_")) {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let values = self.series.entry(name.to_owned()).or_default();
            // This is how promtool marks a scrape that lacked the series.
            values.resize(self.scrapes, "_".to_owned());
            values.push(value.to_owned());
        }
        self.scrapes += 1;
    }

    /// Does `each_minute` for a while. Then exactly the `expected` alerts must be firing, each given as
    /// its name and, in a pool with lanes, a space and its lane.
    #[track_caller]
    fn assert_fires(&mut self, expected: &[&str], mut each_minute: impl FnMut()) {
        for _ in 0..A_WHILE {
            each_minute();
            self.scrape();
        }
        let samples = expected.iter().map(|alert| {
            let labels = match alert.split_once(' ') {
                Some((name, lane)) => format!("{{alertname={name:?}, lane={lane:?}}}"),
                None => format!("{{alertname={alert:?}}}"),
            };
            json!({"labels": labels, "value": 1})
        });
        let series = self.series.iter();
        let series =
            series.map(|(name, values)| json!({"series": name, "values": values.join(" ")}));
        let test = json!({"rule_files": ["rules.yml"], "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(series),
            "promql_expr_test": [{
                "expr": r#"count by (alertname, lane) (ALERTS{alertstate="firing"})"#,
                "eval_time": format!("{}m", self.scrapes - 1),
                "exp_samples": Vec::from_iter(samples),
            }],
        }]});

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("rules.yml"), rules()).unwrap();
        fs::write(directory.path().join("test.yml"), test.to_string()).unwrap();
        let mut promtool = Command::new("promtool");
        promtool.args(["test", "rules", "test.yml"]).current_dir(&directory);
        let output = promtool.output().expect("cannot run promtool");
        let said = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    }
}

fn rules() -> &'static str {
    let (_, rest) = include_str!("../../../operating.md").split_once("```yaml\n").unwrap();
    rest.split_once("```").unwrap().0
}

/// Starts a task that hangs until the result is dropped.
fn hang(pool: &Executor) -> mpsc::Sender<()> {
    hang_and_then(pool, || ())
}

fn hang_and_then(pool: &Executor, end: fn()) -> mpsc::Sender<()> {
    let ((release, gate), (started, has_started)) = (mpsc::channel(), mpsc::channel());
    // A slow machine must not expire this one.
    let task = pool.enqueue(move || {
        started.send(()).unwrap();
        _ = gate.recv();
        end();
    });
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(task).unwrap();
    has_started.recv_timeout(PATIENCE).unwrap();
    release
}

/// Runs enough tasks that a stall of the machine does not move their 99th percentile.
fn serve(pool: &Executor) {
    for _ in 0..200 {
        pool.submit(|| ()).unwrap().join().unwrap();
    }
}

#[test]
#[ignore = "needs promtool"]
fn nothing_fires_for_a_pool_that_is_idle_or_busy_or_dropped() {
    for builder in [Builder::fixed(1), Builder::fixed(1).lane("batch", Lane::new())] {
        let (pool, mut scraper) = scraped(builder);
        scraper.assert_fires(&[], || ());

        // Every scrape finds the only thread taken.
        let mut busy = None;
        scraper.assert_fires(&[], || {
            busy = None;
            serve(&pool);
            busy = Some(hang(&pool));
        });
        drop((busy, pool));
        scraper.assert_fires(&[], || ());
    }
}

#[test]
#[ignore = "needs promtool"]
fn a_pool_is_stuck_while_its_threads_hang_even_below_its_maximum() {
    for builder in [Builder::fixed(1), Builder::new().core_threads(1).max_threads(4)] {
        let (pool, mut scraper) = scraped(builder);
        let hung = hang(&pool);
        scraper.assert_fires(&["PoolIsStuck"], || ());
        drop(hung);
        scraper.assert_fires(&[], || serve(&pool));
    }
}

#[test]
#[ignore = "needs promtool"]
fn a_capped_lane_that_hangs_is_stuck_while_the_others_serve() {
    let (pool, mut scraper) = scraped(Builder::fixed(2).lane("batch", Lane::new().max_running(1)));
    let _hung = hang(&pool.lane("batch").unwrap());
    scraper.assert_fires(&["PoolIsStuck batch"], || serve(&pool));
}

#[test]
#[ignore = "needs promtool"]
fn a_lane_that_gets_no_thread_is_stuck_too() {
    let (pool, mut scraper) = scraped(Builder::fixed(1).lane("batch", Lane::new()));
    let _hung = hang(&pool.lane("batch").unwrap());
    scraper.assert_fires(&["PoolIsStuck batch", "PoolIsStuck default"], || {
        pool.execute(|| ()).unwrap();
    });
}

#[test]
#[ignore = "needs promtool"]
fn one_hung_task_among_others_that_end_is_slow_and_not_stuck() {
    let (report, reports) = mpsc::channel();
    let (pool, mut scraper) =
        scraped(Builder::fixed(2).on_slow_task(TOO_LONG, move |_| _ = report.send(())));
    let mut hung = None;
    scraper.assert_fires(&["PoolTaskIsSlow"], || {
        hung = Some(hang(&pool));
        reports.recv_timeout(PATIENCE).unwrap();
        serve(&pool);
    });
}

#[test]
#[ignore = "needs promtool"]
fn work_is_lost_once_over_one_call_in_a_hundred_is_refused_or_discarded() {
    for policy in [Policy::Abort, Policy::Discard] {
        let (pool, mut scraper) = scraped(Builder::fixed(1).queue_capacity(0).policy(policy));
        for (lost, alerts) in [(1, &[][..]), (3, &["PoolLosesWork"])] {
            scraper.assert_fires(alerts, || {
                serve(&pool);
                let busy = hang(&pool);
                for _ in 0..lost {
                    _ = pool.execute(|| ());
                }
                drop(busy);
                pool.wait_idle(PATIENCE).unwrap();
            });
        }
    }
}

#[test]
#[ignore = "needs promtool"]
fn a_pool_queues_too_long_when_its_tasks_start_late() {
    let (pool, mut scraper) = scraped(Builder::fixed(1));
    scraper.assert_fires(&["PoolQueuesTooLong"], || {
        let busy = hang(&pool);
        pool.execute(|| ()).unwrap();
        // This is the wait that the pool measures.
        std::thread::sleep(TOO_LONG);
        drop(busy);
        pool.wait_idle(PATIENCE).unwrap();
    });
}

#[test]
#[ignore = "needs promtool"]
fn a_pool_queues_too_long_when_every_task_that_queues_expires() {
    for builder in
        [Builder::fixed(1).max_queue_wait(TOO_LONG), Builder::fixed(1).target_delay(TOO_LONG)]
    {
        let (pool, mut scraper) = scraped(builder);
        scraper.assert_fires(&["PoolQueuesTooLong", "PoolLosesWork"], || {
            let busy = hang(&pool);
            assert!(matches!(pool.submit(|| ()).unwrap().join(), Err(JoinError::Expired)));
            drop(busy);
            pool.wait_idle(PATIENCE).unwrap();
        });
    }
}

#[test]
#[ignore = "needs promtool"]
fn permits_are_hoarded_once_they_hold_over_half_the_queue() {
    let (pool, mut scraper) = scraped(Builder::fixed(1).queue_capacity(8));
    let mut permits = Vec::from_iter(iter::repeat_with(|| pool.try_reserve().unwrap()).take(5));
    scraper.assert_fires(&["PoolPermitsAreHoarded"], || serve(&pool));
    permits.pop();
    scraper.assert_fires(&[], || serve(&pool));
}

#[test]
#[ignore = "needs promtool"]
fn a_pool_whose_tasks_all_panic_says_so_and_is_not_stuck() {
    let (pool, mut scraper) = scraped(Builder::fixed(1));
    // Every scrape finds a task running, and none ever completes.
    let mut running = None;
    scraper.assert_fires(&["PoolTaskPanicked"], || {
        running = None;
        pool.wait_idle(PATIENCE).unwrap();
        running = Some(hang_and_then(&pool, || panic!("a bug")));
    });
}

#[test]
#[ignore = "needs promtool"]
fn a_pool_that_cannot_start_a_thread_says_so_and_loses_work() {
    let hook = |_: &_| Err(io::Error::other("no database"));
    let (pool, mut scraper) = scraped(Builder::fixed(1).on_thread_start(hook));
    scraper.assert_fires(&["PoolCannotStartThreads", "PoolLosesWork"], || {
        assert!(pool.execute(|| ()).is_err());
    });
}
