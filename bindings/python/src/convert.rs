//! Numbers on their way in, and outcomes and errors on their way out.

use std::fmt::Display;
use std::time::Duration;

use leasehold_bindings::{Error, Outcome};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::hold::Hold;

/// A time beyond what a `Duration` holds, such as `math.inf`, has no end.
pub fn duration(what: &str, seconds: f64) -> PyResult<Duration> {
    if seconds >= 0.0 {
        return Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    }
    Err(invalid(what, seconds, "a number of seconds that is not negative"))
}

/// `None` has no end, and a time that has passed is zero.
pub fn wait(what: &str, seconds: Option<f64>) -> PyResult<Duration> {
    duration(what, seconds.unwrap_or(f64::INFINITY).clamp(0.0, f64::INFINITY))
}

pub fn count<T: TryFrom<i128>>(what: &str, number: i128) -> PyResult<T> {
    T::try_from(number).map_err(|_| invalid(what, number, "a positive number within the documented limit"))
}

fn invalid(what: &str, value: impl Display, fix: &str) -> PyErr {
    exception(Error::Invalid { message: format!("`{what}` cannot be {value}; give {fix}"), source: None })
}

pub fn exception(error: Error) -> PyErr {
    static FROM_NATIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (name, reason) = match &error {
        Error::Lost { name, reason } => (Some(name), Some(reason.code())),
        Error::NotReserved { name, .. } => (Some(name), None),
        _ => (None, None),
    };
    Python::attach(|py| {
        let from_native = FROM_NATIVE.import(py, "leasehold._errors", "from_native")?;
        from_native.call1((error.code(), error.to_string(), name, reason)).map(PyErr::from_value)
    })
    .unwrap_or_else(|failure| failure)
}

/// `None` is done, and `False` is busy. An error is returned, for whoever waits to raise.
pub fn outcome(py: Python<'_>, result: Result<Outcome, Error>) -> PyResult<Py<PyAny>> {
    match result {
        Ok(Outcome::Done) => Ok(py.None()),
        Ok(Outcome::Busy) => false.into_py_any(py),
        Ok(Outcome::Held(hold)) => Hold(hold).into_py_any(py),
        Ok(Outcome::Json(json)) => json.into_py_any(py),
        Err(error) => Ok(exception(error).into_value(py).into_any()),
    }
}
