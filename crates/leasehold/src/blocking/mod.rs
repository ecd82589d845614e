//! The same client and locks without `async`.
//!
//! A client has one thread of its own, which renews its locks whatever the program's threads do. Each item behaves
//! as its async namesake, whose documentation has the errors and what happens on connection loss.
//!
//! ```
//! # let server = leasehold_testbed::Deployment::start(leasehold_testbed::Topology::Single);
//! # let address = server.url_with("grace=off");
//! let client = leasehold::blocking::Client::connect(&address)?;
//! let guard = client.mutex("nightly-report").lock()?;
//! for _page in 0..3 {
//!     guard.check()?;
//! }
//! guard.unlock()?;
//! # Ok::<(), leasehold::Error>(())
//! ```

/// Defines methods that block on the async methods of the same names, and convert what they return.
macro_rules! blocking {
    ($inner:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("Like [`", stringify!($inner), "::", stringify!($name), "`](crate::", stringify!($inner), "::", stringify!($name), ").")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output, Error> {
            pollster::block_on(self.0.$name($($argument),*)).map($crate::blocking::Unblock::unblock)
        }
    )*};
}

mod client;
mod guards;
mod locks;

pub use client::{Client, Election, Observer, Watch};
pub use guards::{Guard, Leadership, MultiGuard};
pub use locks::{MultiLock, Mutex, RwLock, Semaphore};

/// Turns what an async method returns into its blocking namesake.
trait Unblock<T> {
    fn unblock(self) -> T;
}

impl<A: Unblock<B>, B> Unblock<Option<B>> for Option<A> {
    fn unblock(self) -> Option<B> {
        self.map(A::unblock)
    }
}
