//! Every change to the pool's figures, as it happens, for the `metrics` feature.

#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod on;
#[cfg(all(test, feature = "metrics", not(ringpool_loom)))]
mod tests;

#[cfg(not(feature = "metrics"))]
pub(super) use off::Meter;
#[cfg(feature = "metrics")]
pub(super) use on::Meter;
