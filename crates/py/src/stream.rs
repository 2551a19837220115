//! A stream: opening its readers and writers, and administration.

use std::{path::PathBuf, sync::Arc};

use ackline::{CreateSpec, Model, Options, TrimOptions};
use ackline_crypto::Encryption;
use ackline_openmsi::Role;
use pyo3::{prelude::*, types::PyDict};
use serde::Serialize;

use crate::{
    arguments::{count, duration},
    backend::HostedDriver,
    call::{Call, aside},
    error::{OrRaise, usage},
    json_dump::Limits,
    process::Owned,
    reader::Reader,
    settings::{Settings, text},
    writer::Writer,
};

/// A checked address, or a back end that is written in Python.
#[pyclass(frozen, module = "ackline._native")]
pub struct Stream(Owned<ackline::Stream>);

impl Stream {
    pub fn engine(&self) -> PyResult<ackline::Stream> {
        self.0.get().cloned()
    }

    pub fn setting(settings: &Settings<'_, '_>, name: &str) -> PyResult<Option<ackline::Stream>> {
        settings.any(name)?.map(|stream| stream.cast::<Self>()?.get().engine()).transpose()
    }

    /// A call whose result goes to Python as JSON text.
    fn ask<T, F>(&self, call: impl FnOnce(ackline::Stream) -> F) -> PyResult<Call>
    where
        T: Serialize + Send + 'static,
        F: Future<Output = ackline::Result<T>> + Send + 'static,
    {
        let answer = aside(call(self.engine()?));
        Ok(Call::new(async { Ok(serde_json::json!(answer.await?).to_string()) }))
    }
}

/// Options count in this order: the config's, the address's, and those given by name.
fn at_address(
    settings: &Settings<'_, '_>,
    mut encryption: Encryption,
) -> PyResult<ackline::Stream> {
    let mut named = Options::default();
    let pairs = settings.any("options")?.map(|pairs| pairs.extract()).transpose()?;
    let pairs: Vec<(String, String)> = pairs.unwrap_or_default();
    pairs.iter().try_for_each(|(name, value)| named.set(name, value)).or_raise()?;
    let role = match settings.get("config_section", text)?.as_deref() {
        None => Role::Either,
        Some("producer") => Role::Producer,
        Some("consumer") => Role::Consumer,
        Some(_) => return Err(usage("config_section must be 'producer' or 'consumer'")),
    };
    let config = settings.any("config")?.map(|path| path.extract::<PathBuf>()).transpose()?;
    let address = settings.get("address", text)?.unwrap_or_default();
    let open = || {
        let mut address = encryption.configure(&address, config.as_deref(), role)?;
        address.options.merge(named);
        encryption.open(address)
    };
    open().or_raise()
}

#[pymethods]
impl Stream {
    #[new]
    fn new(settings: &Bound<'_, PyDict>) -> PyResult<Self> {
        let settings = Settings(settings);
        let encryption = crate::crypto::encryption(&settings)?;
        let mut stream = match settings.any("backend")? {
            Some(backend) => {
                let driver = Arc::new(HostedDriver::new(&Settings(backend.cast()?))?);
                encryption.apply(ackline::Stream::from_driver(driver)).or_raise()?
            }
            None => at_address(&settings, encryption)?,
        };
        if let Some(retry) = settings.retry("retry")? {
            stream = stream.with_retry(retry);
        }
        if let Some(timeout) = settings.get("connect_timeout", duration)? {
            stream = stream.with_connect_timeout(timeout);
        }
        Ok(Self(Owned::new(stream)))
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.data().name()
    }

    #[getter]
    fn has_key(&self) -> bool {
        self.0.data().codec().is_some()
    }

    #[getter]
    fn is_queue(&self) -> bool {
        self.0.data().capabilities().model == Model::Queue
    }

    #[getter]
    fn inherited(&self) -> bool {
        self.0.is_inherited()
    }

    fn writer(&self, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let (stream, settings) = (self.engine()?, Settings(settings));
        let options = settings.writer()?;
        let limits = Limits::new(settings.get("max_depth", count)?, options.max_message)?;
        let opened = aside(async move { stream.writer(options).await });
        Ok(Call::new(async move { Ok(Writer::new(opened.await?, limits)) }))
    }

    fn reader(&self, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let stream = self.engine()?;
        let options = Settings(settings).reader(&stream)?;
        let opened = aside(async move { stream.reader(options).await });
        Ok(Call::new(async move { Ok(Reader::new(opened.await?)) }))
    }

    fn latest(&self) -> PyResult<Call> {
        self.ask(|stream| async move { Ok(stream.latest().await?.to_string()) })
    }

    fn list(&self) -> PyResult<Call> {
        self.ask(|stream| async move { stream.list().await })
    }

    fn info(&self) -> PyResult<Call> {
        self.ask(|stream| async move { stream.info().await })
    }

    fn create(&self, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let settings = Settings(settings);
        let spec =
            CreateSpec { shards: settings.get("shards", count)?, retention: settings.retention()? };
        self.ask(|stream| async move { stream.create(&spec).await })
    }

    fn delete(&self) -> PyResult<Call> {
        self.ask(|stream| async move { stream.delete().await })
    }

    fn delete_group(&self, group: &Bound<'_, PyAny>) -> PyResult<Call> {
        let group = text("group", group)?;
        self.ask(|stream| async move { stream.delete_group(&group).await })
    }

    fn seek(&self, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let settings = Settings(settings);
        let group = settings.get("group", text)?;
        let to = (settings.start(self.0.get()?)?)
            .ok_or_else(|| usage("a seek needs one of start, since, last, after and offsets"))?;
        self.ask(|stream| async move { stream.seek(group.as_deref(), &to).await })
    }

    fn trim(&self, settings: &Bound<'_, PyDict>) -> PyResult<Call> {
        let settings = Settings(settings);
        let (retention, before) = (settings.retention()?, settings.start(self.0.get()?)?);
        let options = TrimOptions { retention, before, force: settings.flag("force")? };
        self.ask(|stream| async move { stream.trim(&options).await })
    }

    fn verify(&self) -> PyResult<Call> {
        self.ask(|stream| async move { stream.verify().await })
    }

    fn repair(&self) -> PyResult<Call> {
        self.ask(|stream| async move { stream.repair().await })
    }
}
