//! Running one request, and keeping its answer within what a model should be given.

use std::path::PathBuf;

use anyhow::Result;
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

use crate::{
    platform::base::{error, text},
    service::{
        ops::{Caller, Remarks},
        types::Dirs,
    },
};

pub const MAX_BYTES: usize = 24 << 10;

pub async fn answer(
    (dirs, dir): (Dirs, PathBuf),
    work: impl FnOnce(&Caller) -> Result<Value> + Send + 'static,
) -> CallToolResult {
    let remarks = Remarks::default();
    let caller = Caller { dirs, dir, audience: Box::new(remarks.clone()) };
    let done = tokio::task::spawn_blocking(move || work(&caller)).await.unwrap_or_else(|panic| Err(panic.into()));
    let remarks = remarks.take().into_iter().take(8).map(|remark| ContentBlock::text(text::one_line(&remark, 500)));
    match done {
        Ok(reply) => {
            let is_refused = reply["id"].is_null() && reply["refused"].get(0).is_some();
            let content = bounded(reply).into_iter().map(ContentBlock::text).chain(remarks).collect();
            if is_refused { CallToolResult::error(content) } else { CallToolResult::success(content) }
        }
        Err(cause) => CallToolResult::error(vec![ContentBlock::text(text::one_line(&error::describe(&cause), 2000))]),
    }
}

/// The JSON of `reply`, and a sentence more if its longest lists and texts had to be cut.
fn bounded(mut reply: Value) -> Vec<String> {
    let (whole, mut limit) = (reply.to_string(), MAX_BYTES);
    if whole.len() <= MAX_BYTES {
        return vec![whole];
    }
    while reply.to_string().len() > MAX_BYTES && limit > 1 {
        limit = limit * 3 / 4;
        cut(&mut reply, limit);
    }
    vec![reply.to_string(), "This was cut short. Name fewer paths, rows or lines to see the rest.".to_owned()]
}

fn cut(value: &mut Value, limit: usize) {
    /// Ids and paths stay whole.
    const MIN_TEXT_BYTES: usize = 400;
    match value {
        Value::String(text) => text.truncate(text.floor_char_boundary(limit.max(MIN_TEXT_BYTES))),
        Value::Object(fields) => fields.values_mut().for_each(|field| cut(field, limit)),
        Value::Array(items) => {
            items.truncate((limit / 32).max(1));
            items.iter_mut().for_each(|item| cut(item, limit));
        }
        _ => {}
    }
}
