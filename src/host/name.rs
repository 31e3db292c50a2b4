//! What this machine is called.

use std::net::IpAddr;

use crate::config::Config;

pub fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether this is an address, or a name that no stranger can have pointed at this machine.
pub fn is_own_name(host: &str, config: &Config) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || host.eq_ignore_ascii_case(&name())
        || config.http_hosts.iter().any(|listed| listed.eq_ignore_ascii_case(host))
}
