//! Checks basic authentication. bcrypt is slow on purpose, so a password that was right is
//! remembered, and the others are checked one at a time, off the serving thread.
//!
//! `admit` runs on the serving thread, and a remembered password waits for nothing. Any other takes
//! its address's lock, and then the one turn of the `checks` pool. It waits at most
//! `limits::QUEUE_TIME` for each. The lock of `known` comes last, and is held only for one lookup
//! or one insert.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::ensure;
use aws_lc_rs::digest::{Digest, SHA256, digest};
use axum::http::HeaderMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use subtle::ConstantTimeEq;

use crate::web::{BlockingPool, Problem, credentials};

/// After a wrong password, the pool rests for this many times as long as the check took, so that
/// wrong passwords take a fifth of a core at most.
const REST: u32 = 4;

/// `Users` maps each user's name to the hash of their password.
#[derive(Default)]
pub struct Users(BTreeMap<String, String>);

impl Users {
    pub fn new(given: BTreeMap<String, Option<String>>) -> anyhow::Result<Self> {
        let mut hashes = BTreeMap::new();
        for (user, hash) in given {
            let hash = hash.unwrap_or_default();
            ensure!(
                !user.contains(':'),
                "the user {user:?} could never log in; take the colon out of the name"
            );
            let cost = hash.parse().map(|hash: bcrypt::HashParts| hash.get_cost());
            ensure!(
                matches!(cost, Ok(4..=31)),
                "the password of {user:?} is no bcrypt hash; make one with `htpasswd -nBC 10 USER`"
            );
            hashes.insert(user, hash);
        }
        Ok(Self(hashes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct Passwords {
    /// Each user has a digest of the hash and of the password that last matched it.
    known: Mutex<HashMap<String, Digest>>,
    /// An address waits at one of these first, so that it has one place in the queue for `checks`
    /// however many requests it sends.
    per_client_locks: [tokio::sync::Mutex<()>; 256],
    address_hasher: RandomState,
    checks: BlockingPool,
}

impl Default for Passwords {
    fn default() -> Self {
        Self {
            known: Mutex::default(),
            per_client_locks: std::array::from_fn(|_| Default::default()),
            address_hasher: RandomState::new(),
            checks: BlockingPool::new(1, "too many passwords wait to be checked"),
        }
    }
}

impl Passwords {
    pub async fn admit(
        self: &Arc<Self>,
        users: &Users,
        client: IpAddr,
        headers: &HeaderMap,
    ) -> Result<bool, Problem> {
        let Some(any_hash) = users.0.values().next() else {
            return Ok(true);
        };
        let Some((user, password)) = login(headers) else {
            return Ok(false);
        };
        // An unknown user takes as long as a known one.
        let own_hash = users.0.get(&user);
        let (exists, hash) = (own_hash.is_some(), own_hash.unwrap_or(any_hash).clone());
        let proof = digest(&SHA256, &[hash.as_bytes(), &password].concat());
        let is_known = || {
            let known = self.known().get(&user).copied();
            exists && known.is_some_and(|known| known.as_ref().ct_eq(proof.as_ref()).into())
        };
        if is_known() {
            return Ok(true);
        }
        let slot = self.address_hasher.hash_one(client) as usize % self.per_client_locks.len();
        let _place = self.checks.wait(self.per_client_locks[slot].lock()).await?;
        if is_known() {
            return Ok(true);
        }
        let passwords = self.clone();
        let check = move || {
            let started = Instant::now();
            let right = matches!(bcrypt::verify(password, &hash), Ok(true)) && exists;
            if right {
                passwords.known().insert(user, proof);
            } else {
                std::thread::sleep(started.elapsed() * REST);
            }
            Ok(right)
        };
        self.checks.run(check).await
    }

    fn known(&self) -> MutexGuard<'_, HashMap<String, Digest>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn login(headers: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let pair = BASE64_STANDARD
        .decode(credentials(headers, "basic")?)
        .ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    let user = str::from_utf8(&pair[..colon]).ok()?;
    Some((user.into(), pair[colon + 1..].into()))
}

#[cfg(test)]
mod tests {
    use axum::http::header::AUTHORIZATION;

    use super::*;

    fn users() -> Users {
        Users::new([("a".into(), bcrypt::hash("right", 4).ok())].into()).unwrap()
    }

    async fn admit(passwords: &Arc<Passwords>, users: &Users, from: u8, login: &str) -> bool {
        let value = format!("Basic {}", BASE64_STANDARD.encode(login));
        let headers = HeaderMap::from_iter([(AUTHORIZATION, value.parse().unwrap())]);
        let admitted = passwords.admit(users, [127, 0, 0, from].into(), &headers);
        admitted.await.unwrap()
    }

    #[tokio::test]
    async fn a_known_password_needs_no_turn() {
        let (passwords, users) = (Arc::new(Passwords::default()), users());
        assert!(admit(&passwords, &users, 1, "a:right").await);
        let _every_turn = passwords.checks.turns.acquire().await.unwrap();
        assert!(admit(&passwords, &users, 1, "a:right").await);
    }

    #[tokio::test]
    async fn wrong_passwords_from_one_address_take_one_place_in_the_queue() {
        let (passwords, users) = (Arc::new(Passwords::default()), Arc::new(users()));
        let slot = |from| {
            passwords
                .address_hasher
                .hash_one(IpAddr::from([127, 0, 0, from]))
                % 256
        };
        let other = (2..).find(|&from| slot(from) != slot(1)).unwrap();
        let every_turn = passwords.checks.turns.acquire().await.unwrap();
        let mut logins = tokio::task::JoinSet::new();
        for (from, login) in [(1, "a:wrong"); 20].into_iter().chain([(other, "a:right")]) {
            let (passwords, users) = (passwords.clone(), users.clone());
            logins.spawn(async move { admit(&passwords, &users, from, login).await });
            tokio::task::yield_now().await;
        }
        drop(every_turn);
        let mut first_two = false;
        for _ in 0..2 {
            first_two |= logins.join_next().await.unwrap().unwrap();
        }
        assert!(first_two);
    }
}
