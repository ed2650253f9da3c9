//! The arguments of a slice, under the keys that `report.json` has for them.

use serde::Serialize;
use serde_json::Value;

use super::proto::DebugAnnotation;
use crate::views::inert;

/// An annotation for each field of `fields` that has a value.
pub(crate) fn of(fields: &impl Serialize) -> Vec<DebugAnnotation> {
    serde_json::to_value(fields).map_or(Vec::new(), entries)
}

fn entries(object: Value) -> Vec<DebugAnnotation> {
    let Value::Object(fields) = object else { return Vec::new() };
    let named = fields.into_iter().filter_map(|(name, value)| {
        Some(DebugAnnotation { name: Some(inert(&name).into_owned()), ..annotation(value)? })
    });
    named.collect()
}

fn annotation(value: Value) -> Option<DebugAnnotation> {
    let mut result = DebugAnnotation::default();
    match value {
        Value::Null => {}
        Value::Bool(value) => result.bool_value = Some(value),
        Value::Number(number) => result.int_value = number.as_i64(),
        Value::String(text) => result.string_value = Some(inert(&text).into_owned()),
        Value::Array(all) => result.array_values = all.into_iter().filter_map(annotation).collect(),
        Value::Object(_) => result.dict_entries = entries(value),
    }
    (result != DebugAnnotation::default()).then_some(result)
}
