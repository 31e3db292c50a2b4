//! The byte stream under one end of a link: TCP, TLS, or a socket pair to one of the shards.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use crate::catalog::LinkUri;
use crate::host::Lease;
use crate::server::Handle;
use crate::transport::tls::{Trust, link_config};

const READ_BYTES: usize = 256 << 10;

thread_local! {
    /// What is read is used up before the next await, so all links share one buffer.
    static INPUT: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

trait Stream: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Stream for T {}

pub struct Wire {
    stream: Pin<Box<dyn Stream>>,
    /// Whether TLS may still hold records that it has taken.
    needs_flush: bool,
    _lease: Lease,
}

impl Wire {
    fn new(stream: impl Stream + 'static, lease: Lease) -> Self {
        Self { stream: Box::pin(stream), needs_flush: false, _lease: lease }
    }

    pub async fn to_shard(broker: &Handle) -> io::Result<Self> {
        let (stream, lease) = broker.connect().await?;
        Ok(Self::new(UnixStream::from_std(stream)?, lease))
    }

    pub async fn dial(broker: &Handle, uri: &LinkUri) -> io::Result<Self> {
        let lease = broker.descriptors().lease()?;
        let tcp = TcpStream::connect((&*uri.endpoint.host, uri.endpoint.port)).await?;
        tcp.set_nodelay(true)?;
        if !uri.endpoint.tls {
            return Ok(Self::new(tcp, lease));
        }
        let name = uri.server_name.as_ref().unwrap_or(&uri.endpoint.host).clone();
        let name = ServerName::try_from(name).map_err(io::Error::other)?;
        let uri = uri.clone();
        let connector = tokio::task::spawn_blocking(move || connector(&uri)).await??;
        Ok(Self::new(connector.connect(name, tcp).await?, lease))
    }

    pub fn is_flushed(&self) -> bool {
        !self.needs_flush
    }

    /// Removes from `output` what the stream takes, and returns whether anything went.
    pub fn write(&mut self, cx: &mut Context<'_>, output: &mut Vec<u8>) -> io::Result<bool> {
        let mut sent = 0;
        while sent < output.len() {
            match self.stream.as_mut().poll_write(cx, &output[sent..])? {
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(count) => sent += count,
                Poll::Pending => break,
            }
        }
        output.drain(..sent);
        self.needs_flush |= sent > 0;
        let flushed = self.needs_flush && self.stream.as_mut().poll_flush(cx)?.is_ready();
        self.needs_flush &= !flushed;
        Ok(sent > 0 || flushed)
    }

    /// Reads once, and gives what came to `take`. `None` means that nothing has.
    pub fn read<R>(
        &mut self,
        cx: &mut Context<'_>,
        take: impl FnOnce(&[u8]) -> R,
    ) -> io::Result<Option<R>> {
        INPUT.with_borrow_mut(|input| {
            let mut input = ReadBuf::new(input);
            match self.stream.as_mut().poll_read(cx, &mut input)? {
                Poll::Pending => Ok(None),
                _ if input.filled().is_empty() => Err(io::Error::other("the connection was cut")),
                _ => Ok(Some(take(input.filled()))),
            }
        })
    }
}

/// The files are read for each connection, so a renewed certificate needs no signal.
fn connector(uri: &LinkUri) -> io::Result<TlsConnector> {
    let trust = match &uri.authorities {
        _ if !uri.verifies => Trust::Anyone,
        Some(path) => Trust::Authorities(path),
        None => Trust::Host,
    };
    let identity = uri.certificate.as_deref().map(|it| [it, uri.key.as_deref().unwrap_or(it)]);
    let mut config = link_config(trust, identity).map_err(io::Error::other)?;
    config.enable_sni = uri.sends_server_name;
    Ok(Arc::new(config).into())
}
