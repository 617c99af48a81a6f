//! Models of the shipped code, run by `cargo loom`. See `README.md` beside this file.

mod harness;
mod litmus;
mod parts;
mod pool;
