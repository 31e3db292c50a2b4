//! A configuration file that explains every setting.

use super::{SETTINGS, Setting};

const HEAD: &str = "\
# The settings of shardmq, which reads them when it starts.
#
# A key behind a # shows its default. A flag such as --data-dir, or a variable such as
# SHARDMQ_DATA_DIR, overrides the key.
";

/// The `chosen` values are in force, and each other setting is a comment with its default.
pub fn sample(chosen: &[(&Setting, String)]) -> String {
    let entry = |setting: &Setting| {
        let (mark, value) = match chosen.iter().find(|(it, _)| it.key == setting.key) {
            Some((_, value)) => ("", value.as_str()),
            None => ("#", setting.default),
        };
        format!("\n# {}\n{mark}{} = {}\n", setting.help(), setting.key, toml::Value::from(value))
    };
    let groups = SETTINGS.chunk_by(|a, b| a.group == b.group).map(|group| {
        format!("\n\n## {}\n{}", group[0].group, String::from_iter(group.iter().map(entry)))
    });
    HEAD.to_owned() + &groups.collect::<String>()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Sources};

    fn load(text: &str) -> Config {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Sources { file: Some(file.path().into()), ..Sources::default() }.load().unwrap()
    }

    #[test]
    fn each_key_that_is_a_comment_shows_its_default() {
        let text = sample(&[]);
        let keys = text.lines().filter_map(|line| line.strip_prefix('#'));
        let keys: Vec<_> = keys.filter(|line| line.starts_with(char::is_alphabetic)).collect();
        assert_eq!(keys.len(), SETTINGS.len());
        assert_eq!(load(&keys.join("\n")), Config::default());
    }

    #[test]
    fn only_a_chosen_value_is_in_force() {
        let folder = "/srv/a \"b\" \\c";
        let setting = SETTINGS.iter().find(|setting| setting.key == "data_dir").unwrap();
        let text = sample(&[(setting, folder.into())]);
        assert_eq!(load(&text), Config { data_dir: folder.into(), ..Config::default() });
    }
}
