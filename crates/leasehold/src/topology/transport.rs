//! Byte streams to a server: over a Unix socket, or TCP with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::heartbeat;
use crate::Error;

/// All addresses of a name are tried within this time, however many there are.
const STAGGER: Duration = Duration::from_millis(300);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) async fn connect_tcp(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // This stands in for the heartbeat while the client's runtime is not being run.
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(heartbeat::INTERVAL * 3))?;
    Ok(stream)
}

/// Begins each attempt when the one before has failed or had its head start, and keeps them all going. The first
/// server that answers decides, even by a refusal.
pub(super) async fn first_to_answer<T>(attempts: Vec<impl Future<Output = Result<T, Error>>>) -> Result<T, Error> {
    let mut attempts = attempts.into_iter();
    let head_start = STAGGER.div_f64(attempts.len().max(1) as f64);
    let (mut running, mut failure) = (FuturesUnordered::new(), Error::silence());
    loop {
        running.extend(attempts.next());
        match timeout(if attempts.len() > 0 { head_start } else { Duration::MAX }, running.next()).await {
            Ok(Some(Err(error @ Error::Unreachable { .. }))) => failure = error,
            Ok(Some(answer)) => return answer,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// Whether the server answers `PING`, and then hangs up on `HELLO`. That tells a proxy like twemproxy from a port
/// that expects TLS, and from a server that is going down.
pub(super) async fn hangs_up_on_hello(mut stream: Box<dyn Stream>) -> bool {
    let mut answers = async |command: &[&str]| {
        stream.write_all(&redis::Cmd::new().arg(command).get_packed_command()).await?;
        stream.flush().await?;
        let mut reply = [0; 256];
        let length = stream.read(&mut reply).await?;
        io::Result::Ok(reply[..length].to_vec())
    };
    answers(&["PING"]).await.is_ok_and(|reply| reply.starts_with(b"+PONG") || reply.starts_with(b"-NOAUTH"))
        && answers(&["HELLO", "3"]).await.unwrap_or_default().is_empty()
}
