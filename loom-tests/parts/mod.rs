//! The building blocks, each by itself. These models are small, and are explored deepest.

mod bell;
mod board;
mod compacting;
mod idle;
mod implied_fences;
mod pointers;
mod queue;
mod ring;
mod signal;
mod stack;
