//! A held lock.

use std::collections::BTreeMap;

use leasehold_bindings as layer;
use pyo3::prelude::*;

use crate::convert::{duration, exception};
use crate::operation::Operation;

#[pyclass(frozen, module = "leasehold._native")]
pub struct Hold(pub layer::Hold);

#[pymethods]
impl Hold {
    fn token(&self) -> u64 {
        self.0.token()
    }

    fn tokens(&self) -> BTreeMap<String, u64> {
        self.0.tokens().iter().cloned().collect()
    }

    fn is_held(&self) -> bool {
        self.0.check().is_ok()
    }

    fn check(&self) -> PyResult<()> {
        self.0.check().map_err(exception)
    }

    fn trust_left(&self) -> f64 {
        self.0.trust_left().as_secs_f64()
    }

    fn time_left(&self) -> PyResult<Option<f64>> {
        Ok(self.0.hold_left().map_err(exception)?.map(|left| left.as_secs_f64()))
    }

    fn set_time_left(&self, seconds: f64) -> PyResult<()> {
        self.0.set_hold_left(duration("additional_time", seconds)?).map_err(exception)
    }

    fn downgrade(&self) -> PyResult<()> {
        self.0.downgrade().map_err(exception)
    }

    fn lost(&self) -> Operation {
        self.0.lost().into()
    }

    fn release(&self) -> Operation {
        self.0.release().into()
    }

    fn finish(&self, exit_status: i32) -> Operation {
        self.0.finish(exit_status).into()
    }

    fn reserve(&self, seconds: f64) -> PyResult<Operation> {
        Ok(self.0.reserve(duration("seconds", seconds)?).into())
    }
}
