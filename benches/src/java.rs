//! One long-lived JVM, which runs `Flood.java` when it is its turn and sleeps in between.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::pools::CAPACITY;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/Flood.java");

/// The collector with the cheapest barriers, and a heap that takes no page faults while timed.
const FLAGS: [&str; 4] = ["-XX:+UseParallelGC", "-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch"];

pub struct Jvm {
    process: Child,
    replies: BufReader<ChildStdout>,
}

impl Jvm {
    /// Starts and warms up the JVM, if `java` is on the path.
    pub fn start(scale: f64) -> Result<Option<Self>> {
        let mut java = Command::new("java");
        java.args(FLAGS).arg(SOURCE).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = match java.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                eprintln!("Java is left out: `java` is not on the path");
                return Ok(None);
            }
            process => process.context("cannot start `java`")?,
        };
        let replies = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut jvm = Self { process, replies };

        eprintln!("Warming up the JVM");
        let span = Duration::from_millis(200).mul_f64(scale.min(1.0));
        for (submitters, workers) in [(1, 1), (4, 4), (1, 8)].repeat(3) {
            jvm.flood(submitters, workers, span)?;
        }
        Ok(Some(jvm))
    }

    /// Tasks per second.
    pub fn flood(&mut self, submitters: usize, workers: usize, span: Duration) -> Result<f64> {
        let requests = self.process.stdin.as_mut().expect("it is piped");
        writeln!(requests, "{submitters} {workers} {CAPACITY} {}", span.as_nanos())?;
        let mut reply = String::new();
        self.replies.read_line(&mut reply)?;
        reply.trim().parse().with_context(|| format!("`java` (a JDK is needed) replied {reply:?}"))
    }
}

impl Drop for Jvm {
    fn drop(&mut self) {
        // Waiting closes its input, at the end of which it exits.
        let _ = self.process.wait();
    }
}
