//! Links over TLS.

use serde_json::json;

use crate::start;
use crate::support::tls::Authority;

#[test]
fn a_link_verifies_its_peer_unless_told_not_to_and_can_log_in_by_certificate() {
    let authority = Authority::new();
    let ca = authority.path("ca.pem");
    let flags =
        ["--tls-client-ca", &ca, "--tls-client-cert=optional", "--tls-login-from=common_name"];
    let (here, there) = (start(), authority.broker(2, &flags));
    there.api().put("/api/users/site", json!({"password_hash": "", "tags": ""}));
    there
        .api()
        .put("/api/permissions/%2F/site", json!({"configure": ".*", "write": ".*", "read": ".*"}));
    let site = authority.issue("site", Vec::new());
    let certificate = authority.save("site.pem", site.certificate.pem());
    let key = authority.save("site.key", site.key.serialize_pem());
    let try_with = |query: &str, field, text| {
        here.set_shovel(json!({"dest-uri": format!("amqps://{}?{query}", there.amqps.unwrap())}));
        here.await_first("shovels", field, text);
    };
    try_with("", "reason", "UnknownIssuer");
    try_with(
        &format!("cacertfile={ca}&server_name_indication=other"),
        "reason",
        "not valid for name",
    );
    try_with(&format!("cacertfile={ca}.missing"), "reason", "for cacertfile");
    try_with("verify=verify_none", "state", "running");
    let by_certificate =
        format!("cacertfile={ca}&certfile={certificate}&keyfile={key}&auth_mechanism=external");
    try_with(&by_certificate, "state", "running");
    there.await_first("connections", "user", "site");
    here.publish_numbers("", "from", 0..5000);
    assert_eq!(there.consumer("to").numbers(5000), Vec::from_iter(0..5000));
}
