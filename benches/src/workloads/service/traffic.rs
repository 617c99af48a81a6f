//! Plans Poisson arrivals, and sends each as an async request at its moment.

use std::ops::Range;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::log::{Class, Log, Outcome, Record};
use super::servers::Server;
use super::{TASK, THREADS};
use crate::case::Trial;
use crate::os;
use crate::workloads::{leak, timed};

/// Requests of one kind, with exponential gaps and exponential task times.
pub struct Stream {
    pub class: Class,
    /// The work offered, as a multiple of what the threads can do.
    pub load: f64,
    pub mean_task: Duration,
    /// Each request has one of these at random.
    pub keys: Range<u64>,
    /// When they arrive, as long as the traffic lasts.
    pub period: Range<Duration>,
}

impl Stream {
    pub fn new(class: Class, load: f64, mean_task: Duration) -> Self {
        Self { class, load, mean_task, keys: 0..1, period: Duration::ZERO..Duration::MAX }
    }
}

/// Times are from the start of the traffic.
#[derive(Default)]
pub struct Traffic {
    pub streams: Vec<Stream>,
    pub length: Duration,
    /// How long a caller waits for its answer, if not for ever.
    pub patience: Option<Duration>,
    /// Tasks that start within this period take ten times as long.
    pub slow: Range<Duration>,
    /// Tasks that start within this period do nothing until it is over.
    pub hang: Range<Duration>,
    /// How long after the last arrival the watched requests may take to end.
    pub grace: Duration,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub record: &'static Record,
    origin: Instant,
    traffic: &'static Traffic,
}

impl Request {
    /// The task that a server is to run.
    pub fn work(self) {
        let started = *self.record.started.get_or_init(|| self.origin.elapsed());
        let Traffic { slow, hang, .. } = self.traffic;
        if hang.contains(&started) {
            thread::sleep(hang.end - started);
        }
        thread::sleep(self.record.task * if slow.contains(&started) { 10 } else { 1 });
        self.note(&self.record.ended);
    }

    fn note(self, moment: &OnceLock<Duration>) {
        moment.set(self.origin.elapsed()).expect("it happens once");
    }
}

impl Traffic {
    pub fn send(self, new_server: fn() -> Server, trial: Trial) -> Log {
        // Threads that start after this inherit it, so it comes before the server.
        os::sleep_precisely();
        let oversleep = oversleep((trial.span / 12).min(100 * TASK));
        let records = &*self.plan(oversleep, trial.seed).leak();
        let server = leak(new_server());
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(1).max_blocking_threads(THREADS).enable_time();
        let runtime = leak(builder.build().expect("no runtime"));

        let (origin, traffic) = (Instant::now(), leak(self));
        for record in records {
            thread::sleep(record.arrival.saturating_sub(origin.elapsed()));
            runtime.spawn(call(server, Request { record, origin, traffic }));
        }

        let open = |r: &Record| r.class == Class::Watched && r.outcome.get().is_none();
        let (length, end) = (traffic.length, traffic.length + traffic.grace);
        while origin.elapsed() < length || origin.elapsed() < end && records.iter().any(open) {
            thread::sleep(TASK);
        }
        Log { records, closed: origin.elapsed() }
    }

    /// All the requests, in the order of their arrival.
    fn plan(&self, oversleep: Duration, seed: u64) -> Vec<Record> {
        let mut random = Rng::with_seed(seed);
        let mut records = Vec::new();
        for stream in &self.streams {
            // A generator for each stream, so that its tasks do not depend on another's length.
            let mut random = random.fork();
            let gap = (stream.mean_task + oversleep).div_f64(stream.load * THREADS as f64);
            let mut arrival = stream.period.start + exponential(gap, &mut random);
            while arrival < self.length.min(stream.period.end) {
                let key = random.u64(stream.keys.clone());
                let task = exponential(stream.mean_task, &mut random);
                records.push(Record::new(stream.class, key, arrival, task));
                arrival += exponential(gap, &mut random);
            }
        }
        records.sort_by_key(|record| record.arrival);
        records
    }
}

/// A caller that runs out of patience drops its future, as a server does when a client hangs up.
async fn call(server: &Server, request: Request) {
    request.note(&request.record.called);
    let answer = server(request);
    let outcome = match request.traffic.patience {
        Some(patience) => timeout(patience, answer).await.unwrap_or(Outcome::Abandoned),
        None => answer.await,
    };
    request.record.outcome.get_or_init(|| outcome);
}

/// How much longer than asked a task sleeps on this machine, which lowers the threads' capacity.
/// It is a mean without the worst fiftieth, so that one stall of the host does not set the load.
fn oversleep(span: Duration) -> Duration {
    let sleeps = span.div_duration_f64(TASK).ceil() as usize;
    let sample = move |seed| {
        let mut random = Rng::with_seed(seed);
        let tasks = (0..sleeps).map(|_| exponential(TASK, &mut random));
        tasks.map(|task| timed(|| thread::sleep(task)).saturating_sub(task)).collect::<Vec<_>>()
    };
    let threads: Vec<_> =
        (0..THREADS as u64).map(|seed| thread::spawn(move || sample(seed))).collect();
    let mut excess: Vec<_> = threads.into_iter().flat_map(|it| it.join().unwrap()).collect();
    excess.sort();
    excess.truncate(excess.len() - excess.len() / 50);
    excess.iter().sum::<Duration>() / excess.len() as u32
}

fn exponential(mean: Duration, random: &mut Rng) -> Duration {
    mean.mul_f64((1.0 - random.f64()).recip().ln())
}
