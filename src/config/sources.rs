//! Layers the file, the environment and the flags over the defaults, in that order.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::values::nearest;
use super::{Config, SETTINGS, Setting};

/// Names the file when `--config` does not.
pub const CONFIG_VARIABLE: &str = "SHARDMQ_CONFIG";

/// These are for `shardmq ctl`, which may share an environment with the broker.
const CTL_PREFIX: &str = "SHARDMQ_CTL_";

/// RabbitMQ's variables and the keys that they set. Ours override them.
const RABBITMQ_VARIABLES: [(&str, &str); 3] = [
    ("RABBITMQ_DEFAULT_USER", "default_user"),
    ("RABBITMQ_DEFAULT_PASS", "default_pass"),
    ("RABBITMQ_DEFAULT_VHOST", "default_vhost"),
];

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration file {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("{place}: {reason}")]
    Malformed { place: String, reason: String },
    #[error("{name} is not a setting; the nearest is {nearest}")]
    Unknown { name: String, nearest: String },
    #[error("{name} cannot be {value}: expected {expected}")]
    BadValue { name: String, value: String, expected: String },
}

/// Where settings come from, handed in so that loading reads no process state.
#[derive(Default)]
pub struct Sources {
    /// The value of `--config`.
    pub file: Option<PathBuf>,
    /// The whole environment.
    pub variables: Vec<(OsString, OsString)>,
    pub flags: Vec<(&'static Setting, String)>,
}

impl Sources {
    pub fn load(&self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        if let Some(path) = self.file.as_deref().or(self.variable(CONFIG_VARIABLE).map(Path::new)) {
            config.apply_file(path)?;
        }
        for (name, key) in RABBITMQ_VARIABLES {
            if let Some(value) = self.variable(name) {
                config.apply_variable(by_key(key).expect("the key exists"), name, value)?;
            }
        }
        for (name, value) in &self.variables {
            let name = name.to_string_lossy();
            if !name.starts_with("SHARDMQ_")
                || name.starts_with(CTL_PREFIX)
                || name == CONFIG_VARIABLE
            {
                continue;
            }
            if let Some(setting) = SETTINGS.iter().find(|setting| setting.variable() == name) {
                config.apply_variable(setting, &name, value)?;
            } else if !is_service_link(&name, value) {
                let names = SETTINGS.iter().map(Setting::variable).chain([CONFIG_VARIABLE.into()]);
                let nearest = nearest(&name, names);
                return Err(ConfigError::Unknown { name: format!("the variable {name}"), nearest });
            }
        }
        for (setting, value) in &self.flags {
            config.apply(setting, format!("--{}", setting.flag()), value)?;
        }
        Ok(config)
    }

    fn variable(&self, wanted: &str) -> Option<&OsString> {
        self.variables.iter().find(|(name, _)| name == wanted).map(|(_, value)| value)
    }
}

impl Config {
    fn apply(&mut self, setting: &Setting, name: String, value: &str) -> Result<(), ConfigError> {
        (setting.apply)(self, value).map_err(|expected| {
            let value = match value {
                "" => "empty".into(),
                _ if setting.is_secret() => "that".into(),
                _ => format!("{value:?}"),
            };
            ConfigError::BadValue { name, value, expected }
        })
    }

    fn apply_variable(
        &mut self,
        setting: &Setting,
        name: &str,
        value: &OsString,
    ) -> Result<(), ConfigError> {
        let value = value.to_str().ok_or_else(|| malformed(name, "the value is not UTF-8"))?;
        self.apply(setting, name.into(), value)
    }

    fn apply_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let bytes =
            fs::read(path).map_err(|error| ConfigError::Unreadable { path: path.into(), error })?;
        let (text, _, garbled) = encoding_rs::UTF_8.decode(&bytes);
        let place = |offset: usize| {
            let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
            format!("{}, line {line}", path.display())
        };
        if garbled {
            let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            return Err(malformed(&place(offset), "the text is not UTF-8; save the file as UTF-8"));
        }
        // The parser's own rendering quotes the line, which may hold the password.
        let table = DeTable::parse(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let reason = format!("not valid TOML: {}", error.message());
            malformed(&place(offset), &format!("{reason}\nWrite each setting as key = \"value\"."))
        })?;
        for (key, value) in table.get_ref() {
            let name = format!("{}: {}", place(key.span().start), key.get_ref().escape_debug());
            let Some(value) = spelling(&text, value) else {
                return Err(malformed(&name, "settings are plain keys, outside any [section]"));
            };
            let Some(setting) = by_key(key.get_ref()) else {
                let nearest = nearest(key.get_ref(), SETTINGS.iter().map(|setting| setting.key));
                return Err(ConfigError::Unknown { name, nearest: nearest.into() });
            };
            self.apply(setting, name, &value)?;
        }
        Ok(())
    }
}

/// A TOML value as a flag would spell it. Numbers stay as written, so version 4.10 is not 4.1.
fn spelling(source: &str, value: &Spanned<DeValue>) -> Option<String> {
    match value.get_ref() {
        DeValue::Table(_) => None,
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Array(items) => {
            let items: Option<Vec<_>> = items.iter().map(|item| spelling(source, item)).collect();
            Some(items?.join(","))
        }
        _ => Some(source[value.span()].to_owned()),
    }
}

/// Kubernetes gives every pod variables such as `SHARDMQ_SERVICE_HOST` and `SHARDMQ_PORT_5672_TCP`
/// for each service whose name starts with `shardmq`. They are not misspelt settings.
fn is_service_link(name: &str, value: &OsString) -> bool {
    ["_SERVICE_HOST", "_SERVICE_PORT", "_PORT_"].iter().any(|part| name.contains(part))
        || name.ends_with("_PORT") && value.to_string_lossy().contains("://")
}

fn by_key(key: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.key == key)
}

fn malformed(place: &str, reason: &str) -> ConfigError {
    ConfigError::Malformed { place: place.into(), reason: reason.into() }
}
