//! The settings, as plain data.
//!
//! One row of the table below gives a setting its field, its flag, its `SHARDMQ_*` variable, its
//! TOML key, its default and its help. `sources` layers those, and `values` parses their text.

mod sample;
mod sources;
#[cfg(test)]
mod tests;
mod values;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use sample::sample;
pub use sources::{CONFIG_VARIABLE, ConfigError, Sources};
pub use values::{AuthBackend, ClientCert, LogFormat, LoginFrom, Secret, core_list};
use values::{address, auto, duration, heartbeat, number, off, size, text};

pub const MAX_SHARDS: usize = 1024;

/// How one field of [`Config`] is named, described and set.
pub struct Setting {
    /// The TOML key, from which the flag and the variable are derived.
    pub key: &'static str,
    /// The heading that it is listed under.
    pub group: &'static str,
    /// What stands for the value in the help.
    pub placeholder: &'static str,
    pub default: &'static str,
    help: &'static str,
    apply: fn(&mut Config, &str) -> Result<(), String>,
}

impl Setting {
    /// The long flag, without its dashes.
    pub fn flag(&self) -> String {
        self.key.replace('_', "-")
    }

    pub fn variable(&self) -> String {
        format!("SHARDMQ_{}", self.key.to_uppercase())
    }

    pub fn help(&self) -> &'static str {
        self.help.trim()
    }

    /// Whether the value must stay out of help and error messages.
    pub fn is_secret(&self) -> bool {
        self.placeholder == "PASSWORD"
    }
}

macro_rules! settings {
    ($([$group:literal] $(
        $(#[doc = $help:literal])+
        $key:ident: $type:ty = $default:literal, $placeholder:literal, $parse:expr;
    )+)+) => {
        /// Every setting, resolved. `None` leaves the choice to what the host offers.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Config {
            $($($(#[doc = $help])+ pub $key: $type,)+)+
        }

        impl Default for Config {
            fn default() -> Self {
                Self { $($($key: $parse($default).expect("a default is valid"),)+)+ }
            }
        }

        pub static SETTINGS: &[Setting] = &[$($(Setting {
            key: stringify!($key),
            group: $group,
            placeholder: $placeholder,
            default: $default,
            help: concat!($($help),+),
            apply: |config, value| $parse(value).map(|parsed| config.$key = parsed),
        },)+)+];
    };
}

settings! {
    ["The process"]
    /// The folder that holds definitions and messages
    data_dir: PathBuf = "shardmq-data", "DIR", text;
    /// How many shards to run; auto is one per core
    shards: Option<usize> = "auto", "N", auto(number(1..=MAX_SHARDS));
    /// The cores to pin shards to, such as 0-3,6; auto is all that the process may use
    cores: Option<Vec<usize>> = "auto", "LIST", auto(core_list);
    /// The most memory to hold, such as 512MiB; auto is 60% of what the process may use
    memory_limit: Option<u64> = "auto", "SIZE", auto(size(1 << 20..=u64::MAX));
    /// Publishers are blocked while the data folder's disk has less than this free
    disk_free_limit: u64 = "50MB", "SIZE", size(0..=u64::MAX);
    /// How to write the log: text or json
    log_format: LogFormat = "text", "FORMAT", values::log_format;
    /// The least severe events to log: error, warn, info, debug or trace
    log_level: tracing::Level = "info", "LEVEL", values::log_level;
    /// How long a shard polls before it sleeps, while work keeps coming that soon; 0 never polls
    spin: Duration = "25us", "TIME", duration(Duration::ZERO..=Duration::from_secs(1));

    ["Ports"]
    /// Where to listen for AMQP 0-9-1, or off; port 0 picks a free one
    amqp: Option<SocketAddr> = "127.0.0.1:5672", "ADDR:PORT", off(address);
    /// Where to listen for HTTP, or off; port 0 picks a free one
    http: Option<SocketAddr> = "127.0.0.1:15672", "ADDR:PORT", off(address);
    /// The names, besides localhost and this machine's, under which guest may use HTTP
    http_hosts: Vec<String> = "none", "LIST", values::host_names;
    /// Where to listen for AMQP over TLS, usually on port 5671
    amqps: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for HTTPS, usually on port 15671
    https: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for MQTT, usually on port 1883
    mqtt: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for MQTT over TLS, usually on port 8883
    mqtts: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for STOMP, usually on port 61613
    stomp: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for STOMP over TLS, usually on port 61614
    stomps: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for AMQP, MQTT and STOMP over WebSocket, usually on port 15674
    ws: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// Where to listen for those over WebSocket and TLS, usually on port 15673
    wss: Option<SocketAddr> = "off", "ADDR:PORT", off(address);
    /// The other sites whose pages may open a WebSocket, such as https://app.example.com, or *
    ws_origins: Vec<String> = "none", "LIST", values::origins;

    ["Clients"]
    /// The largest frame offered to clients, in bytes
    frame_max: u32 = "131072", "SIZE", size(4096..=u32::MAX);
    /// The most channels on one connection
    channel_max: u16 = "2047", "N", number(1..=u16::MAX);
    /// The heartbeat timeout offered to clients; 0 offers none
    heartbeat: Duration = "60s", "TIME", heartbeat;
    /// How long a new connection has to finish its handshake
    handshake_timeout: Duration = "10s", "TIME",
        duration(Duration::from_millis(1)..=Duration::from_secs(3600));
    /// How long a delivery may go unacknowledged before its channel is closed; 0 is no limit
    consumer_timeout: Duration = "30m", "TIME",
        duration(Duration::ZERO..=Duration::from_secs(365 * 86_400));
    /// The largest message body accepted
    max_message_size: u64 = "16MiB", "SIZE", size(1..=512 << 20);
    /// The product name announced to clients, some of which change behaviour on it
    product: String = "RabbitMQ", "NAME", text;
    /// The version announced to clients
    product_version: String = "4.2.0", "VERSION", text;

    ["MQTT and STOMP"]
    /// The user of an MQTT client that shows neither a name nor a certificate, or off
    mqtt_anonymous_user: Option<String> = "guest", "NAME", off(values::short_string);
    /// That user's password
    mqtt_anonymous_pass: Secret = "guest", "PASSWORD", text;
    /// The virtual host of an MQTT client that does not log in as VHOST:USER
    mqtt_vhost: String = "/", "NAME", values::short_string;
    /// The topic exchange behind MQTT's topics
    mqtt_exchange: String = "amq.topic", "NAME", values::short_string;
    /// The longest that an MQTT session outlives its connection, or off
    mqtt_max_session_expiry: Option<Duration> = "off", "TIME",
        off(duration(Duration::ZERO..=Duration::from_secs(100 * 365 * 86_400)));
    /// The most messages that an MQTT client is sent ahead of its acknowledgements
    mqtt_max_in_flight: u16 = "1024", "N", number(1..=16_384);
    /// The user of a STOMP client that names none, or off
    stomp_default_user: Option<String> = "guest", "NAME", off(values::short_string);
    /// That user's password
    stomp_default_pass: Secret = "guest", "PASSWORD", text;
    /// The virtual host of a STOMP client that names none
    stomp_default_vhost: String = "/", "NAME", values::short_string;
    /// The exchange behind STOMP's /topic destinations
    stomp_default_topic_exchange: String = "amq.topic", "NAME", values::short_string;
    /// Whether a STOMP NACK without a requeue header puts its message back
    stomp_default_nack_requeue: bool = "true", "BOOL", values::boolean;

    ["TLS"]
    /// The broker's certificate and then its intermediates, in PEM; SIGHUP reads it again
    tls_cert: Option<PathBuf> = "off", "FILE", off(text);
    /// That certificate's private key, in PEM
    tls_key: Option<PathBuf> = "off", "FILE", off(text);
    /// The authorities that clients' certificates are checked against, in PEM
    tls_client_ca: Option<PathBuf> = "off", "FILE", off(text);
    /// AMQP, MQTT and STOMP clients' certificates: required, optional or off; auto requires
    /// them if there is a CA
    tls_client_cert: Option<ClientCert> = "auto", "DEMAND", auto(values::client_cert);
    /// WebSocket clients' certificates; auto requires them if the other clients' are, and is else off
    wss_client_cert: Option<ClientCert> = "auto", "DEMAND", auto(values::client_cert);
    /// HTTPS clients' certificates: required, optional or off
    https_client_cert: ClientCert = "off", "DEMAND", values::client_cert;
    /// What names the user in an EXTERNAL login: off, distinguished_name, common_name, or an
    /// alternative name of type dns, ip, email, uri or other_name
    tls_login_from: Option<LoginFrom> = "off", "FIELD", values::login_from;
    /// Which of the alternative names of that type, counting from 0
    tls_login_san_index: usize = "0", "N", number(0..=1000);

    ["LDAP"]
    /// Who checks logins: any of internal, ldap and ldap+internal
    auth_backends: Vec<AuthBackend> = "internal", "LIST", values::auth_backends;
    /// The LDAP servers, each a host or HOST:PORT; the next is tried if one fails
    auth_ldap_servers: Vec<String> = "none", "LIST", values::words;
    /// The port of those that name none; auto is 389, or 636 with auth_ldap_use_ssl
    auth_ldap_port: Option<u16> = "auto", "N", auto(number(1..=u16::MAX));
    /// Whether to connect with LDAPS
    auth_ldap_use_ssl: bool = "false", "BOOL", values::boolean;
    /// Whether to connect with StartTLS
    auth_ldap_use_starttls: bool = "false", "BOOL", values::boolean;
    /// The authorities that vouch for the servers, in PEM; auto is the host's own
    auth_ldap_ssl_cacertfile: Option<PathBuf> = "auto", "FILE", auto(text);
    /// Whether passwords may go to another host without TLS
    auth_ldap_allow_plain: bool = "false", "BOOL", values::boolean;
    /// A user's DN, with ${username} in place of the name
    auth_ldap_user_dn_pattern: Option<String> = "off", "DN", off(text);
    /// Where to search for users, if there is no pattern
    auth_ldap_dn_lookup_base: Option<String> = "off", "DN", off(text);
    /// The attribute that holds a user's name in that search, such as uid
    auth_ldap_dn_lookup_attribute: Option<String> = "off", "NAME", off(text);
    /// The broker's own account, with which it reads users and groups
    auth_ldap_dn_lookup_bind_user_dn: Option<String> = "off", "DN", off(text);
    /// That account's password
    auth_ldap_dn_lookup_bind_password: Option<Secret> = "off", "PASSWORD", off(text);
    /// Without that account, what a user binds as for the search, with ${username}
    auth_ldap_user_bind_pattern: Option<String> = "off", "PATTERN", off(text);
    /// A TOML file of the tags, virtual hosts and permissions that groups grant
    auth_ldap_groups: Option<PathBuf> = "off", "FILE", off(text);
    /// What a user's group matches; auto tests member, uniqueMember and memberUid
    auth_ldap_group_filter: Option<String> = "auto", "FILTER", auto(text);
    /// How long a login waits for the servers in all
    auth_ldap_timeout: Duration = "5s", "TIME",
        duration(Duration::from_millis(1)..=Duration::from_secs(3600));
    /// The most connections to the servers at once
    auth_ldap_connection_pool_size: usize = "64", "N", number(1..=1024);
    /// How often the users who are logged in are looked up again
    auth_ldap_review_interval: Duration = "5m", "TIME",
        duration(Duration::from_millis(100)..=Duration::from_secs(86_400));
    /// How long an LDAP login is remembered; 0 remembers none
    auth_cache_ttl: Duration = "15s", "TIME",
        duration(Duration::ZERO..=Duration::from_secs(86_400));

    ["The first start"]
    /// A file of RabbitMQ's definitions to import at each start, in place of the three defaults below
    definitions: Option<PathBuf> = "off", "FILE", values::off(text);
    /// The administrator that a new data folder starts with
    default_user: String = "guest", "NAME", values::short_string;
    /// That administrator's password
    default_pass: Secret = "guest", "PASSWORD", text;
    /// The virtual host that a new data folder starts with
    default_vhost: String = "/", "NAME", values::short_string;
}
