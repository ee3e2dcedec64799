//! What the server serves.

use std::future::pending;

use axum::Router;
use axum::body::Bytes;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::routing::{any, get, post};
use tokio::time::sleep;

use crate::cell::{HANDLER, STEPS};

/// A step's worth of a download. All of them are more than the kernel or an HTTP/2 window holds.
pub static PIECE: [u8; 100_000] = [b'x'; 100_000];

pub fn router() -> Router {
    let slow = async || {
        sleep(HANDLER).await;
        "slow"
    };
    let upgrade = async |upgrade: WebSocketUpgrade| upgrade.on_upgrade(session);
    Router::new()
        .route("/", get(async || "hello"))
        .route("/echo", post(async |body: Bytes| body))
        .route("/slow", get(slow))
        .route("/hang", get(pending::<()>))
        .route("/large", get(async || PIECE.repeat(STEPS)))
        .route("/ws", any(upgrade))
}

/// Treats each message as the routes above treat a path, and echoes any other.
async fn session(mut socket: WebSocket) {
    while let Some(Ok(message)) = socket.recv().await {
        let answers = match message.to_text().unwrap() {
            "/hang" => vec![],
            "/slow" => {
                sleep(HANDLER).await;
                vec!["slow".into()]
            }
            "/large" => vec![Message::binary(&PIECE[..]); STEPS],
            _ => vec![message],
        };
        for answer in answers {
            if socket.send(answer).await.is_err() {
                return;
            }
        }
    }
}
