//! The clock that the kernel programs stamp their records with.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};

/// Nanoseconds since the host booted, time in suspend included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(pub u64);

impl BootTime {
    pub fn now() -> Self {
        // The clock exists on every kernel that can load the programs.
        Self(
            clock_gettime(ClockId::CLOCK_BOOTTIME)
                .map_or(0, |now| Duration::from(now).as_nanos() as u64),
        )
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn back(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(span)))
    }

    /// To the microsecond.
    pub fn wall_time(self, booted: Timestamp) -> Timestamp {
        let exact = booted.checked_add(Duration::from_nanos(self.0)).unwrap_or(booted);
        Timestamp::from_microsecond(exact.as_microsecond()).unwrap_or(exact)
    }

    /// Negative before `origin`, and never beyond what JSON readers hold exactly.
    pub fn offset_from(self, origin: Self) -> i64 {
        (i128::from(self.0) - i128::from(origin.0)).clamp(-(1 << 53), 1 << 53) as i64
    }
}

impl Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(span)))
    }
}

fn nanoseconds(span: Duration) -> u64 {
    span.as_nanos().try_into().unwrap_or(u64::MAX)
}
