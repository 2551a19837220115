//! Runs one case of `bench/suites/embedded.py`, and prints what it counted and what that took.
//!
//! Input is loaded, and the runtime started, before the clocks are. Opening and closing are timed.

use std::{error::Error, fs, io::Write, time::Instant};

use ackline::{Bytes, ReaderOptions, Record, Start, Status, Stream, Time, WriterOptions};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: embedded_bench append|append-each|write TARGET INPUT
       embedded_bench send STREAM INPUT CALLERS
       embedded_bench read|read-each|read-shared STREAM GROUP
       embedded_bench seek STREAM TIME…";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["append", file, input] => {
            let (input, count) = (fs::read(input)?, lines(input)?.len());
            measure(async { append(file, input.chunks(1 << 20)).map(|()| count) }).await
        }
        ["append-each", file, input] => {
            let lines = lines(input)?;
            measure(async { append(file, &lines).map(|()| lines.len()) }).await
        }
        ["write", stream, input] => measure(write(stream, &lines(input)?)).await,
        ["send", stream, input, callers] => {
            measure(send(stream, &lines(input)?, callers.parse()?)).await
        }
        ["read", stream, group] => measure(read(stream, ReaderOptions::group(group))).await,
        ["read-each", stream, group] => measure(read_each(stream, group)).await,
        ["read-shared", stream, group] => {
            let options = ReaderOptions { shared: true, ..ReaderOptions::group(group) };
            measure(read(stream, options)).await
        }
        ["seek", stream, ref times @ ..] => measure(seek(stream, times)).await,
        _ => Err(USAGE.into()),
    }
}

/// The CPU-seconds that all threads of this process have used.
#[allow(unsafe_code)]
fn cpu() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, to a place that holds one.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

async fn measure(case: impl Future<Output = Result<usize>>) -> Result<()> {
    let (began, cpu_before) = (Instant::now(), cpu());
    let messages = case.await?;
    let (wall, cpu) = (began.elapsed().as_secs_f64(), cpu() - cpu_before);
    println!(r#"{{"messages": {messages}, "wall": {wall}, "cpu": {cpu}}}"#);
    Ok(())
}

fn lines(path: &str) -> Result<Vec<&'static [u8]>> {
    Ok(fs::read_to_string(path)?.leak().lines().map(str::as_bytes).collect())
}

/// The baseline: each piece is appended and synced.
fn append(path: &str, pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<()> {
    let mut file = fs::OpenOptions::new().append(true).create_new(true).open(path)?;
    for piece in pieces {
        file.write_all(piece.as_ref())?;
        file.sync_data()?;
    }
    Ok(())
}

fn record(line: &'static [u8]) -> Record {
    Record::new(Bytes::from_static(line))
}

async fn write(address: &str, lines: &[&'static [u8]]) -> Result<usize> {
    let writer = Stream::new(address)?.writer(WriterOptions::default()).await?;
    let receipts = writer.send_many(lines.iter().copied().map(record)).await?;
    writer.close().await?;
    Ok(receipts.count(Status::Stored))
}

/// Each caller waits for one message before it sends the next.
async fn send(address: &str, lines: &[&'static [u8]], callers: usize) -> Result<usize> {
    let writer = Stream::new(address)?.writer(WriterOptions::default()).await?;
    let mut tasks = tokio::task::JoinSet::new();
    for share in lines.chunks(lines.len().div_ceil(callers)) {
        let (writer, share) = (writer.clone(), share.to_vec());
        tasks.spawn(async move {
            for line in share {
                writer.send(record(line)).await?;
            }
            ackline::Result::Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<ackline::Result<()>>()?;
    writer.close().await?;
    Ok(writer.stats().stored as usize)
}

/// Counts the values that end as a JSON object does, which touches every message.
fn is_whole(value: Option<&[u8]>) -> bool {
    value.is_some_and(|value| value.ends_with(b"}"))
}

async fn read(address: &str, options: ReaderOptions) -> Result<usize> {
    let (reader, mut count) = (Stream::new(address)?.reader(options).await?, 0);
    while let Some(batch) = reader.next_batch().await? {
        count += batch.records().iter().filter(|record| is_whole(record.value)).count();
        batch.ack();
    }
    reader.close().await?;
    Ok(count)
}

async fn read_each(address: &str, group: &str) -> Result<usize> {
    let (reader, mut count) = (Stream::new(address)?.reader(ReaderOptions::group(group)).await?, 0);
    while let Some(message) = reader.next().await? {
        count += usize::from(is_whole(message.value()));
        message.ack();
    }
    reader.close().await?;
    Ok(count)
}

/// Opens the stream afresh for each time, and counts the reads that start with just that time.
async fn seek(address: &str, times: &[&str]) -> Result<usize> {
    let mut count = 0;
    for time in times {
        let time: Time = time.parse()?;
        let options =
            ReaderOptions { start: Start::Since(time), limit: Some(1), ..Default::default() };
        let reader = Stream::new(address)?.reader(options).await?;
        count += usize::from(reader.next().await?.is_some_and(|first| first.time() == Some(time)));
        reader.close().await?;
    }
    Ok(count)
}
