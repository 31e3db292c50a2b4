//! What a user's tags allow in the management API.

use crate::catalog::{User, Vhost};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// May use the API, in the vhosts that it may enter.
    Management,
    /// May also set policies and parameters in those.
    Policymaker,
    /// May also look at every vhost, connection and node.
    Monitoring,
    Administrator,
}

impl Role {
    pub fn tag(self) -> &'static str {
        match self {
            Self::Management => "management",
            Self::Policymaker => "policymaker",
            Self::Monitoring => "monitoring",
            Self::Administrator => "administrator",
        }
    }

    /// Whether the user has its tag, or that of a role which includes it.
    pub fn is_held_by(self, user: &User) -> bool {
        let including: &[Self] = match self {
            Self::Management => &[Self::Policymaker, Self::Monitoring, Self::Administrator],
            _ => &[Self::Administrator],
        };
        including.iter().chain([&self]).any(|role| user.has_tag(role.tag()))
    }
}

/// Whether the user has permissions there, even if they match nothing.
pub fn may_enter(user: &User, vhost: &Vhost) -> bool {
    user.permission(vhost).is_some()
}

pub fn may_see(user: &User, vhost: &Vhost) -> bool {
    Role::Monitoring.is_held_by(user) || may_enter(user, vhost)
}
