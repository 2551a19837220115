//! The members of JSON objects, a column each.

use std::collections::HashMap;

use arrow_schema::Fields;

use super::node::{Kind, MAX_MEMBERS, Node, Pass};
use crate::{
    error::Fault,
    scanner::{Scan, Scanner},
};

#[derive(Default)]
pub(super) struct Object {
    pub members: Vec<Member>,
    by_name: HashMap<Vec<u8>, usize>,
    /// The member that came first in the last object.
    first: usize,
    pub others: Others,
}

/// What becomes of a name that is not a member yet.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Others {
    #[default]
    Added,
    /// The user chose the fields.
    Skipped,
    /// The schema lacks it, which may be an oversight.
    Reported,
}

pub(super) struct Member {
    pub name: String,
    /// `"name":`. Messages mostly list their fields in one order, so comparing these bytes with the
    /// input usually finds the member with no parsing and no hashing.
    token: Vec<u8>,
    /// The member that came after it last time.
    next: usize,
    /// `None` for a field that is left out.
    pub node: Option<Node>,
    /// An object had it twice.
    pub repeated: bool,
    /// The user knows that it was left out or repeated.
    pub told: bool,
}

impl Object {
    pub fn declared(fields: &Fields, level: usize) -> Result<Self, Fault> {
        let mut object = Self { others: Others::Reported, ..Self::default() };
        for field in fields {
            let node = Node::declared(field, level).map_err(|fault| fault.within(field.name()))?;
            object.choose(field.name(), node)?;
        }
        Ok(object)
    }

    /// Adds a member that the user asked for.
    pub fn choose(&mut self, name: &str, node: Node) -> Result<(), Fault> {
        if self.by_name.contains_key(name.as_bytes()) {
            return Err(Fault::new("it is listed twice").within(name));
        }
        self.add(name, Some(node));
        Ok(())
    }

    fn add(&mut self, name: &str, node: Option<Node>) -> usize {
        let index = self.members.len();
        self.by_name.insert(name.into(), index);
        let token = format!("{}:", serde_json::Value::from(name)).into_bytes();
        let name = name.to_owned();
        self.members.push(Member { name, token, next: 0, node, repeated: false, told: false });
        index
    }

    pub fn truncate(&mut self, rows: usize) {
        let nodes = self.members.iter_mut().filter_map(|member| member.node.as_mut());
        nodes.for_each(|node| node.truncate(rows));
    }

    pub fn columns(&self) -> usize {
        let nodes = self.members.iter().filter_map(|member| member.node.as_ref());
        nodes.map(|node| 1 + node.columns()).sum()
    }

    /// Reads the next object as `row`. False if that takes more than `max_members` columns.
    pub fn push(
        &mut self,
        row: usize,
        max_members: usize,
        json: &mut Scanner<'_>,
        pass: &mut Pass,
    ) -> Scan<bool> {
        let mut previous: Option<usize> = None;
        let mut expected = self.first;
        let mut more = json.open(b'}')?;
        while more {
            json.peek();
            let foreseen = self.members.get(expected).is_some_and(|next| json.take(&next.token));
            let found = if foreseen { Some(expected) } else { self.find(previous, json, pass)? };
            if self.members.len() > max_members && self.others == Others::Added {
                return Ok(false);
            }
            match found.map(|index| &mut self.members[index]) {
                Some(Member { name, node: Some(node), repeated, .. }) => {
                    if node.len() != row {
                        *repeated |= node.len() > row;
                        node.resize(row);
                    }
                    node.push(json, pass).map_err(|fault| fault.within(name))?;
                }
                _ => drop(json.value(&mut pass.scratch)?),
            }
            if let Some(index) = found {
                (previous, expected) = (found, self.members[index].next);
            }
            more = json.more(b'}')?;
        }
        Ok(true)
    }

    /// Reads a name that was not foreseen, and remembers that it follows `previous`.
    fn find(
        &mut self,
        previous: Option<usize>,
        json: &mut Scanner<'_>,
        pass: &mut Pass,
    ) -> Scan<Option<usize>> {
        pass.scratch.clear();
        json.name(&mut pass.scratch)?;
        let name = || String::from_utf8_lossy(&pass.scratch);
        let index = match self.by_name.get(&pass.scratch) {
            Some(index) => *index,
            None if self.others == Others::Added => {
                if pass.columns >= pass.max_columns {
                    return Err(too_wide(pass.max_columns));
                }
                pass.columns += 1;
                self.add(&name(), Some(Node::new(Kind::Null)))
            }
            // Names that are left out may be endless, so only so many are remembered.
            None if self.members.iter().rev().nth(MAX_MEMBERS).is_none_or(|m| m.node.is_some()) => {
                self.add(&name(), None)
            }
            None => return Ok(None),
        };
        match previous {
            Some(previous) => self.members[previous].next = index,
            None => self.first = index,
        }
        Ok(Some(index))
    }
}

#[cold]
fn too_wide(limit: usize) -> Fault {
    Fault::new(format!("the messages have more different fields than the limit of {limit}"))
        .remedy("List the fields that you need, or raise max_columns")
}
