//! The work that no caller asks for: acting on each change in the deployment that the client sees, and tending tables
//! when a script asks for it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, select};
use futures_util::{FutureExt, StreamExt, stream};

use crate::driver::Shared;
use crate::engine::Change;
use crate::operator::{Tables, tend_on_request};
use crate::store::{Chore, Condition};
use crate::vouch::vouch;

/// A Cluster node serves no slot for two seconds after its start.
const LOOKS: usize = 20;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

/// Runs until the client has ended.
pub(crate) fn upkeep(shared: Arc<Shared>) -> impl Future<Output = ()> {
    let (tend, mut finished) = (tend_on_request(Arc::clone(&shared)), shared.finished.subscribe());
    let followed = Arc::clone(&shared);
    let changes =
        stream::poll_fn(move |context| shared.with_engine(|engine, _| engine.next_change(context.waker())).map(Some));
    let follow_all = changes.for_each_concurrent(None, move |change| follow(Arc::clone(&followed), change)).boxed();
    async move {
        select(pin!(join(tend, follow_all)), pin!(finished.wait_for(|&finished| finished))).await;
    }
}

/// A grace period that has to run begins now. If that fails, the next lock begins it.
async fn follow(shared: Arc<Shared>, change: Change) {
    let shared = &*shared;
    match change {
        Change::Reconnected { copy, slot } => begin_epochs(Tables { shared, copy, slot }).await,
        Change::Moved(slots) => drop(Tables { shared, copy: 0, slot: slots[0] }.walk(&slots, Chore::Tend).await),
        Change::Succession(succession) => {
            vouch(shared, &succession).await;
            begin_epochs(Tables { shared, copy: 0, slot: succession.slots[0] }).await;
        }
    }
}

async fn begin_epochs(tables: Tables<'_>) {
    for _ in 0..LOOKS {
        if !tables.probe().await.is_ok_and(|snapshot| snapshot.condition == Condition::Unserved) {
            return;
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}
