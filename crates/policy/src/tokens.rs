//! The records of the tokens that were issued for a project's roles.
//!
//! Argo CD keeps each record twice: in the role, and in the status, which survives when the spec
//! is applied again from Git. A token is valid while the status lists it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bulkhead_api::{AppProject, JwtToken, JwtTokens};

/// Names a token by its id or, failing that, by when it was issued.
#[derive(Clone, Copy, Debug, Default)]
pub struct TokenRef<'a> {
    /// Empty for tokens from before there were ids.
    pub id: &'a str,
    /// In Unix seconds.
    pub issued_at: Option<i64>,
}

impl TokenRef<'_> {
    fn position(&self, tokens: &[JwtToken]) -> Option<usize> {
        let by_id = tokens.iter().position(|token| !self.id.is_empty() && token.id == self.id);
        by_id.or_else(|| tokens.iter().position(|token| Some(token.iat) == self.issued_at))
    }
}

/// The record of a token that has not been revoked.
pub fn find<'a>(project: &'a AppProject, role: &str, token: TokenRef) -> Option<&'a JwtToken> {
    let tokens = &project.status.jwt_tokens_by_role.get(role)?.items;
    tokens.get(token.position(tokens)?)
}

/// Whether the role exists and a new token may have this id.
pub fn is_id_free(project: &AppProject, role: &str, id: &str) -> bool {
    let role = project.spec.roles.iter().find(|known| known.name == role);
    role.is_some_and(|role| id.is_empty() || role.jwt_tokens.iter().all(|token| token.id != id))
}

/// Revokes a token, and says whether there was one.
pub fn remove(project: &mut AppProject, role: &str, token: TokenRef) -> bool {
    let in_spec = project.spec.roles.iter_mut().find(|known| known.name == role);
    let in_status = project.status.jwt_tokens_by_role.get_mut(role);
    let lists = [in_spec.map(|role| &mut role.jwt_tokens), in_status.map(|it| &mut it.items)];
    let take = |list: &mut Vec<JwtToken>| Some(list.remove(token.position(list)?));
    lists.into_iter().flatten().filter_map(take).count() > 0
}

/// Gives every record an id and makes both copies agree, newest first. The spec wins where they
/// differ. Says whether anything but the order changed.
pub fn normalize(project: &mut AppProject) -> bool {
    let mut old_status = std::mem::take(&mut project.status.jwt_tokens_by_role);
    let mut changed = false;
    for role in &mut project.spec.roles {
        let in_status = old_status.remove(&role.name).unwrap_or_default().items;
        let mut by_id = BTreeMap::new();
        for token in in_status.iter().chain(&role.jwt_tokens) {
            let id = if token.id.is_empty() { token.iat.to_string() } else { token.id.clone() };
            by_id.insert(id.clone(), JwtToken { id, ..token.clone() });
        }
        let mut items: Vec<_> = by_id.into_values().collect();
        items.sort_by_key(|token| Reverse(token.iat));
        let is_whole =
            |old: &[JwtToken]| old.len() == items.len() && items.iter().all(|it| old.contains(it));
        changed |= !is_whole(&in_status) || !is_whole(&role.jwt_tokens);
        role.jwt_tokens.clone_from(&items);
        project.status.jwt_tokens_by_role.insert(role.name.clone(), JwtTokens { items });
    }
    changed || !old_status.is_empty()
}
