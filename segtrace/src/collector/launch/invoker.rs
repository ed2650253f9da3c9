//! The user who ran `sudo segtrace`, and whom the job should run as.

use std::env;

use anyhow::{Context, Result, anyhow};
use nix::unistd::{self, Uid};

use crate::model::User;

pub(crate) struct Invoker {
    pub user: User,
    /// What sudo replaced with root's.
    pub variables: Vec<(&'static str, std::ffi::OsString)>,
}

/// None unless segtrace runs as root on another user's behalf.
pub(crate) fn find() -> Result<Option<Invoker>> {
    let Some(uid) = number("SUDO_UID")?.filter(|&uid| uid != 0 && unistd::geteuid().is_root())
    else {
        return Ok(None);
    };
    let account = unistd::User::from_uid(Uid::from_raw(uid)).ok().flatten();
    let gid = number("SUDO_GID")?
        .or(account.as_ref().map(|account| account.gid.as_raw()))
        .with_context(|| format!("user {uid} has no account: set SUDO_GID to the job's group"))?;
    let variables = account.map_or_else(Vec::new, |account| {
        vec![
            ("HOME", account.dir.into()),
            ("USER", account.name.clone().into()),
            ("LOGNAME", account.name.into()),
        ]
    });
    Ok(Some(Invoker { user: User::look_up(uid, gid), variables }))
}

fn number(variable: &str) -> Result<Option<u32>> {
    let parse = |text: std::ffi::OsString| {
        text.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
            anyhow!("{variable} is {text:?}, not a number: unset it to run the job as root")
        })
    };
    env::var_os(variable).map(parse).transpose()
}
