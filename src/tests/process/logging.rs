//! What `Policy::AbortWithReport` logs.

use std::time::{Duration, Instant};

use log::{Level, Log, Metadata, Record};
use ringpool::{Policy, Reason};

use crate::support::{Journal, blocked, eventually, fail, refusal, sized, together};

struct Logger(Journal<(Level, String)>);

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        self.0.note((record.level(), record.args().to_string()));
        fail("a logger is user code too");
    }

    fn flush(&self) {}
}

#[test]
fn each_pool_warns_of_its_first_refusal_and_then_at_most_once_a_second() {
    let (_alone, lines) = (crate::alone(), Journal::new());
    log::set_logger(Box::leak(Box::new(Logger(lines.clone())))).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let full = |name| blocked(sized(1, 1, 0).name(name).policy(Policy::AbortWithReport));
    let [(api, api_gate), (mail, mail_gate)] = ["api", "mail"].map(full);

    api.try_execute(|| ()).unwrap_err();
    assert_eq!(lines.take(), []);
    let start = Instant::now();
    for pool in [&api, &mail] {
        let refused = pool.execute(|| ()).unwrap_err();
        assert_eq!(lines.take(), [(Level::Warn, refused.to_string())]);
    }

    let refuse = || assert_eq!(refusal(api.execute(|| ())), Some(Reason::Full));
    together(3, |_| (0..2_000).for_each(|_| refuse()));
    let mut later = 0;
    eventually("it warns again", || {
        refuse();
        later += lines.take().len() as u32;
        later > 0
    });
    assert!(start.elapsed() >= later * Duration::from_secs(1));
    api_gate.open();
    mail_gate.open();
}
