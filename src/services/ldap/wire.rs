//! The connection to a server. `ldap3` talks to a socket pair, whose other end is relayed here,
//! because it would gather a reply of any size, recurse to any depth, and refuse an IPv6 address
//! as a certificate's name.

use std::io;
use std::os::unix::net;

use futures_lite::FutureExt;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::ber::{START_TLS, agrees_to_tls, whole_replies_len};

/// For all the replies to one question. The broker asks for one attribute of two entries at most,
/// and for none of each group.
const MOST_BYTES: u64 = 256 << 10;

pub(super) enum Security {
    None,
    Tls(TlsConnector),
    StartTls(TlsConnector),
}

pub(super) struct Server {
    /// A name or an address. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

struct Replies<R> {
    from: tokio::io::Take<R>,
    unread: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Replies<R> {
    fn new(from: R) -> Self {
        Self { from: from.take(MOST_BYTES), unread: Vec::new() }
    }

    /// All the whole ones that have come, or `None` once the server has hung up.
    async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            if self.from.read_buf(&mut self.unread).await? == 0 {
                let too_large = || io::Error::other(format!("a reply of over {MOST_BYTES} bytes"));
                return if self.from.limit() == 0 { Err(too_large()) } else { Ok(None) };
            }
            let malformed = || io::Error::other("a reply that is malformed or nested too deeply");
            let whole_len = whole_replies_len(&self.unread).ok_or_else(malformed)?;
            if whole_len > 0 {
                return Ok(Some(self.unread.drain(..whole_len).collect()));
            }
        }
    }
}

async fn pass_on(server: impl AsyncRead + AsyncWrite, mut client: UnixStream) -> io::Result<()> {
    let ((from_server, mut to_server), (mut from_client, mut to_client)) =
        (tokio::io::split(server), client.split());
    let requests = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let replies = async {
        let mut replies = Replies::new(from_server);
        while let Some(whole) = replies.next().await? {
            to_client.write_all(&whole).await?;
        }
        to_client.shutdown().await?;
        std::future::pending().await
    };
    requests.or(replies).await
}

impl Server {
    /// Connects, and then relays until the other end of `client` is closed.
    pub async fn relay(&self, security: &Security, client: net::UnixStream) -> io::Result<()> {
        client.set_nonblocking(true)?;
        let client = UnixStream::from_std(client)?;
        let mut socket = TcpStream::connect((&*self.host, self.port)).await?;
        let connector = match security {
            Security::None => return pass_on(socket, client).await,
            Security::Tls(connector) => connector,
            Security::StartTls(connector) => {
                socket.write_all(START_TLS).await?;
                let reply = Replies::new(&mut socket).next().await?;
                if reply.as_deref().and_then(agrees_to_tls) != Some(true) {
                    return Err(io::Error::other("it does not agree to StartTLS"));
                }
                connector
            }
        };
        let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
        pass_on(connector.connect(name, socket).await?, client).await
    }
}
