//! `routes`: which records go where.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{destination::Destination, error::Fault, setting::Setting, topics};
use crate::routing::Rule;

#[derive(Clone, Debug, PartialEq)]
pub struct RouteConfig {
    pub from: Vec<String>,
    pub start: Start,
    pub when: Arc<Rule>,
    pub to: Vec<Destination>,
    pub dead_letter: String,
}

/// Where a route begins when it is added. Later it goes on from its cursors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Start {
    #[default]
    Latest,
    Earliest,
    /// The first record stamped at or after this many milliseconds since the epoch.
    At(i64),
}

pub(super) fn read(setting: &Setting) -> Result<BTreeMap<String, RouteConfig>, Fault> {
    let mut flows = Flows::default();
    let routes = setting.entries()?.iter();
    routes.map(|(name, route)| Ok((topics::legal_name(name, route)?, read_route(name, route, &mut flows)?))).collect()
}

fn read_route(name: &str, setting: &Setting, flows: &mut Flows) -> Result<RouteConfig, Fault> {
    let [from, start, when, to, dead_letter] = setting.fields(["from", "start", "when", "to", "dead_letter"], &[])?;
    let from = from.ok_or_else(|| setting.fault("add `from`: the topic to read, or a list of them"))?;
    let to = to.ok_or_else(|| setting.fault("add `to`: a list of destinations, such as `- queue: email`"))?;
    let (from, to) = (from.one_or_more("topic")?, to.one_or_more("destination, such as `- queue: email`")?);
    let route = RouteConfig {
        from: read_distinct(from, topics::read_name)?,
        start: start.map(Start::read).transpose()?.unwrap_or_default(),
        when: Arc::new(when.map(read_rule).transpose()?.unwrap_or_default()),
        to: read_distinct(to, Destination::read)?,
        dead_letter: dead_letter
            .map_or_else(|| topics::legal_name(&format!("{name}.dead"), setting), topics::read_name)?,
    };

    for (destination, place) in route.to.iter().zip(to) {
        if let Destination::Topic(topic) = destination {
            flows.add(&route.from, topic).map_err(|circle| {
                place.fault(format!("records would go round for ever ({circle}): send them to another topic"))
            })?;
        }
    }
    flows.add(&route.from, &route.dead_letter).map_err(|circle| {
        let problem = format!("dead letters would go round for ever ({circle}): set `dead_letter` to another topic");
        dead_letter.unwrap_or(setting).fault(problem)
    })?;
    Ok(route)
}

fn read_distinct<T: PartialEq>(items: &[Setting], read: fn(&Setting) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
    let mut values = Vec::new();
    for item in items {
        let value = read(item)?;
        if values.contains(&value) {
            return Err(item.fault("this is already in the list: remove one of the two"));
        }
        values.push(value);
    }
    Ok(values)
}

fn read_rule(setting: &Setting) -> Result<Rule, Fault> {
    Rule::compile(setting.to_json()).map_err(|error| setting.descend(&error.path).fault(error.problem))
}

impl Start {
    fn read(setting: &Setting) -> Result<Self, Fault> {
        setting.parse("latest, earliest or a time with its offset, as 2026-03-01T00:00:00Z", |text| match text {
            "latest" => Some(Self::Latest),
            "earliest" => Some(Self::Earliest),
            _ => text.parse().ok().map(|time: jiff::Timestamp| Self::At(time.as_millisecond())),
        })
    }
}

/// The topics that each topic's records are copied into. It never holds a circle.
#[derive(Default)]
struct Flows(BTreeMap<String, BTreeSet<String>>);

impl Flows {
    /// Fails with the circle that the new flow would close, as `a -> b -> a`.
    fn add(&mut self, sources: &[String], target: &str) -> Result<(), String> {
        for source in sources {
            if let Some(way_back) = self.path(target, source, &mut BTreeSet::new()) {
                return Err(format!("{source} -> {way_back}"));
            }
            self.0.entry(source.clone()).or_default().insert(target.into());
        }
        Ok(())
    }

    fn path<'a>(&'a self, from: &'a str, to: &str, seen: &mut BTreeSet<&'a str>) -> Option<String> {
        if from == to {
            return Some(to.into());
        }
        let targets = self.0.get(from).filter(|_| seen.insert(from))?;
        targets.iter().find_map(|next| self.path(next, to, seen)).map(|rest| format!("{from} -> {rest}"))
    }
}
