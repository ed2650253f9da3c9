//! The memory around a fault. With it, a verdict can be reached again from the report alone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Address;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AddressSpace {
    /// In order of address.
    pub regions: Vec<Region>,
    /// An address in the stack that the failing thread was started on.
    pub own_stack: Address,
    /// What the process unmapped lately, oldest first.
    pub unmapped: Vec<Unmapped>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Region {
    pub start: Address,
    pub end: Address,
    /// As in `/proc/PID/maps`: `r-xp`.
    pub permissions: String,
    /// An index into the process's `modules`, if it is a part of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Unmapped {
    pub time_ns: i64,
    pub tid: u32,
    pub start: Address,
    pub end: Address,
    /// A file's path or the name of shared memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}
