//! The `tracing` feature under a global subscriber.

use ringpool::Builder;
use tracing::{Event, Span, Subscriber, info, info_span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::{Gate, Journal};

/// Notes, at each event, the span that `Span::current` gives inside a layer.
struct Onlooker(Journal<Option<&'static str>>);

impl<S: Subscriber> Layer<S> for Onlooker {
    fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
        self.0.note(Span::current().metadata().map(|span| span.name()));
    }
}

#[test]
fn carrying_a_span_of_the_global_subscriber_changes_nothing_for_other_threads() {
    let (_alone, seen) = (crate::alone(), Journal::new());
    let subscriber = Registry::default().with(Onlooker(seen.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    let (pool, gate) = (Builder::single().build().unwrap(), Gate::default());

    let running = info_span!("request").in_scope(|| pool.submit(gate.task())).unwrap();
    gate.await_arrivals(1);
    info_span!("bystander").in_scope(|| info!("while the task runs"));

    // A thread with a subscriber of its own still runs a task under the task's.
    let name = || Span::current().metadata().map(|span| span.name());
    let queued = info_span!("helped").in_scope(|| pool.submit(name)).unwrap();
    let helped = tracing::subscriber::with_default(Registry::default(), || queued.join_or_run());

    gate.open();
    running.join().unwrap();
    info_span!("own").in_scope(|| pool.submit(|| info!("in a task"))).unwrap().join().unwrap();
    assert_eq!(helped.unwrap(), Some("helped"));
    assert_eq!(seen.take(), [Some("bystander"), Some("own")]);
}
