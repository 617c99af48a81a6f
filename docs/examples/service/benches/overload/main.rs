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
use pico_args::Arguments;
use tokio::process::{Child, Command};

const USAGE: &str = "usage: cargo bench -p ringpool-service --bench overload -- [--seconds N].. [--rate N] [--only SERVER]..";

const RINGPOOL: &str = "ringpool";
const SERVERS: [&str; 4] = [RINGPOOL, baselines::SHEDDING, baselines::LIMITED, baselines::PLAIN];

struct Plan {
    /// How long each overload lasts.
    seconds: Vec<u16>,
    /// Requests a second, if not twice the measured capacity.
    rate: Option<u16>,
    servers: Vec<String>,
}

fn main() -> anyhow::Result<()> {
    let mut args = Arguments::from_env();
    match args.opt_value_from_str::<_, String>("--serve")? {
        Some(baseline) => baselines::serve(&baseline),
        None => compare(Plan::read(args).context(USAGE)?),
    }
}

impl Plan {
    fn read(mut args: Arguments) -> anyhow::Result<Self> {
        let mut plan = Self {
            seconds: args.values_from_str("--seconds").context("bad --seconds")?,
            rate: args.opt_value_from_str("--rate").context("bad --rate")?,
            servers: args.values_from_str("--only")?,
        };
        ensure!(args.finish().iter().all(|arg| arg == "--bench"), "unknown arguments");
        ensure!(!plan.seconds.contains(&0), "--seconds must be at least 1");
        ensure!(plan.rate != Some(0), "--rate must be at least 1");
        for name in &plan.servers {
            ensure!(SERVERS.contains(&&**name), "--only is {name:?}, but must be in {SERVERS:?}");
        }
        if plan.seconds.is_empty() {
            plan.seconds = vec![4, 16];
        }
        if plan.servers.is_empty() {
            plan.servers = SERVERS.map(String::from).into();
        }
        Ok(plan)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn compare(plan: Plan) -> anyhow::Result<()> {
    let cpus = Cpus::split()?;
    let rate = match plan.rate {
        Some(rate) => f64::from(rate),
        None => 2.0 * capacity(&cpus).await?,
    };
    println!("Server CPUs: {}. Offering {rate:.0} requests a second.\n", cpus.server.len());
    println!(
        "| Overload | Server | Served/s | p50, ms | p99, ms | Refused | Health p99, ms | Peak MiB |"
    );
    println!("|--:|---|--:|--:|--:|--:|--:|--:|");
    for &seconds in &plan.seconds {
        for name in &plan.servers {
            overload(&cpus, name, rate, Duration::from_secs(seconds.into())).await?;
        }
    }
    Ok(())
}

async fn capacity(cpus: &Cpus) -> anyhow::Result<f64> {
    let (_server, address) = cpus.start(RINGPOOL).await?;
    load::capacity(address, 2 * cpus.server.len(), Duration::from_secs(3)).await
}

/// Overloads a new server, and prints its row.
async fn overload(cpus: &Cpus, name: &str, rate: f64, length: Duration) -> anyhow::Result<()> {
    let (server, address) = cpus.start(name).await?;
    let (hashes, checks) = load::offer(address, rate, length).await?;
    let in_time = hashes.iter().filter(|hash| hash.is_served && hash.answered <= length);
    let refused = hashes.iter().filter(|hash| !hash.is_served);
    println!(
        "| {length:?} | {name} | {:.1} | {:.0} | {:.0} | {} of {} | {:.1} | {:.1} |",
        in_time.count() as f64 / length.as_secs_f64(),
        latency(&hashes, 0.5),
        latency(&hashes, 0.99),
        refused.count(),
        hashes.len(),
        latency(&checks, 0.99),
        peak_mebibytes(&server)?,
    );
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
