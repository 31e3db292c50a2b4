use super::*;

fn load(file: &[u8], variables: &[(&str, &str)], flags: &[(&str, &str)]) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shardmq.toml");
    std::fs::write(&path, file).unwrap();
    let setting = |key| SETTINGS.iter().find(|setting| setting.key == key).unwrap();
    let sources = Sources {
        file: Some(path),
        variables: variables.iter().map(|(name, value)| (name.into(), value.into())).collect(),
        flags: flags.iter().map(|(key, value)| (setting(*key), value.to_string())).collect(),
    };
    let prefix = format!("{}/", folder.path().display());
    sources.load().map_err(|error| error.to_string().replace(&prefix, ""))
}

fn flag(key: &str, value: &str) -> Result<Config, String> {
    load(b"", &[], &[(key, value)])
}

#[test]
fn the_defaults_are_rabbitmqs() {
    let config = load(b"", &[], &[]).unwrap();
    assert_eq!((config.frame_max, config.channel_max), (131_072, 2047));
    assert_eq!((config.heartbeat.as_secs(), config.handshake_timeout.as_secs()), (60, 10));
    assert_eq!((config.max_message_size, config.disk_free_limit), (16 << 20, 50_000_000));
    assert_eq!(
        (config.shards, config.memory_limit, config.spin),
        (None, None, Duration::from_micros(25))
    );
}

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let file = b"shards = 1\nchannel_max = 1\nheartbeat = 1";
    let variables = [("SHARDMQ_SHARDS", "2"), ("SHARDMQ_CHANNEL_MAX", "2")];
    let config = load(file, &variables, &[("shards", "3")]).unwrap();
    assert_eq!((config.shards, config.channel_max, config.heartbeat.as_secs()), (Some(3), 2, 1));
}

#[test]
fn rabbitmqs_variables_rank_between_ours_and_the_file() {
    let variables = [
        ("SHARDMQ_DEFAULT_USER", "ours"),
        ("RABBITMQ_DEFAULT_USER", "theirs"),
        ("RABBITMQ_DEFAULT_VHOST", "theirs"),
    ];
    let config = load(b"default_vhost = 'file'", &variables, &[]).unwrap();
    assert_eq!((&*config.default_user, &*config.default_vhost), ("ours", "theirs"));
}

#[test]
fn a_variable_can_name_the_file() {
    let variables = vec![(CONFIG_VARIABLE.into(), "/nonexistent/a.toml".into())];
    let error = Sources { variables, ..Sources::default() }.load().unwrap_err().to_string();
    assert!(error.starts_with("cannot read the configuration file /nonexistent/a.toml"), "{error}");
}

#[test]
fn the_file_takes_numbers_strings_and_arrays() {
    let file =
        b"cores = [6, '0-2']\nframe_max = 65_536\nproduct_version = 4.10\nmemory_limit = '1.5 GiB'";
    let config = load(file, &[], &[]).unwrap();
    assert_eq!(config.cores, Some(vec![0, 1, 2, 6]));
    assert_eq!((config.frame_max, config.memory_limit), (65_536, Some(3 << 29)));
    assert_eq!(config.product_version, "4.10");
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}shards = 2\r\nproduct = \"Café\"\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [text.as_bytes(), &utf16] {
        let config = load(file, &[], &[]).unwrap();
        assert_eq!((config.shards, &*config.product), (Some(2), "Café"));
    }
    let error = load(b"\nproduct = 'Caf\xe9'", &[], &[]).unwrap_err();
    assert!(error.starts_with("shardmq.toml, line 2: the text is not UTF-8"), "{error}");
}

#[test]
fn a_misspelt_name_is_refused_with_the_nearest_one() {
    assert_eq!(
        load(b"\nmemory-limt = 1", &[], &[]).unwrap_err(),
        "shardmq.toml, line 2: memory-limt is not a setting; the nearest is memory_limit"
    );
    assert_eq!(
        load(b"", &[("SHARDMQ_HARTBEAT", "5")], &[]).unwrap_err(),
        "the variable SHARDMQ_HARTBEAT is not a setting; the nearest is SHARDMQ_HEARTBEAT"
    );
    assert!(load(b"[server]\nshards = 1", &[], &[]).unwrap_err().contains("[section]"));
}

#[test]
fn kubernetes_service_variables_are_not_settings() {
    let links = [
        ("SHARDMQ_SERVICE_HOST", "10.0.0.1"),
        ("SHARDMQ_SERVICE_PORT_AMQP", "5672"),
        ("SHARDMQ_PORT", "tcp://10.0.0.1:5672"),
        ("SHARDMQ_HTTP_PORT_15672_TCP_PROTO", "tcp"),
    ];
    assert_eq!(load(b"", &links, &[]), Ok(Config::default()));
    assert!(load(b"", &[("SHARDMQ_AMQP_PORT", "5673")], &[]).is_err());
}

#[test]
fn a_bad_value_is_refused_with_what_was_expected() {
    for (key, value, expected) in [
        ("shards", "0", "from 1 to 1024, or auto"),
        ("shards", "1025", "from 1 to 1024"),
        ("cores", "3-1", "such as 0-3,6"),
        ("cores", "0-99999999999", "such as 0-3,6"),
        ("memory_limit", "512", "at least 1.0 MiB"),
        ("memory_limit", "60%", "512MiB"),
        ("frame_max", "4095", "at least 4.0 KiB"),
        ("max_message_size", "513MiB", "at most 512.0 MiB"),
        ("heartbeat", "1500ms", "whole seconds"),
        ("heartbeat", "65536", "whole seconds"),
        ("handshake_timeout", "10000", "with its unit"),
        ("amqp", "5672", "an IP address and a port"),
        ("log_level", "warning", "the nearest is warn"),
    ] {
        let error = flag(key, value).unwrap_err();
        let start = format!("--{} cannot be {value:?}", key.replace('_', "-"));
        assert!(error.starts_with(&start) && error.contains(expected), "{error}");
    }
}

#[test]
fn the_password_is_never_shown() {
    let config = flag("default_pass", "hunter2").unwrap();
    assert_eq!(config.default_pass.expose(), "hunter2");
    assert!(!format!("{config:?}").contains("hunter2"));
    for file in ["default_pass = hunter2", "default_pass = \"hunter2", "default_pas = 'hunter2'"] {
        let error = load(file.as_bytes(), &[], &[]).unwrap_err();
        assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_reference_page_lists_every_setting_with_its_default() {
    let page = include_str!("../../docs/configuration.md");
    let table = page.split("\n## ").find(|section| section.starts_with("Settings")).unwrap();
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with("| `")).collect();
    assert_eq!(rows.len(), SETTINGS.len());
    for Setting { key, default, .. } in SETTINGS {
        let start = format!("| `{key}` | `{default}` |");
        assert!(rows.iter().any(|row| row.starts_with(&start)), "no row starts with {start}");
    }
}

#[test]
fn the_reference_pages_example_loads() {
    let page = include_str!("../../docs/configuration.md");
    let example = page.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    assert_eq!(load(example.as_bytes(), &[], &[]).unwrap().memory_limit, Some(4 << 30));
}
