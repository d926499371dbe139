//! Lets a program reach the hosts that it was granted. Landlock knows ports but not hosts, so the
//! program may connect to this proxy's port alone.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use url::{Position, Url};

const MAX_HEAD_BYTES: u64 = 64 << 10;
const MAX_CONNECTIONS: usize = 64;

/// An HTTP proxy on loopback that ends, with its connections, when dropped.
pub(crate) struct Proxy {
    pub port: u16,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start(hosts: &[String]) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (port, hosts) = (listener.local_addr()?.port(), Arc::<[String]>::from(hosts));
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, hosts.clone()));
                if connections.len() >= MAX_CONNECTIONS {
                    connections.join_next().await;
                }
            }
        });
        Ok(Self { port, _server: server })
    }
}

async fn relay(client: TcpStream, hosts: Arc<[String]>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    let mut limited = (&mut client).take(MAX_HEAD_BYTES);
    while !head.ends_with("\r\n\r\n") && limited.read_line(&mut head).await? > 0 {}
    let is_granted = |host: &String| hosts.iter().any(|known| known.eq_ignore_ascii_case(host));
    let Some((host, forwarded)) = target(&head).filter(|(host, _)| is_granted(host)) else {
        return client
            .write_all(b"HTTP/1.1 403 Host not granted\r\ncontent-length: 0\r\n\r\n")
            .await;
    };
    let mut server = TcpStream::connect(host).await?;
    match forwarded {
        Some(head) => server.write_all(head.as_bytes()).await?,
        None => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// The `HOST:PORT` that a request is for and, unless it asks for a tunnel, the head to send there.
fn target(head: &str) -> Option<(String, Option<String>)> {
    let (method, rest) = head.split_once(' ')?;
    let (address, rest) = rest.split_once(' ')?;
    if method == "CONNECT" {
        return Some((address.to_owned(), None));
    }
    let url = Url::parse(address).ok()?;
    let host = format!("{}:{}", url.host_str()?, url.port_or_known_default()?);
    // The client's next request may be for another host, so it needs another connection.
    let rest = rest.replacen("\r\n", "\r\nconnection: close\r\n", 1);
    Some((host, Some(format!("{method} {} {rest}", &url[Position::BeforePath..]))))
}
