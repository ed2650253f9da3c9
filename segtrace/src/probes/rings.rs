//! Reads the two ring buffers as one stream, in order of time.

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use bytes::BytesMut;
use tokio::io::unix::AsyncFd;

use super::kernel::Kernel;
use super::record::Record;
use crate::model::BootTime;

type Ring = AsyncFd<RingBuf<MapData>>;

/// Records are carved from blocks of this size, which saves an allocation for each.
const BLOCK_BYTES: usize = 256 << 10;

/// For a flood. The system takes such a block back as soon as its records are decoded.
const LARGE_BLOCK_BYTES: usize = 2 << 20;

pub(crate) struct Rings {
    events: Ring,
    deaths: Ring,
    /// Read, but newer than the last batch.
    held_back: Vec<Record>,
    block: BytesMut,
}

impl Rings {
    pub(crate) fn take_from(kernel: &mut Kernel) -> Result<Self> {
        let mut take = |name: &str| -> Result<Ring> {
            let map = kernel.ebpf.take_map(name).with_context(|| format!("no map {name}"))?;
            Ok(crate::host::readiness::when_readable(RingBuf::try_from(map)?)?)
        };
        Ok(Self {
            events: take("EVENTS")?,
            deaths: take("DEATHS")?,
            held_back: Vec::new(),
            block: BytesMut::new(),
        })
    }

    /// Waits for a record that is in a hurry, or for enough of the others.
    pub(crate) async fn wait(&self) {
        if !self.held_back.is_empty() {
            // Lets signals and workers be heard during a flood.
            return tokio::task::yield_now().await;
        }
        let woken = tokio::select! {
            ring = self.events.readable() => ring,
            ring = self.deaths.readable() => ring,
        };
        if let Ok(mut ring) = woken {
            ring.clear_ready();
        }
    }

    /// Every record up to `now`. Whatever caused one of them was written before `now` too, so no
    /// effect comes before its cause, though the two may be in different rings.
    pub(crate) fn read_until(&mut self, now: BootTime) -> Vec<Record> {
        let mut records = std::mem::take(&mut self.held_back);
        let mut blocks = 0;
        for ring in [&mut self.deaths, &mut self.events] {
            // Under a flood the ring is never empty. It is roughly in order, so this is the end.
            let far_enough = now + std::time::Duration::from_millis(20);
            while let Some(item) = ring.get_mut().next() {
                if self.block.capacity() < item.len() {
                    blocks += 1;
                    self.block = BytesMut::with_capacity(if blocks > 8 {
                        LARGE_BLOCK_BYTES
                    } else {
                        BLOCK_BYTES
                    });
                }
                self.block.extend_from_slice(&item);
                records.extend(Record::new(self.block.split().freeze()));
                if records.last().is_some_and(|record| record.time() > far_enough) {
                    break;
                }
            }
        }
        records.sort_by_key(Record::time);
        self.held_back = records.split_off(records.partition_point(|record| record.time() <= now));
        records
    }
}
