//! The runtime that outlives those of single tests.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("sandbox").enable_all();
    builder.build().expect("the system has room for one more thread")
});

/// A task that stops when its handle is dropped.
pub(crate) type Task<T = ()> = AbortOnDropHandle<T>;

pub(crate) fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    Task::new(RUNTIME.spawn(work))
}

/// Awaits `work` on the sandbox's runtime, which then owns any connection that it opens.
pub(crate) async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    spawn(work).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Blocks on `work`. The extra thread makes that legal inside another runtime.
pub(crate) fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(work)).join())
        .unwrap_or_else(|panic| resume_unwind(panic))
}
