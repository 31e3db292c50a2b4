//! Who may define a link, and how a link logs in to its own broker.

use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::access::IMPERSONATOR;
use super::identity::LOOPBACK_USER;
use super::{Access, Credentials, Identity, Resource, Right, Role};
use crate::amqp::{Fault, ReplyCode};
use crate::catalog::{LinkDef, LinkKind, LinkUri, Login, ShovelSource, Snapshot, User};

/// Who an administrator's link is. It is in no catalog, and may do anything in any vhost.
pub(super) static LINK_USER: LazyLock<Arc<User>> = LazyLock::new(|| {
    User { name: "(link)".into(), tags: vec![IMPERSONATOR.into()], ..User::default() }.into()
});

/// Made anew by each process, and sent only over socket pairs inside it.
static PASS: LazyLock<String> = LazyLock::new(|| {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the kernel has random numbers");
    STANDARD.encode(bytes)
});

/// The name and password that let a link in as that user, or with every right as nobody.
pub fn link_login(user: Option<&str>) -> (String, String) {
    (user.unwrap_or_default().into(), PASS.clone())
}

/// Whether these credentials came from [`link_login`].
pub(super) fn is_link_login(credentials: &Credentials) -> bool {
    credentials.password.ct_eq(PASS.as_bytes()).into()
}

/// Who such credentials stand for.
pub(super) fn link_identity(catalog: &Snapshot, credentials: &Credentials) -> Option<Identity> {
    match str::from_utf8(&credentials.user).ok()? {
        "" => Some(Identity::of(&LINK_USER)),
        name => catalog.user(name).map(Identity::of),
    }
}

/// Checks that a user may set a link. `will_enter` tells of vhosts that the same request opens to it.
///
/// This is the early answer. The link of a user who is no administrator also runs as that user.
pub fn check_link(
    catalog: &Snapshot,
    user: &Arc<User>,
    link: &LinkDef,
    will_enter: impl Fn(&str) -> bool,
) -> Result<(), Fault> {
    let is_administrator = Role::Administrator.is_held_by(user);
    let refusal = |key: &str, why: &str| {
        Fault::new(ReplyCode::PreconditionFailed, format!("{key}: user \"{}\" {why}", user.name))
    };
    if !is_administrator && !user.is_local() {
        // It would go on running after the directory had withdrawn its author's rights.
        return Err(refusal("link", "is a directory's, and needs the administrator tag for this"));
    }
    let check = |key: &str, uris: &[LinkUri], need: Option<(Right, Resource<'_>)>| {
        for uri in uris {
            if !is_administrator && let Some(why) = privilege(uri, &user.name) {
                return Err(refusal(key, why));
            }
            let name = &uri.endpoint.vhost;
            if !uri.is_local || uri.login == Login::Password || will_enter(name) {
                continue;
            }
            let vhost = catalog.vhost(name).filter(|vhost| super::may_enter(user, vhost));
            let vhost = vhost
                .ok_or_else(|| refusal(key, &format!("may not connect to vhost \"{name}\"")))?;
            if let Some((right, resource)) = need.filter(|_| !is_administrator) {
                let checked = Access::new(catalog, user, vhost).check(right, resource);
                checked.map_err(|fault| refusal(key, &format!("lacks a right: {}", fault.text)))?;
            }
        }
        Ok(())
    };
    match link.kind {
        LinkKind::Shovel => {
            let shovel = link.shovel()?;
            let source = match &shovel.source {
                ShovelSource::Queue(name) => Resource::Queue(name.as_bytes()),
                ShovelSource::Exchange { name, .. } => Resource::Exchange(name.as_bytes()),
            };
            check("src-uri", &shovel.from.uris, Some((Right::Read, source)))?;
            let exchange = shovel.address().0.map(|name| Resource::Exchange(name.as_bytes()));
            check("dest-uri", &shovel.to.uris, exchange.map(|it| (Right::Write, it)))
        }
        LinkKind::Upstream => {
            let upstream = link.upstream()?;
            if upstream.trusts_user_id && !is_administrator && !user.has_tag(IMPERSONATOR) {
                return Err(refusal("trust-user-id", "may not publish in the name of others"));
            }
            check("uri", &upstream.uris, None)
        }
        LinkKind::Memo | LinkKind::Leftover => Ok(()),
        // These would turn the login of somebody else's upstream to another use.
        LinkKind::UpstreamSet => {
            let members = link.value.as_array().map_or(&[][..], Vec::as_slice);
            let is_set = |key: &&str| members.iter().any(|member| member.get(key).is_some());
            match ["exchange", "queue", "trust-user-id"].into_iter().find(is_set) {
                Some(key) if !is_administrator => Err(refusal(key, "may not override it in a set")),
                _ => Ok(()),
            }
        }
    }
}

/// What a URI asks for that only an administrator may have.
fn privilege(uri: &LinkUri, user: &str) -> Option<&'static str> {
    let is_other = uri.endpoint.user != user;
    if uri.names_files() {
        Some("may not name files on the broker's host")
    } else if uri.is_local && uri.login != Login::Password {
        (uri.login == Login::Name && is_other).then_some("may not act as another user")
    } else {
        // The link would lend them the broker's place on loopback, under whatever name.
        (uri.endpoint.user == LOOPBACK_USER).then_some("may not have a link log in as guest")
    }
}
