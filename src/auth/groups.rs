//! What the groups of a directory grant, as the operator's file has it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use crate::amqp::Fault;
use crate::catalog::{Grants, Pattern, Permission, TopicPermission, User, VhostGrant};

/// As a group it stands for every user of the directory, and as a vhost for every vhost.
const ANY: &str = "*";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Groups {
    #[serde(default, rename = "group")]
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    dn: String,
    tags: Vec<String>,
    vhosts: Vec<String>,
    configure: String,
    write: String,
    read: String,
    #[serde(rename = "topic")]
    topics: Vec<TopicRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicRule {
    exchange: String,
    write: String,
    read: String,
}

impl Rule {
    fn patterns(&self) -> impl Iterator<Item = &String> {
        let topics = self.topics.iter().flat_map(|topic| [&topic.write, &topic.read]);
        [&self.configure, &self.write, &self.read].into_iter().chain(topics)
    }
}

impl Groups {
    pub fn parse(text: &str) -> Result<Self, String> {
        let groups: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        for (number, rule) in (1..).zip(&groups.rules) {
            let has_patterns = [&rule.configure, &rule.write, &rule.read] != [""; 3];
            let problem = if rule.dn != ANY && !rule.dn.contains('=') {
                "dn must be a distinguished name, or \"*\"".to_owned()
            } else if rule.vhosts.is_empty() && (has_patterns || !rule.topics.is_empty()) {
                "it has permissions, but no vhosts for them".to_owned()
            } else if rule.patterns().any(|pattern| pattern.contains("{vhost}")) {
                // One grant may serve every vhost.
                "a pattern here cannot use {vhost}".to_owned()
            } else if let Err(fault) = grant("name", ANY, &[rule]) {
                fault.text
            } else {
                continue;
            };
            return Err(format!("group {number}: {problem}"));
        }
        Ok(groups)
    }

    /// The groups that the directory has to be asked about.
    pub fn names(&self) -> BTreeSet<&str> {
        self.rules.iter().map(|rule| &*rule.dn).filter(|dn| *dn != ANY).collect()
    }

    /// A user who has all that any of these groups grants.
    pub fn user(&self, name: &str, member_of: &BTreeSet<Box<str>>) -> Result<User, Fault> {
        let applies = |rule: &&Rule| rule.dn == ANY || member_of.contains(&*rule.dn);
        let rules = Vec::from_iter(self.rules.iter().filter(applies));
        let tags = BTreeSet::from_iter(rules.iter().flat_map(|rule| rule.tags.iter().cloned()));
        let mut grants = Grants::default();
        for vhost in BTreeSet::from_iter(rules.iter().flat_map(|rule| &rule.vhosts)) {
            let covers = |rule: &&Rule| rule.vhosts.iter().any(|it| it == vhost || it == ANY);
            let granted =
                grant(name, vhost, &Vec::from_iter(rules.iter().copied().filter(covers)))?;
            match vhost == ANY {
                true => grants.elsewhere = Some(granted),
                false => _ = grants.by_vhost.insert(vhost.as_str().into(), granted),
            }
        }
        let (name, tags) = (name.into(), tags.into_iter().collect());
        Ok(User { name, tags, grants: Some(grants.into()), ..User::default() })
    }
}

fn grant(name: &str, vhost: &str, rules: &[&Rule]) -> Result<VhostGrant, Fault> {
    let any_of = |texts: Vec<&String>| {
        let patterns = texts.into_iter().map(|text| Pattern::expand(text, &[("username", name)]));
        patterns.collect::<Result<_, _>>().map(Pattern::any_grant)
    };
    let of_rules = |part: fn(&Rule) -> &String| any_of(rules.iter().map(|it| part(it)).collect());
    let (user, vhost): (Arc<str>, Arc<str>) = (name.into(), vhost.into());
    let mut by_exchange = BTreeMap::<&str, (Vec<_>, Vec<_>)>::new();
    for topic in rules.iter().flat_map(|rule| &rule.topics) {
        by_exchange.entry(&topic.exchange).or_default().extend([(&topic.write, &topic.read)]);
    }
    let topics = by_exchange.into_iter().map(|(exchange, (write, read))| {
        let (user, vhost, exchange) = (user.clone(), vhost.clone(), exchange.into());
        let (write, read) = (any_of(write)?, any_of(read)?);
        Ok(Arc::new(TopicPermission { user, vhost, exchange, write, read }))
    });
    let topics = topics.collect::<Result<_, Fault>>()?;
    let configure = of_rules(|rule| &rule.configure)?;
    let (write, read) = (of_rules(|rule| &rule.write)?, of_rules(|rule| &rule.read)?);
    Ok(VhostGrant { permission: Permission { user, vhost, configure, write, read }.into(), topics })
}
