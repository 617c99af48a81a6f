//! Start delay in an open loop: arrivals are planned beforehand, and delay counts from the plan,
//! so a pool that holds up the submitter pays for every task that it makes late.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use super::{Delays, Workload, nanos, started};
use crate::case::Trial;
use crate::metric::{Metric, Readings, Summary, Unit, quantiles};
use crate::os::{self, Thread};
use crate::pools::Pool;

pub const P50: Metric = Metric::median("p50", Unit::Nanos);
pub const P90: Metric = Metric::median("p90", Unit::Nanos);
pub const P99: Metric = Metric::median("p99", Unit::Nanos);
pub const P999: Metric =
    Metric { name: "p99.9", unit: Unit::Nanos, summary: Summary::Quantile(0.999) };
pub const CALL_P99: Metric = Metric::median("p99 from the call", Unit::Nanos);
const EXECUTE_P50: Metric = Metric::median("in execute, p50", Unit::Nanos);
const EXECUTE_P99: Metric = Metric::median("in execute, p99", Unit::Nanos);
const REFUSED: Metric = Metric { name: "refused", unit: Unit::Percent, summary: Summary::Mean };
pub const CPU: Metric = Metric::median("CPU", Unit::Percent);

pub const METRICS: &[Metric] =
    &[P50, P90, P99, P999, CALL_P99, EXECUTE_P50, EXECUTE_P99, REFUSED, CPU];

#[derive(Clone, Copy)]
pub struct Delay {
    pub arrivals: Arrivals,
    pub workers: usize,
    /// Whether another thread keeps each CPU busy.
    pub neighbours: bool,
}

#[derive(Clone, Copy)]
pub enum Arrivals {
    Even(Duration),
    Poisson { mean: Duration },
    Bursts { tasks: u32, every: Duration },
}

impl Arrivals {
    /// The moments within `span`, from its start.
    fn plan(self, span: Duration, seed: u64) -> Vec<Duration> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut last = Duration::ZERO;
        let moment = |index: u32| match self {
            Self::Even(gap) => gap * index,
            Self::Bursts { tasks, every } => every * (index / tasks),
            Self::Poisson { mean } => {
                last += mean.mul_f64((1.0 - random.f64()).recip().ln());
                last
            }
        };
        (0..).map(moment).take_while(|&moment| moment < span).collect()
    }
}

impl Workload for Delay {
    fn run<P: Pool>(self, trial: Trial) -> Readings {
        let (pool, workers) = started::<P>(self.workers);
        let workers_cpu = || workers.iter().map(|worker| worker.cpu_time()).sum::<Duration>();
        if self.neighbours {
            os::cpus().into_iter().for_each(start_neighbour);
            os::sleep_precisely();
        }

        self.offer(pool, &self.arrivals.plan(trial.span / 8, trial.seed));
        let plan = self.arrivals.plan(trial.span, trial.seed);
        let start = Instant::now();
        let (workers_before, own_before) = (workers_cpu(), Thread::current().cpu_time());
        let Offered { delays, called_late, in_execute, refused } = self.offer(pool, &plan);
        // A call that was preempted looks longer than the CPU time that it took.
        let own_cpu = nanos(Thread::current().cpu_time() - own_before);
        let cpu = nanos(workers_cpu() - workers_before) + own_cpu.min(in_execute.iter().sum());
        let took = nanos(start.elapsed());

        let [p50, p90, p99] = quantiles(delays.iter().copied(), [0.5, 0.9, 0.99]);
        let from_call = delays.iter().zip(called_late).map(|(delay, late)| delay - late);
        let [call_p99] = quantiles(from_call, [0.99]);
        let [execute_p50, execute_p99] = quantiles(in_execute, [0.5, 0.99]);
        let mut readings = Readings::of([
            (P50, p50),
            (P90, p90),
            (P99, p99),
            (CALL_P99, call_p99),
            (EXECUTE_P50, execute_p50),
            (EXECUTE_P99, execute_p99),
            (REFUSED, 100.0 * refused as f64 / plan.len() as f64),
            (CPU, 100.0 * cpu as f64 / took as f64),
        ]);
        readings.extend(delays.into_iter().map(|delay| (P999, delay as f64)));
        readings
    }
}

struct Offered {
    delays: Vec<u64>,
    called_late: Vec<u64>,
    in_execute: Vec<u64>,
    refused: usize,
}

impl Delay {
    fn offer(self, pool: &impl Pool, plan: &[Duration]) -> Offered {
        let delays = Delays::new(plan.len());
        // Not zeroes, whose pages would be first touched while the clock runs.
        let mut in_execute = vec![u64::MAX; plan.len()];
        let mut called_late = in_execute.clone();
        let mut refused = 0;

        let start = Instant::now() + Duration::from_micros(25);
        for (index, &moment) in plan.iter().enumerate() {
            let task = delays.task(index, start + moment);
            let called = self.wait_until(start + moment);
            // A refused task then waits for room, so that refusing cannot improve the delays.
            if !pool.try_execute(task) {
                refused += 1;
                pool.execute(task);
            }
            in_execute[index] = nanos(called.elapsed());
            called_late[index] = nanos(called - (start + moment));
        }
        Offered { delays: delays.collect(), called_late, in_execute, refused }
    }

    /// Spins, to be on time. Beside busy neighbours it sleeps: there a spinning thread loses its
    /// CPU for milliseconds at a time, which would drown what the pool does.
    fn wait_until(self, moment: Instant) -> Instant {
        loop {
            let now = Instant::now();
            if now >= moment {
                return now;
            } else if self.neighbours {
                thread::sleep(moment - now);
            }
        }
    }
}

fn start_neighbour(cpu: usize) {
    thread::spawn(move || {
        os::pin(cpu);
        // No `spin_loop`: a hypervisor takes that as leave to run something else.
        while black_box(true) {}
    });
}
