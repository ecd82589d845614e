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

/// The documentation of a method: a link to its async namesake.
macro_rules! like {
    ($inner:ident::$name:ident) => {
        concat!(
            "Like [`",
            stringify!($inner),
            "::",
            stringify!($name),
            "`](crate::",
            stringify!($inner),
            "::",
            stringify!($name),
            ")."
        )
    };
}

/// Defines the options that a lock has.
macro_rules! options {
    ($name:ident) => {
        impl $name {
            #[doc = like!($name::with_lease)]
            pub fn with_lease(self, lease: Duration) -> Self {
                Self(self.0.with_lease(lease))
            }

            #[doc = like!($name::with_label)]
            pub fn with_label(self, label: impl AsRef<str>) -> Self {
                Self(self.0.with_label(label))
            }

            #[doc = like!($name::with_longest_hold)]
            pub fn with_longest_hold(self, limit: Duration) -> Self {
                Self(self.0.with_longest_hold(limit))
            }
        }
    };
}

/// Defines methods that block on the async methods of the same names, and convert what they return.
macro_rules! blocking {
    ($inner:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = like!($inner::$name)]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output, Error> {
            pollster::block_on(self.0.$name($($argument),*)).map($crate::blocking::Unblock::unblock)
        }
    )*};
}

/// Defines a primitive's three ways to run work, on the async method `$acquire`, which waits for a guard for a time.
macro_rules! run_methods {
    ($inner:ident::$acquire:ident($($argument:ident: $type:ty),*) -> $tokens:ty: $run:ident, $try:ident, $try_for:ident) => {
        #[doc = like!($inner::$run)]
        ///
        /// A thread cannot be stopped, so a loss is reported as [`Error::Lost`] only once the work has ended. For long
        /// work, take the guard and `check` it between steps.
        pub fn $run<T>(&self, $($argument: $type,)* work: impl FnOnce($tokens) -> T) -> Result<T, Error> {
            self.$try_for($($argument,)* Duration::MAX, work)?.ok_or(Error::Closed)
        }

        #[doc = like!($inner::$try)]
        /// A loss is reported only once the work has ended.
        pub fn $try<T>(&self, $($argument: $type,)* work: impl FnOnce($tokens) -> T) -> Result<Option<T>, Error> {
            self.$try_for($($argument,)* Duration::ZERO, work)
        }

        #[doc = like!($inner::$try_for)]
        /// A loss is reported only once the work has ended.
        pub fn $try_for<T>(
            &self,
            $($argument: $type,)*
            wait: Duration,
            work: impl FnOnce($tokens) -> T,
        ) -> Result<Option<T>, Error> {
            let guard = pollster::block_on(self.0.$acquire($($argument,)* wait))?;
            guard.map(|guard| $crate::blocking::run(guard, work)).transpose()
        }
    };
}

mod client;
mod guards;
mod lasting;
mod locks;
mod timeout;

pub use client::{Client, Election, Observer, Watch};
pub use guards::{Guard, Leadership, LossHandle, MultiGuard};
pub use lasting::{Once, Reservation, Run};
pub use locks::{MultiLock, Mutex, RwLock, Semaphore};

use crate::Error;
use crate::driver::Session;
use crate::primitives::run::{Held, finish};

/// Runs a call on the client's thread. That also works from inside another runtime.
fn on_own_runtime<T: Send + 'static>(
    session: &Session,
    call: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let runtime = session.own_runtime().ok_or(Error::Closed)?;
    pollster::block_on(runtime.spawn(call)).unwrap_or(Err(Error::Closed))
}

fn run<G: Held, T>(guard: G, work: impl FnOnce(G::Tokens) -> T) -> Result<T, Error> {
    let value = work(guard.tokens());
    pollster::block_on(finish(guard, value))
}

/// Turns what an async method returns into its blocking namesake.
trait Unblock<T> {
    fn unblock(self) -> T;
}

impl<A: Unblock<B>, B> Unblock<Option<B>> for Option<A> {
    fn unblock(self) -> Option<B> {
        self.map(A::unblock)
    }
}
