//! Waiting for a condition.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// How long a wait lasts. Only a failing test waits this long, so it allows for a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Repeats `attempt` until it succeeds. After [`DEADLINE`], fails with `what` and its last error.
pub async fn eventually<T, E: Display, F: Future<Output = Result<T, E>>>(
    what: &str,
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(last) if start.elapsed() > DEADLINE => {
                bail!("waited {DEADLINE:?} in vain for {what}. Last seen:\n{last:#}")
            }
            Err(_) => {}
        }
        let pause = start.elapsed() / 10;
        tokio::time::sleep(pause.clamp(Duration::from_millis(20), Duration::from_millis(250)))
            .await;
    }
}
