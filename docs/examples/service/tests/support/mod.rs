//! A server in a process of its own, and a client for it. The tests and the comparison share them.

use std::net::SocketAddr;
use std::process::Stdio;

use anyhow::Context;
use axum::body::{Body, to_bytes};
use axum::http::{Method, Request, Response, header};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// The example, on a free port.
pub fn service() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringpool-service"));
    // A server that is killed leaves its temporary database behind.
    command.args(["--port", "0"]).env("TMPDIR", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// Starts a server, and waits until it says where it listens. Dropping the child kills it.
pub async fn start(command: &mut Command) -> anyhow::Result<(Child, SocketAddr)> {
    let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().context("no output")?).read_line(&mut line).await?;
    let address = line.trim_end().strip_prefix("listening on http://");
    Ok((child, address.with_context(|| format!("the server said {line:?}"))?.parse()?))
}

/// Speaks HTTP/1.1, reusing idle connections and opening as many more as it needs.
#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    connections: legacy::Client<HttpConnector, Body>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, connections: legacy::Client::builder(TokioExecutor::new()).build_http() }
    }

    /// Dropping the future closes its connection.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: &str,
    ) -> anyhow::Result<Response<String>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address))
            .header(header::CONTENT_TYPE, "application/json")
            .body(Body::from(body.to_owned()))?;
        let (head, body) = self.connections.request(request).await?.into_parts();
        let text = String::from_utf8(to_bytes(Body::new(body), 1 << 20).await?.into())?;
        Ok(Response::from_parts(head, text))
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Response<String>> {
        self.send(Method::GET, path, "").await
    }

    /// Asks for the hash of `abc`.
    pub async fn hash(&self, rounds: u32) -> anyhow::Result<Response<String>> {
        self.send(Method::POST, &format!("/hash?rounds={rounds}"), "abc").await
    }
}
