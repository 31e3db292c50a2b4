//! What the admin UI needs of the server. `tests/ui` drives the UI itself.

use serde_json::{Value, json};

use crate::support::{Broker, Http};

fn session(api: &Http) -> Http {
    let token = api.post("/api/session", Value::Null).json()["token"].take();
    api.header("Authorization", &format!("Bearer {}", token.as_str().unwrap()))
}

#[test]
fn the_files_need_no_login_and_are_sent_only_when_they_have_changed() {
    let broker = Broker::start(1, &[]);
    let browser = Http::anonymous(broker.http).header("Host", "behind.a.proxy");
    let page = browser.send("GET", "/", b"").success();
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.contains("script-src 'self';") && policy.contains("frame-ancestors 'none'"));
    assert_eq!(page.header("cache-control"), Some("no-cache"));
    let again = browser.header("If-None-Match", page.header("etag").unwrap());
    assert_eq!(again.status("/ui/main.js"), 304);
    assert_eq!(browser.header("If-None-Match", "\"older\"").status("/ui/main.js"), 200);
    assert_eq!(browser.status("/ui/../mod.rs"), 404);
}

#[test]
fn a_token_ends_with_a_logout_a_new_password_or_its_user() {
    let broker = Broker::start(1, &[]);
    let api = broker.api();
    let put =
        |password| api.put("/api/users/ann", json!({"password": password, "tags": "monitoring"}));
    put("one");
    let [first, second] = [(); 2].map(|()| session(&api.user("ann", "one")));
    first.request("POST", "/api/session", &Value::Null).refused(400, "not with a token");
    first.delete("/api/session");
    let refusal = first.send("GET", "/api/whoami", b"");
    assert_eq!((refusal.status, refusal.header("www-authenticate")), (401, None));

    let hash = api.get("/api/users/ann")["password_hash"].take();
    let demoted = json!({"password_hash": hash, "tags": "management"});
    api.put("/api/users/ann", demoted);
    assert_eq!((second.status("/api/whoami"), second.status("/api/nodes")), (200, 401));
    put("two");
    assert_eq!(second.status("/api/whoami"), 401);

    let (third, copy) = (session(&api.user("ann", "two")), api.get("/api/users/ann"));
    api.delete("/api/users/ann");
    api.put("/api/users/ann", copy);
    assert_eq!(third.status("/api/whoami"), 401);
}

#[test]
fn a_user_with_many_tokens_loses_only_its_own_oldest() {
    let broker = Broker::start(1, &[]);
    broker.api().put("/api/users/ann", json!({"password": "one", "tags": "management"}));
    let other = session(&broker.api());
    let own = Vec::from_iter((0..33).map(|_| session(&broker.api().user("ann", "one"))));
    assert_eq!([&other, &own[0], &own[1]].map(|it| it.status("/api/whoami")), [200, 401, 200]);
}

#[test]
fn bindings_are_searched_sorted_and_paged() {
    let broker = Broker::start(2, &[]);
    let api = broker.api();
    for (queue, key) in [("a", "z.red"), ("b", "y.blue"), ("red", "x"), ("%FF..", "w")] {
        api.put(&format!("/api/queues/%2F/{queue}"), json!({}));
        api.post(&format!("/api/bindings/%2F/e/amq.topic/q/{queue}"), json!({"routing_key": key}));
    }
    let destinations = |query: &str| {
        let page = api.get(&format!("/api/bindings?implied=false&{query}"));
        Value::from_iter(
            page["items"].as_array().unwrap().iter().map(|it| it["destination"].clone()),
        )
    };
    assert_eq!(destinations("page=1"), json!(["..", "a", "b", "red"]));
    assert_eq!(destinations("page=1&search=RED"), json!(["a", "red"]));
    assert_eq!(destinations("page=2&page_size=2&sort=routing_key"), json!(["b", "a"]));
    assert_eq!(
        destinations("page=1&page_size=1&sort=destination&sort_reverse=true"),
        json!(["red"])
    );
}
