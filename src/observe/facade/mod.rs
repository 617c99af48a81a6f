//! Every change to the pool's figures, as it happens, for the `metrics` feature.

#[cfg(feature = "metrics")]
mod handle;
#[cfg(feature = "metrics")]
mod level;
#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod on;

#[cfg(not(feature = "metrics"))]
pub(super) use off::Facade;
#[cfg(feature = "metrics")]
pub(super) use on::Facade;
