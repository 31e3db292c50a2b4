//! The HTTP side, on a thread of its own: for now, Prometheus metrics at `/metrics`.

mod http;
mod prometheus;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;

pub use http::HttpServer;

use crate::metrics::Metrics;

/// Serves on `listener` until the result is dropped.
pub fn start(listener: TcpListener, metrics: Arc<Metrics>) -> io::Result<HttpServer> {
    HttpServer::start(listener, Router::new().route("/metrics", get(scrape)).with_state(metrics))
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, prometheus::MEDIA_TYPE)], prometheus::Page(&metrics).to_string())
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};

    use super::*;

    fn serve() -> (HttpServer, SocketAddr, Arc<Metrics>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let metrics = Arc::new(Metrics::new(1));
        (start(listener, metrics.clone()).unwrap(), address, metrics)
    }

    fn request(address: SocketAddr, line: &str) -> String {
        let mut socket = TcpStream::connect(address).unwrap();
        let request = format!("{line}\r\nHost: localhost\r\nConnection: close\r\n\r\n");
        socket.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        response
    }

    #[test]
    fn each_scrape_reads_the_counters_afresh() {
        let (_server, address, metrics) = serve();
        for count in 1..=2 * http::MAX_CONNECTIONS {
            metrics.shards[0].queues.add(1);
            let response = request(address, "GET /metrics HTTP/1.1");
            assert!(response.starts_with("HTTP/1.1 200"), "{response}");
            assert!(response.contains(prometheus::MEDIA_TYPE), "{response}");
            assert!(response.contains(&format!("\nrabbitmq_queues {count}\n")), "{response}");
        }
    }

    #[test]
    fn other_requests_are_refused() {
        let (_server, address, _) = serve();
        assert!(request(address, "GET /other HTTP/1.1").starts_with("HTTP/1.1 404"));
        assert!(request(address, "PUT /metrics HTTP/1.1").starts_with("HTTP/1.1 405"));
        assert!(request(address, "AMQP\0\0\x09\x01").starts_with("HTTP/1.1 400"));
    }

    #[test]
    fn stopping_does_not_wait_for_a_silent_client() {
        let (server, address, _) = serve();
        let mut silent = TcpStream::connect(address).unwrap();
        // Connections are accepted in order, so the answer shows that the first one is held.
        request(address, "GET /metrics HTTP/1.1");
        drop(server);
        assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    }
}
