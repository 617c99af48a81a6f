//! The whole pool on many threads, under seeded schedules: `cargo sim`. See `README.md`.

mod dice;
mod events;
mod gates;
mod keys;
mod ledger;
mod ops;
mod oracles;
mod permits;
mod plan;
mod planted;
mod results;
mod scenario;
mod search;
mod stage;
mod work;
