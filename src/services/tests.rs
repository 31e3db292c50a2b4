use std::sync::mpsc;

use tempfile::TempDir;

use super::*;
use crate::auth::Seed;
use crate::catalog::tests::{exchange, queue, reached, request, to_queue};
use crate::catalog::{Command, Output};

#[test]
fn stopping_answers_every_request_and_a_restart_keeps_the_durable_part() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("catalog.db");
    let (service, reader) = CatalogService::start(&path, 3, Seed::default()).unwrap();
    service.handle().submit(request(1, vec![exchange("x", "topic", "d")], 0));
    let (sink, outputs) = mpsc::channel();
    let running = service.run(|| true, move |output| sink.send(output).unwrap()).unwrap();
    for (token, (name, flags)) in (1..).zip([("kept", "d"), ("transient", ""), ("private", "de")]) {
        let commands = vec![queue(name, flags), Command::Bind(to_queue("x", name, "a.*"))];
        running.handle().submit(request(1, commands, token));
    }
    running.stop();
    let answered = outputs.iter().map(|output| match output {
        Output::Reply { token, reply: Ok(None), .. } => token,
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(answered), [0, 1, 2, 3]);
    assert_eq!(reached(&reader.enter(), "x", "a.b"), ["kept", "private", "transient"]);

    let other_seed = Seed { user: "ann".into(), ..Seed::default() };
    let (_service, reader) = CatalogService::<()>::start(&path, 1, other_seed).unwrap();
    assert_eq!(reached(&reader.enter(), "x", "a.b"), ["kept"]);
    assert!(reader.enter().user("guest").is_some() && reader.enter().user("ann").is_none());
}
