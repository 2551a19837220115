//! `ackline._native.metrics`.

use pyo3::prelude::*;

#[pymodule(submodule, name = "metrics", module = "ackline._native")]
pub mod metrics_module {
    use parking_lot::Mutex;
    use pyo3::prelude::*;

    use crate::{
        call::{Call, aside},
        process::Owned,
    };

    /// The figures, as JSON.
    #[pyfunction]
    fn figures() -> Call {
        Call::new(aside(async { Ok(serde_json::json!(ackline::figures().await).to_string()) }))
    }

    #[pyfunction]
    fn text() -> Call {
        Call::new(aside(async { Ok(ackline_metrics::text(ackline::figures().await)) }))
    }

    #[pyfunction]
    fn serve(address: String) -> Call {
        Call::new(aside(async move {
            let server = ackline_metrics::Server::start(&address).await?;
            let address = server.address().to_string();
            Ok(Server { address, running: Owned::new(Mutex::new(Some(server))) })
        }))
    }

    #[pyclass(frozen)]
    struct Server {
        #[pyo3(get)]
        address: String,
        running: Owned<Mutex<Option<ackline_metrics::Server>>>,
    }

    #[pymethods]
    impl Server {
        fn close(&self) -> PyResult<()> {
            self.running.get()?.lock().take();
            Ok(())
        }
    }
}
