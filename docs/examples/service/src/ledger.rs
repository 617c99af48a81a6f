//! A ledger of transfers between accounts: its tables, its queries and its routes.

use std::num::NonZero;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use rusqlite::{Connection, OptionalExtension, Result};
use serde::Deserialize;

use crate::Failure;
use crate::store::Store;

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL) STRICT;
    CREATE TABLE IF NOT EXISTS transfers (
        payer INTEGER NOT NULL, payee INTEGER NOT NULL, amount INTEGER NOT NULL
    ) STRICT;
    CREATE INDEX IF NOT EXISTS transfers_by_payer ON transfers (payer);";

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    pub from: u32,
    pub to: u32,
    pub amount: NonZero<u32>,
}

impl Transfer {
    /// Records the transfer and changes both balances, all or nothing. An account starts at 0.
    pub fn apply(self, db: &mut Connection) -> Result<()> {
        let amount = i64::from(self.amount.get());
        let transaction = db.transaction()?;
        transaction
            .prepare_cached("INSERT INTO transfers VALUES (?1, ?2, ?3)")?
            .execute((self.from, self.to, amount))?;
        let add = "INSERT INTO accounts VALUES (?1, ?2)
            ON CONFLICT DO UPDATE SET balance = balance + ?2";
        for change in [(self.from, -amount), (self.to, amount)] {
            transaction.prepare_cached(add)?.execute(change)?;
        }
        transaction.commit()
    }
}

pub fn balance(db: &Connection, account: u32) -> Result<i64> {
    let mut query = db.prepare_cached("SELECT balance FROM accounts WHERE id = ?1")?;
    Ok(query.query_row([account], |row| row.get(0)).optional()?.unwrap_or(0))
}

/// Counts the chains of up to `hops` transfers that lead from `account`. Where money has gone round
/// in circles, the time that this takes grows exponentially with `hops`.
fn trails(db: &Connection, account: u32, hops: u8) -> Result<i64> {
    // Following the longest chain first keeps the memory small.
    let sql = "
        WITH RECURSIVE trail (account, hops) AS (
            VALUES (?1, 0)
            UNION ALL
            SELECT payee, hops + 1 FROM trail JOIN transfers ON payer = account WHERE hops < ?2
            ORDER BY 2 DESC
        )
        SELECT count(*) - 1 FROM trail";
    db.prepare_cached(sql)?.query_row((account, hops), |row| row.get(0))
}

pub fn routes() -> Router<Store> {
    Router::new()
        .route("/transfers", post(post_transfer))
        .route("/accounts/{account}", get(get_balance))
        .route("/accounts/{account}/trails", get(get_trails))
}

async fn post_transfer(
    State(store): State<Store>,
    Json(transfer): Json<Transfer>,
) -> Result<StatusCode, Failure> {
    store.write(move |db| transfer.apply(db)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn get_balance(
    State(store): State<Store>,
    Path(account): Path<u32>,
) -> Result<Json<i64>, Failure> {
    store.read(move |db| balance(db, account)).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Depth {
    hops: u8,
}

async fn get_trails(
    State(store): State<Store>,
    Path(account): Path<u32>,
    Query(Depth { hops }): Query<Depth>,
) -> Result<Json<i64>, Failure> {
    store.read(move |db| trails(db, account, hops)).await.map(Json)
}
