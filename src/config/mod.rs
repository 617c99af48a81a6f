//! A pool's settings as plain data, and the checks on them.

mod lane;
mod limits;
mod live;
mod options;
mod policy;
mod reload;
#[cfg(feature = "serde")]
mod serde;

pub use lane::Lane;
pub(crate) use lane::{LaneSettings, lane_settings};
pub use limits::Growth;
pub(crate) use limits::{Limits, MAX_PLACES, MAX_THREADS};
pub use live::Config;
pub(crate) use live::{Settings, cpus};
pub use options::Idle;
pub(crate) use options::Options;
pub use policy::{Policy, RejectionHandler};
pub(crate) use reload::{reloaded, shown};
