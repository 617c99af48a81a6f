//! The building blocks, each by itself. These models are small, and are explored deepest.

mod idle;
mod key_line;
mod lane_places;
mod mailbox;
mod pointers;
mod queue;
mod ring;
mod signal;
mod stack;
mod wait_queue;
