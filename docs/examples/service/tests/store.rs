//! The ledger's routes and its store, on a real database, with handlers that misbehave.

use std::pin::{Pin, pin};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{Request, header};
use axum::routing::post;
use ringpool::{Builder, ThreadPool};
use ringpool_service::store::Store;
use ringpool_service::{Failure, ledger};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tower::ServiceExt;

/// How long a test waits for something that must happen, before it calls that a hang.
const PATIENCE: Duration = Duration::from_secs(30);

/// One reader, and a writer with a queue of one.
struct Ledger {
    store: Store,
    _readers: ThreadPool,
    writer: ThreadPool,
    _directory: TempDir,
}

impl Ledger {
    async fn open() -> Self {
        let [readers, writer] =
            [(); 2].map(|()| Builder::fixed(1).queue_capacity(1).build().unwrap());
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ledger.db");
        let store = Store::open(path, ledger::SCHEMA, &readers, &writer).await.unwrap();
        Self { store, _readers: readers, writer, _directory: directory }
    }

    /// The status and the body of the answer.
    async fn send(&self, method: &str, path: &str, body: String) -> (u16, String) {
        let routes: Router =
            ledger::routes().route("/panic", post(panic_halfway)).with_state(self.store.clone());
        let request = Request::builder().method(method).uri(path);
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let response = routes.oneshot(request.body(Body::from(body)).unwrap());
        let (head, body) = timeout(PATIENCE, response).await.unwrap().unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
    }

    async fn transfer(&self, from: u32, to: u32, amount: i64) -> u16 {
        let body = json!({"from": from, "to": to, "amount": amount});
        self.send("POST", "/transfers", body.to_string()).await.0
    }

    async fn get(&self, path: &str) -> (u16, String) {
        self.send("GET", path, String::new()).await
    }

    /// Those of accounts 1 and 2.
    async fn balances(&self) -> [String; 2] {
        [self.get("/accounts/1").await.1, self.get("/accounts/2").await.1]
    }
}

/// Begins its transaction in SQL, so that no guard rolls it back: only closing the connection does.
async fn panic_halfway(State(store): State<Store>) -> Result<(), Failure> {
    let change = store.write(|db| {
        db.execute_batch("BEGIN; UPDATE accounts SET balance = 1000 WHERE id = 1")?;
        panic!("halfway through a transaction")
    });
    change.await
}

#[tokio::test]
async fn a_transfer_changes_both_balances_and_leaves_a_trail() {
    let ledger = Ledger::open().await;
    assert_eq!(ledger.balances().await, ["0", "0"]);
    for (from, to, amount) in [(1, 2, 30), (2, 3, 10), (2, 4, 5)] {
        assert_eq!(ledger.transfer(from, to, amount).await, 204);
    }
    assert_eq!(ledger.balances().await, ["-30", "15"]);
    for (hops, trails) in [(0, "0"), (1, "1"), (2, "3"), (255, "3")] {
        assert_eq!(ledger.get(&format!("/accounts/1/trails?hops={hops}")).await.1, trails);
    }
}

#[tokio::test]
async fn bad_input_is_refused_and_changes_nothing() {
    let ledger = Ledger::open().await;
    for amount in [0, -1, 1 << 32] {
        assert_eq!(ledger.transfer(1, 2, amount).await, 422);
    }
    for path in ["/accounts/alice", "/accounts/1/trails", "/accounts/1/trails?hops=256"] {
        assert_eq!(ledger.get(path).await.0, 400);
    }
    assert_eq!(ledger.balances().await, ["0", "0"]);
}

#[tokio::test]
async fn a_handler_that_panics_in_a_transaction_is_rolled_back_and_the_next_write_is_committed() {
    let ledger = Ledger::open().await;
    assert_eq!(ledger.transfer(1, 2, 30).await, 204);
    assert_eq!(ledger.send("POST", "/panic", String::new()).await.0, 500);
    assert_eq!(ledger.transfer(1, 2, 12).await, 204);
    // These come through another connection, which sees only what has been committed.
    assert_eq!(ledger.balances().await, ["-42", "42"]);
    assert_eq!(ledger.writer.stats().panicked, 1);
}

#[tokio::test]
async fn a_query_whose_caller_has_left_is_interrupted_and_its_connection_serves_the_next() {
    let ledger = Ledger::open().await;
    let ((started, has_started), (ended, has_ended)) = (oneshot::channel(), oneshot::channel());
    let endless = ledger.store.read(|db| {
        // SQLite finds the first row at once, and then searches for ever for a second.
        let sql = "WITH RECURSIVE n (i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n)
            SELECT i FROM n WHERE i = 1";
        let mut query = db.prepare(sql)?;
        let mut rows = query.query([])?;
        rows.next()?;
        started.send(()).unwrap();
        ended.send(rows.next().err().and_then(|error| error.sqlite_error_code())).unwrap();
        Ok(())
    });
    tokio::select! {
        result = endless => panic!("the query ended by itself, with {result:?}"),
        started = has_started => started.unwrap(),
    }
    let Ok(code) = timeout(PATIENCE, has_ended).await else {
        // Dropping its pool would wait for the query.
        std::mem::forget(ledger);
        panic!("the query was not interrupted");
    };
    assert_eq!(code, Ok(Some(rusqlite::ErrorCode::OperationInterrupted)));
    assert_eq!(ledger.balances().await, ["0", "0"]);
}

/// Polls a request once, which takes it as far as the writer.
fn begin(request: Pin<&mut impl Future>) {
    assert!(request.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test]
async fn a_write_whose_caller_has_left_is_made_if_it_had_a_place_and_withdrawn_if_not() {
    let ledger = Ledger::open().await;
    let (release, released) = mpsc::channel::<()>();
    ledger.writer.execute(move || _ = released.recv()).unwrap();
    for amount in [30, 5] {
        begin(pin!(ledger.transfer(1, 2, amount)));
    }
    assert_eq!(ledger.balances().await, ["0", "0"]);

    drop(release);
    ledger.writer.wait_idle(PATIENCE).unwrap();
    assert_eq!(ledger.balances().await, ["-30", "30"]);
}

#[tokio::test]
async fn writes_wait_for_a_full_writer_and_none_is_refused() {
    let ledger = Ledger::open().await;
    let (release, released) = mpsc::channel::<()>();
    ledger.writer.execute(move || _ = released.recv()).unwrap();
    let mut writes = [(); 10].map(|()| Box::pin(ledger.transfer(1, 2, 3)));
    for write in &mut writes {
        begin(write.as_mut());
    }
    assert_eq!(ledger.writer.stats().waiting, 9);

    drop(release);
    for write in writes {
        assert_eq!(write.await, 204);
    }
    assert_eq!(ledger.balances().await, ["-30", "30"]);
}
