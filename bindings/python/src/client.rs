//! The client, and what it can be asked for.

use leasehold_bindings::{self as layer, Kind, Lock, Options};
use pyo3::prelude::*;

use crate::convert::{self, count, duration, exception};
use crate::operation::Operation;

/// Which lock to take.
#[pyclass(frozen, module = "leasehold._native")]
pub struct Target(Kind);

#[pymethods]
impl Target {
    #[staticmethod]
    fn mutex(name: String) -> Self {
        Self(Kind::Mutex(name))
    }

    #[staticmethod]
    fn read(name: String) -> Self {
        Self(Kind::Read(name))
    }

    #[staticmethod]
    fn permits(name: String, taken: i128, of: i128, former: Option<i128>) -> PyResult<Self> {
        let changing_from = former.map(|former| count("changing_from", former)).transpose()?;
        Ok(Self(Kind::Permits { name, taken: count("take", taken)?, of: count("permits", of)?, changing_from }))
    }

    #[staticmethod]
    fn multi(names: Vec<String>) -> Self {
        Self(Kind::Multi(names))
    }

    #[staticmethod]
    fn lead(name: String) -> Self {
        Self(Kind::Lead(name))
    }

    #[staticmethod]
    fn once(name: String, period: f64) -> PyResult<Self> {
        Ok(Self(Kind::Once { name, period: duration("period", period)? }))
    }

    #[staticmethod]
    fn reserved(name: String, token: i128) -> PyResult<Self> {
        Ok(Self(Kind::Reserved { name, token: count("token", token)? }))
    }
}

#[pyclass(frozen, module = "leasehold._native")]
pub struct Client(layer::Client);

#[pymethods]
impl Client {
    #[new]
    fn new(url: &str, options: &str, lease: Option<f64>, grace: Option<f64>) -> PyResult<Self> {
        let millis =
            |what, seconds| Ok::<_, PyErr>(duration(what, seconds)?.as_millis().try_into().unwrap_or(u64::MAX));
        let options = Options {
            lease_ms: lease.map(|lease| millis("lease", lease)).transpose()?,
            grace_ms: grace.map(|grace| millis("grace", grace)).transpose()?,
            ..Options::from_json(options).map_err(exception)?
        };
        layer::Client::new(url, options).map(Self).map_err(exception)
    }

    fn set_credentials(&self, username: &str, password: &str) -> PyResult<()> {
        self.0.set_credentials(username, password).map_err(exception)
    }

    fn connect(&self) -> Operation {
        self.0.connect(true).into()
    }

    fn acquire(
        &self,
        target: &Target,
        wait: Option<f64>,
        timeout: Option<f64>,
        lease: Option<f64>,
        label: Option<String>,
    ) -> PyResult<Operation> {
        let lock = Lock {
            kind: target.0.clone(),
            lease: lease.map(|lease| duration("lease", lease)).transpose()?,
            longest_hold: timeout.map(|timeout| duration("timeout", timeout)).transpose()?,
            label,
        };
        Ok(self.0.acquire(lock, convert::wait("blocking_timeout", wait)?).into())
    }

    fn extend_reservation(&self, name: String, token: i128, seconds: f64) -> PyResult<Operation> {
        Ok(self.0.extend_reservation(name, count("token", token)?, duration("seconds", seconds)?).into())
    }

    fn release_reservation(&self, name: String, token: i128) -> PyResult<Operation> {
        Ok(self.0.release_reservation(name, count("token", token)?).into())
    }

    fn status(&self, name: String) -> Operation {
        self.0.status(name).into()
    }

    fn glance(&self, name: String) -> Operation {
        self.0.glance(name).into()
    }

    fn revoke(&self, name: String) -> Operation {
        self.0.revoke(name).into()
    }

    fn leader(&self, name: String) -> Operation {
        self.0.leader(name).into()
    }

    fn observe(&self, name: String) -> PyResult<Observer> {
        self.0.observe(name).map(Observer).map_err(exception)
    }

    fn close(&self) -> Operation {
        self.0.close().into()
    }
}

#[pyclass(frozen, module = "leasehold._native")]
pub struct Observer(layer::Observer);

#[pymethods]
impl Observer {
    fn next(&self) -> Operation {
        self.0.next().into()
    }
}
