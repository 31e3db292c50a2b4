//! Debian's `slapd`, on loopback and in a temporary folder.

use std::collections::HashSet;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};

use ldap3::{Ldap, LdapConnAsync, LdapResult, Mod};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::eventually;
use crate::support::tls::Authority;

pub const PEOPLE: &str = "ou=people,dc=example";
pub const ACCOUNT: &str = "cn=broker,dc=example";
pub const ACCOUNT_PASSWORD: &str = "the-account-password";
const ROOT: &str = "cn=root,dc=example";

/// Its name needs escaping both in a DN and in a filter.
pub const ODD: &str = "o,d*(d)";

fn entries() -> String {
    let unit =
        |name| format!("dn: ou={name},dc=example\nobjectClass: organizationalUnit\nou: {name}\n");
    let person = |rdn: &str, name: &str| {
        format!(
            "dn: {rdn},{PEOPLE}\nobjectClass: inetOrgPerson\nuid: {name}\ncn: {name}\nsn: twin\n\
             userPassword: secret\n"
        )
    };
    let group = |name: &str, members: &[&str]| {
        let members =
            String::from_iter(members.iter().map(|it| format!("member: uid={it},{PEOPLE}\n")));
        format!(
            "dn: cn={name},ou=groups,dc=example\nobjectClass: groupOfNames\ncn: {name}\n{members}"
        )
    };
    let mut entries = vec![
        "dn: dc=example\nobjectClass: domain\ndc: example\n".to_owned(),
        format!(
            "dn: {ACCOUNT}\nobjectClass: person\ncn: broker\nsn: b\nuserPassword: {ACCOUNT_PASSWORD}\n"
        ),
        unit("people"),
        unit("groups"),
        person("uid=o\\,d*(d)", ODD),
        group("admins", &["ann"]),
        group("apps", &["bob", "dee", "guest", "o\\,d*(d)"]),
        group("auditors", &["bob", "nobody"]),
    ];
    entries.extend(["ann", "bob", "cy", "dee", "guest"].map(|it| person(&format!("uid={it}"), it)));
    entries.join("\n")
}

/// Like some real directories, it takes a name with an empty password for an anonymous bind.
fn configuration(authority: &Authority) -> String {
    let [folder, certificate, key] = ["", "cert.pem", "key.pem"].map(|name| authority.path(name));
    format!(
        "include /etc/ldap/schema/core.schema\ninclude /etc/ldap/schema/cosine.schema\n\
         include /etc/ldap/schema/inetorgperson.schema\n\
         modulepath /usr/lib/ldap\nmoduleload back_mdb\nloglevel 0\nallow bind_anon_dn\n\
         pidfile \"{folder}slapd.pid\"\n\
         TLSCertificateFile \"{certificate}\"\nTLSCertificateKeyFile \"{key}\"\n\
         database mdb\ndbnosync\nsuffix dc=example\ndirectory \"{folder}\"\n\
         rootdn {ROOT}\nrootpw root\n\
         access to attrs=userPassword by * auth\naccess to * by users read by * auth\n"
    )
}

pub fn unused_address() -> SocketAddr {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap()
}

pub struct Slapd {
    pub plain: SocketAddr,
    pub secure: SocketAddr,
    /// It signed the server's certificate, and its folder holds the rest.
    pub authority: Authority,
    process: Child,
}

impl Slapd {
    pub fn start() -> Self {
        let authority = Authority::new();
        let settings = authority.save("slapd.conf", configuration(&authority));
        let entries = authority.save("entries.ldif", entries());
        let added =
            Command::new("/usr/sbin/slapadd").args(["-f", &settings, "-l", &entries]).output();
        let added = added.expect("these tests need Debian's package slapd");
        assert!(added.status.success(), "{added:?}");
        // It cannot pick its own ports, and another test may take one first.
        for _ in 0..5 {
            let (plain, secure) = (unused_address(), unused_address());
            let urls = format!("ldap://{plain} ldaps://{secure} ldaps://[::1]:{}", secure.port());
            let mut command = Command::new("/usr/sbin/slapd");
            let mut process = command.args(["-d0", "-f", &settings, "-h", &urls]).spawn().unwrap();
            let is_up = || std::fs::exists(authority.path("slapd.pid")).unwrap();
            eventually("slapd starts or fails", || {
                process.try_wait().unwrap().is_some()
                    || (is_up() && TcpStream::connect(secure).is_ok())
            });
            if process.try_wait().unwrap().is_none() {
                return Self { plain, secure, authority, process };
            }
        }
        panic!("slapd does not start");
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    pub fn kill(&mut self) {
        _ = self.process.kill();
        self.process.wait().unwrap();
    }

    fn change(&self, act: impl AsyncFnOnce(&mut Ldap) -> ldap3::result::Result<LdapResult>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (connection, mut ldap) =
                LdapConnAsync::new(&format!("ldap://{}", self.plain)).await.unwrap();
            tokio::spawn(connection.drive());
            ldap.simple_bind(ROOT, "root").await.unwrap().success().unwrap();
            act(&mut ldap).await.unwrap().success().unwrap();
        });
    }

    pub fn delete_user(&self, name: &str) {
        self.change(async |ldap| ldap.delete(&format!("uid={name},{PEOPLE}")).await);
    }

    pub fn remove_from_group(&self, name: &str, group: &str) {
        let removal =
            Mod::Delete("member".to_owned(), HashSet::from([format!("uid={name},{PEOPLE}")]));
        let group = format!("cn={group},ou=groups,dc=example");
        self.change(async |ldap| ldap.modify(&group, vec![removal]).await);
    }
}

impl Drop for Slapd {
    fn drop(&mut self) {
        self.kill();
    }
}
