//! Serving HTTP from code that is otherwise not asynchronous.

use std::net::TcpListener;

use anyhow::Result;
use axum::Router;

/// Answers requests on this thread until the process ends.
pub fn serve(listener: TcpListener, router: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { Ok(axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await?) })
}
