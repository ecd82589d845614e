//! The two ways to wait: blocking a thread, or a queue behind a file descriptor.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use leasehold_bindings::{self as layer, Error};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;

use crate::convert::{self, exception, outcome};

/// How soon a blocked thread runs Python's signal handlers, as for Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(100);

/// It is used once, and whoever uses it takes it out, so that no traceback can keep it going.
#[pyclass(frozen, module = "leasehold._native")]
pub struct Operation(Mutex<Option<layer::Operation>>);

impl From<layer::Operation> for Operation {
    fn from(operation: layer::Operation) -> Self {
        Self(Mutex::new(Some(operation)))
    }
}

impl Operation {
    fn take(&self) -> PyResult<layer::Operation> {
        self.0.lock().ok().and_then(|mut slot| slot.take()).ok_or_else(|| exception(Error::Closed))
    }
}

#[pymethods]
impl Operation {
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let (mut operation, began, timeout) = (self.take()?, Instant::now(), convert::wait("timeout", timeout)?);
        loop {
            let left = timeout.saturating_sub(began.elapsed());
            match py.detach(|| operation.wait_for(left.min(SIGNAL_CHECK))) {
                Some(result) => return outcome(py, Ok(result.map_err(exception)?)),
                None if left <= SIGNAL_CHECK => return Err(PyTimeoutError::new_err(())),
                None => py.check_signals()?,
            }
        }
    }
}

#[pyclass(frozen, module = "leasehold._native")]
pub struct Queue(layer::Queue);

#[pymethods]
impl Queue {
    #[new]
    fn new() -> PyResult<Self> {
        layer::Queue::new().map(Self).map_err(exception)
    }

    fn fileno(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }

    /// The outcome in a tuple, if there is one at once.
    fn start(&self, py: Python<'_>, id: u64, operation: &Operation) -> PyResult<Option<(Py<PyAny>,)>> {
        self.0.start(id, operation.take()?).map(|result| Ok((outcome(py, result)?,))).transpose()
    }

    fn cancel(&self, id: u64) {
        self.0.cancel(id);
    }

    fn drain(&self, py: Python<'_>) -> PyResult<Vec<(u64, Py<PyAny>)>> {
        self.0.drain().into_iter().map(|(id, result)| Ok((id, outcome(py, result)?))).collect()
    }
}
