//! Offers the service, and the same handler on `spawn_blocking`, twice what they can serve.
//! `docs/service.md` has the method and the figures. It needs Linux and two CPUs.

mod baselines;
mod load;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use load::latency;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

const USAGE: &str = "usage: cargo bench -p ringpool-service -- [--long] [--seconds N]";

const RINGPOOL: &str = "ringpool";

/// How many parts a long run is reported in.
const SLICES: u32 = 5;

fn main() -> anyhow::Result<()> {
    let mut args = pico_args::Arguments::from_env();
    if let Some(baseline) = args.opt_value_from_str::<_, String>("--serve")? {
        return baselines::serve(&baseline);
    }
    let is_long = args.contains("--long");
    let seconds = args.opt_value_from_str("--seconds").context(USAGE)?;
    let seconds = seconds.unwrap_or(if is_long { 50 } else { 8 });
    ensure!((1..=3600).contains(&seconds), "--seconds is {seconds}, but must be from 1 to 3600");
    ensure!(args.finish().iter().all(|arg| arg == "--bench"), USAGE);
    measure(is_long, Duration::from_secs(seconds))
}

#[tokio::main(flavor = "current_thread")]
async fn measure(is_long: bool, length: Duration) -> anyhow::Result<()> {
    let cpus = Cpus::split()?;
    let (server, address) = cpus.start(RINGPOOL).await?;
    let capacity = load::capacity(address, 2 * cpus.server.len(), Duration::from_secs(3)).await?;
    drop(server);
    let rate = 2.0 * capacity;
    println!("Server CPUs: {}. Capacity: {capacity:.0}/s.", cpus.server.len());
    println!("Offering {rate:.0}/s for {length:?}.\n");
    if is_long { endure(&cpus, rate, length).await } else { compare(&cpus, rate, length).await }
}

async fn compare(cpus: &Cpus, rate: f64, length: Duration) -> anyhow::Result<()> {
    println!("| Server | Served/s | p50, ms | p99, ms | Refused | Health p99, ms | Peak MiB |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let mut goodputs = Vec::new();
    for name in [RINGPOOL, baselines::SHEDDING, baselines::LIMITED, baselines::PLAIN] {
        let (server, address) = cpus.start(name).await?;
        let (hashes, checks) = load::offer(address, rate, length).await?;
        let in_time = hashes.iter().filter(|hash| hash.is_served && hash.answered <= length);
        let goodput = in_time.count() as f64 / length.as_secs_f64();
        let refused = hashes.iter().filter(|hash| !hash.is_served).count();
        println!(
            "| {name} | {goodput:.1} | {:.0} | {:.0} | {refused} of {} | {:.1} | {:.1} |",
            latency(&hashes, 0.5),
            latency(&hashes, 0.99),
            hashes.len(),
            latency(&checks, 0.99),
            peak_mebibytes(&server)?,
        );
        goodputs.push(goodput);
    }
    let best = goodputs.iter().copied().fold(0.0, f64::max);
    println!("\nringpool served {:.1}% of the best.", 100.0 * goodputs[0] / best);
    Ok(())
}

/// Whether ringpool's latency grows as the overload goes on.
async fn endure(cpus: &Cpus, rate: f64, length: Duration) -> anyhow::Result<()> {
    let (server, address) = cpus.start(RINGPOOL).await?;
    let (hashes, _) = load::offer(address, rate, length).await?;
    println!("| Planned in | Served/s | p50, ms | p99, ms |\n|---|--:|--:|--:|");
    let slice = length / SLICES;
    for span in (0..SLICES).map(|number| number * slice..(number + 1) * slice) {
        let served = || hashes.iter().filter(|hash| hash.is_served && span.contains(&hash.planned));
        println!(
            "| {:?} to {:?} | {:.1} | {:.0} | {:.0} |",
            span.start,
            span.end,
            served().count() as f64 / slice.as_secs_f64(),
            latency(served(), 0.5),
            latency(served(), 0.99),
        );
    }
    println!("\nPeak memory: {:.1} MiB.", peak_mebibytes(&server)?);
    Ok(())
}

/// The load has a CPU to itself, so that a server with hundreds of busy threads cannot slow it.
struct Cpus {
    load: usize,
    server: Vec<usize>,
}

impl Cpus {
    fn split() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(Pid::from_raw(0))?;
        let mut server: Vec<_> =
            (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        ensure!(server.len() >= 2, "this needs a CPU for the load, and another for the server");
        Ok(Self { load: server.remove(0), server })
    }

    /// Starts a server, which inherits the CPUs of this thread.
    async fn start(&self, name: &str) -> anyhow::Result<(Child, SocketAddr)> {
        let mut command = support::service();
        if name != RINGPOOL {
            command = Command::new(std::env::current_exe()?);
            command.args(["--serve", name]);
        }
        pin_this_thread(&self.server)?;
        let started = support::start(&mut command).await;
        pin_this_thread(&[self.load])?;
        started
    }
}

fn pin_this_thread(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    sched_setaffinity(Pid::from_raw(0), &set)
}

/// The most memory that the process has had resident.
fn peak_mebibytes(server: &Child) -> anyhow::Result<f64> {
    let id = server.id().context("the server has ended")?;
    let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("the server's status has no VmHWM")?.trim().parse::<f64>()? / 1024.0)
}
