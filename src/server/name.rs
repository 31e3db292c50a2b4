//! The name that a broker goes by.

use super::Handle;
use crate::catalog::{Command, GIVEN_NAME, GlobalParameter};
use crate::host;

/// Federation needs a name that no other broker has, and that stays when the host's name changes.
pub(super) fn give(broker: &Handle) {
    if broker.read(|catalog| catalog.global_parameter(GIVEN_NAME).is_some()) {
        return;
    }
    let random = getrandom::u32().expect("the kernel has random numbers");
    let value = format!("shardmq@{}-{random:08x}", host::name()).into();
    let put =
        Command::PutGlobalParameter(GlobalParameter { name: GIVEN_NAME.into(), value }.into());
    // A full disk must not keep the broker from starting. The catalog has logged it.
    _ = futures_lite::future::block_on(broker.apply("", vec![put]));
}
