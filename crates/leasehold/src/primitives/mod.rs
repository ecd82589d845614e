//! The public locks. Each is a thin file over one request to the engine, and none knows the topology.

mod election;
mod multi;
mod mutex;
mod once;
mod reservation;
pub(crate) mod run;
mod rwlock;
mod semaphore;

pub use election::{Election, Leader, Leadership, Observer};
pub use multi::{MultiGuard, MultiLock};
pub use mutex::Mutex;
pub use once::{Once, Run, Turn};
pub use reservation::Reservation;
pub use rwlock::RwLock;
pub use semaphore::Semaphore;
