//! Pins each worker to a core of its own.
//!
//! ```text
//! cargo run --example pin_to_cores
//! ```

use std::error::Error;
use std::sync::Barrier;
use std::{io, thread};

use ringpool::Builder;

fn main() -> Result<(), Box<dyn Error>> {
    let cores = core_affinity::get_core_ids().ok_or("this system does not list its cores")?;
    let threads = cores.len();

    let pool = Builder::fixed(threads)
        .name("pinned")
        .on_thread_start(move |thread| {
            // A thread that takes another's place takes its index too, and so its core.
            let core = cores[thread.index() % cores.len()];
            if core_affinity::set_for_current(core) {
                Ok(())
            } else {
                Err(io::Error::other(format!("cannot pin {} to core {}", thread.name(), core.id)))
            }
        })
        // If pinning fails, `build` says so, and not the first task.
        .prestart(true)
        .build()?;

    // The tasks wait for each other, so each worker gets one.
    let all_started = Barrier::new(threads);
    pool.scope(|s| {
        for _ in 0..threads {
            s.spawn(|| {
                all_started.wait();
                let cores = core_affinity::get_core_ids().unwrap_or_default();
                let ids: Vec<_> = cores.iter().map(|core| core.id).collect();
                println!("{} may run on {ids:?}", thread::current().name().unwrap_or_default());
                #[cfg(target_os = "linux")]
                assert_eq!(ids.len(), 1);
            });
        }
    });
    Ok(())
}
