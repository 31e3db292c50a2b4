//! Changing definitions one at a time, and listing them.

use serde_json::{Value, json};

use crate::support::frames::TRANSIENT;
use crate::support::{Broker, segment};

fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[test]
fn what_is_declared_over_http_routes_messages_until_it_is_deleted() {
    let broker = Broker::start(4, &[]);
    let (api, mut client) = (broker.api(), broker.client());
    // As rabbitmqadmin sends them.
    let exchange = json!({"type": "topic", "durable": "true", "internal": "false"});
    assert_eq!(api.put("/api/exchanges/%2F/x", exchange.clone()).status, 201);
    assert_eq!(api.put("/api/exchanges/%2F/x", exchange).status, 204);
    api.put("/api/queues/%2F/q", json!({"durable": "true", "arguments": {"x-max-length": 2}}));
    api.request("PUT", "/api/queues/%2F/q", &json!({})).refused(400, "inequivalent arg 'durable'");
    api.post("/api/bindings/%2F/e/x/q/q", json!({"routing_key": "a.#"}));
    (0..3).for_each(|_| client.publish("x", "a.b", TRANSIENT, b"hello"));
    assert_eq!(client.depth("q"), 2);

    api.send("DELETE", "/api/queues/%2F/q?if-empty=true", b"").refused(400, "not empty");
    api.send("DELETE", "/api/exchanges/%2F/x?if-unused=true", b"").refused(400, "in use");
    api.delete("/api/queues/%2F/q/contents");
    assert_eq!(client.depth("q"), 0);
    for path in ["/api/queues/%2F/q?if-empty=true", "/api/exchanges/%2F/x?if-unused=true"] {
        api.delete(path);
        api.send("DELETE", path, b"").refused(404, "Not Found");
    }
}

#[test]
fn a_binding_is_found_again_by_its_location_and_by_its_properties_key() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    api.put("/api/queues/%2F/q", json!({}));
    let between = "/api/bindings/%2F/e/amq.headers/q";
    let tables = [json!({}), json!({"b": [1, {"c": null}], "a": 1.5}), json!({"a": "é"})];
    let mut locations = Vec::new();
    for key in ["", "~", "a b+c/%41.#", "ключ"] {
        for arguments in &tables {
            let body = json!({"routing_key": key, "arguments": arguments});
            let response = api.post(&format!("{between}/q"), body);
            let location = format!("{between}/{}", response.header("location").unwrap());
            let found = api.get(&location);
            assert_eq!((&found["routing_key"], &found["arguments"]), (&json!(key), arguments));
            let properties = segment(found["properties_key"].as_str().unwrap());
            assert_eq!(api.get(&format!("{between}/q/{properties}")), found);
            locations.push(location);
        }
    }
    for location in locations {
        api.delete(&location);
        assert_eq!(api.status(&location), 404);
    }
    assert_eq!(column(&api.get("/api/queues/%2F/q/bindings"), "source"), json!([""]));
    assert_eq!(api.get("/api/exchanges/%2F//bindings/source/"), api.get("/api/bindings"));
}

#[test]
fn names_may_have_slashes_spaces_and_any_script() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    for name in ["a/b", "a b+c", "100%", "?#&", "队列 🐇", "..", "<script>\""] {
        let it = segment(name);
        api.put(&format!("/api/vhosts/{it}"), Value::Null);
        api.put(&format!("/api/users/{it}"), json!({"password": "pä:ss", "tags": "management"}));
        api.put(&format!("/api/queues/{it}/{it}"), json!({}));
        let binding = &api.get(&format!("/api/queues/{it}/{it}/bindings"))[0];
        assert_eq!([&binding["vhost"], &binding["destination"]], [name, name]);
        assert_eq!(api.user(name, "pä:ss").get("/api/whoami")["name"], name);
    }
    let long = format!("/api/queues/%2F/{}", "q".repeat(256));
    api.send("PUT", &long, b"").refused(400, "name: 256 bytes is over the limit");
    assert_eq!(api.status("/api/vhosts/%FF"), 400);
}

#[test]
fn a_list_is_filtered_sorted_paged_and_cut_to_its_columns() {
    let broker = Broker::start(1, &[]);
    let api = broker.api();
    let vhost =
        |n: usize| json!({"name": format!("v{n:02}"), "description": format!("{}", 99 - n)});
    api.post("/api/definitions", json!({"vhosts": Vec::from_iter((0..25).map(vhost))}));
    let names = |query: &str| column(&api.get(&format!("/api/vhosts?{query}"))["items"], "name");
    assert_eq!(names("page=2&page_size=3"), json!(["v02", "v03", "v04"]));
    assert_eq!(names("page=2&page_size=2&sort=name&sort_reverse=true"), json!(["v22", "v21"]));
    assert_eq!(names("page=2&page_size=2&name=v&sort=metadata.description"), json!(["v22", "v21"]));
    assert_eq!(names("page=1&name=%5EV.4%24&use_regex=true"), json!(["v04", "v14", "v24"]));
    assert_eq!(names("page=1&name=v.4"), json!([]));
    assert_eq!(names("page=14&page_size=2"), json!([]));
    assert_eq!(
        api.get("/api/vhosts?page=4&page_size=3&name=V1&columns=name,metadata.description"),
        json!({
            "total_count": 26, "filtered_count": 10, "item_count": 1,
            "page": 4, "page_size": 3, "page_count": 4,
            "items": [{"name": "v19", "metadata": {"description": "80"}}],
        })
    );
    let picked =
        api.get("/api/vhosts/v01?columns=metadata.tags,name.x,,metadata,absent.x,metadata");
    assert_eq!(picked.as_object().unwrap().len(), 2);
    assert_eq!([&picked["name"], &picked["metadata"]["description"]], ["v01", "98"]);
    for (query, reason) in [
        ("page=0", "page must be"),
        ("page=1&page_size=501", "page_size from 1 to 500"),
        ("page=18446744073709551615", "out of range"),
        ("page=1&name=(&use_regex=true", "name: "),
        ("page=1&name=(a%7B999%7D)%7B999%7D&use_regex=true", "size limit"),
        (&format!("page=1&name={}", "a".repeat(1025)), "longer than 1024 bytes"),
    ] {
        api.send("GET", &format!("/api/vhosts?{query}"), b"").refused(400, reason);
    }
}

#[test]
fn a_changed_password_or_tag_holds_from_the_next_request() {
    let broker = Broker::start(1, &[]);
    let api = broker.api();
    api.put("/api/users/ann", json!({"password": "one", "tags": "monitoring, x"}));
    assert_eq!(api.user("ann", "one").get("/api/whoami")["tags"], json!(["monitoring", "x"]));
    let hash = api.get("/api/auth/hash_password/two")["ok"].take();
    api.put("/api/users/ann", json!({"password_hash": hash, "tags": ["protected"]}));
    api.user("ann", "one").send("GET", "/api/whoami", b"").refused(401, "Not_Authorized");
    api.user("ann", "two").send("GET", "/api/whoami", b"").refused(401, "Not management user");
    assert_eq!(column(&api.get("/api/users/without-permissions"), "name"), json!(["ann"]));
    let both = json!({"users": ["guest", "ann"]});
    api.request("POST", "/api/users/bulk-delete", &both).refused(400, "Protected");
    assert_eq!(column(&api.get("/api/users"), "name"), json!(["ann", "guest"]));
}

#[test]
fn the_health_checks_report_an_alarm_and_the_listeners() {
    let broker = Broker::start(2, &["--disk-free-limit", "1000PB"]);
    let alarms = broker.api().send("GET", "/api/health/checks/alarms", b"");
    assert_eq!(
        (alarms.status, column(&alarms.json()["alarms"], "resource")),
        (503, json!(["disk"]))
    );
    broker.api().get(&format!("/api/health/checks/port-listener/{}", broker.amqp.port()));
    assert_eq!(broker.api().status("/api/health/checks/protocol-listener/mqtt"), 503);
}

#[test]
fn a_health_check_names_a_certificate_that_is_about_to_expire() {
    let authority = crate::support::tls::Authority::new();
    let broker = authority.broker(1, &[]);
    let check = "/api/health/checks/certificate-expiration";
    broker.api().get(&format!("{check}/1/days"));
    let late = broker.api().send("GET", &format!("{check}/9000/years"), b"");
    late.refused(503, "Certificates expiring");
    assert!(std::fs::exists(late.json()["expired"][0]["certfile"].as_str().unwrap()).unwrap());
}

#[test]
fn a_protected_vhost_is_not_deleted_until_that_is_lifted() {
    let (mut first, second) = (Broker::start(1, &[]), Broker::start(1, &[]));
    let (path, protection) = ("/api/vhosts/v", "/api/vhosts/v/deletion/protection");
    first.api().put(path, json!({"protected_from_deletion": true}));
    first.api().put(path, json!({"description": "changed"}));
    first.kill();
    first.restart(1, &[]);
    second.api().post("/api/definitions", first.api().get("/api/definitions"));
    for api in [first.api(), second.api()] {
        api.send("DELETE", path, b"").refused(412, "protected");
        api.delete(protection);
        assert_eq!(api.get(path)["protected_from_deletion"], false);
        api.post(protection, json!({}));
        api.send("DELETE", path, b"").refused(412, "protected");
        api.delete(protection);
        api.delete(path);
    }
}
