//! `leasehold._native`: the shared layer as Python objects. `_native.pyi` has their types.

#![forbid(unsafe_code)]

mod client;
mod convert;
mod hold;
mod operation;

use pyo3::prelude::*;

// A fork must not find a mutex of a client or a hold locked, and holding the GIL while using them sees to that.
#[pymodule(gil_used = true)]
mod _native {
    use leasehold_bindings::logs;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::client::{Client, Observer, Target};
    #[pymodule_export]
    use crate::hold::Hold;
    #[pymodule_export]
    use crate::operation::{Operation, Queue};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn close_all() -> Operation {
        leasehold_bindings::close_all().into()
    }

    #[pyfunction]
    fn set_verbosity(verbosity: u8) {
        logs::set_verbosity(verbosity);
    }

    #[pyfunction]
    fn next_logs() -> Operation {
        logs::next().into()
    }
}
