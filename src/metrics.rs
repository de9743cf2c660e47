//! Metrics in Prometheus's text format.

use std::{
    fmt::Write,
    sync::{Arc, LazyLock},
};

use prometheus::{
    Histogram, IntGaugeVec, TextEncoder, exponential_buckets, register_histogram, register_int_gauge_vec,
};

pub static COMMIT_SECONDS: LazyLock<Histogram> = LazyLock::new(|| {
    let buckets = exponential_buckets(0.000_1, 2.0, 16).expect("the buckets grow");
    register_histogram!("weir_commit_duration_seconds", "The time to write and sync one group commit.", buckets)
        .expect("the name is free")
});

pub static CONNECTIONS: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register_int_gauge_vec!("weir_connections", "Open client connections.", &["protocol"]).expect("the name is free")
});

/// Something whose metrics are read when they are asked for.
pub trait Source: Send + Sync {
    fn collect(&self, scrape: &mut Scrape);
}

/// Gathers values cheaply, since a source may hold a lock. The text is made afterwards.
#[derive(Default)]
pub struct Scrape(Vec<Family>);

pub struct Family {
    name: &'static str,
    help: &'static str,
    kind: &'static str,
    label_names: &'static [&'static str],
    /// Those of every sample, one after another.
    labels: Vec<Arc<str>>,
    values: Vec<f64>,
}

impl Scrape {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: &'static [&'static str]) -> &mut Family {
        self.0.push_mut(Family {
            name,
            help,
            kind: "gauge",
            label_names: labels,
            labels: Vec::new(),
            values: Vec::new(),
        })
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &'static [&'static str]) -> &mut Family {
        let family = self.gauge(name, help, labels);
        family.kind = "counter";
        family
    }
}

impl Family {
    pub fn add<const N: usize>(&mut self, labels: [Arc<str>; N], value: f64) {
        assert_eq!(N, self.label_names.len());
        self.labels.extend(labels);
        self.values.push(value);
    }

    fn write(&self, text: &mut String) -> std::fmt::Result {
        let Self { name, help, kind, .. } = self;
        writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
        let mut labels = self.labels.iter();
        for value in &self.values {
            text.push_str(name);
            for (place, (name, label)) in self.label_names.iter().zip(&mut labels).enumerate() {
                write!(text, "{}{name}=\"", if place == 0 { '{' } else { ',' })?;
                for character in label.chars() {
                    match character {
                        '\\' | '"' => text.extend(['\\', character]),
                        '\n' => text.push_str("\\n"),
                        _ => text.push(character),
                    }
                }
                text.push('"');
            }
            writeln!(text, "{} {value}", if self.label_names.is_empty() { "" } else { "}" })?;
        }
        Ok(())
    }
}

/// The process's own metrics, then those of `sources`.
pub fn render(sources: &[Box<dyn Source>]) -> String {
    let mut scrape = Scrape::default();
    sources.iter().for_each(|source| source.collect(&mut scrape));
    let mut text = TextEncoder.encode_to_string(&prometheus::gather()).expect("registered metrics are valid");
    scrape.0.iter().try_for_each(|family| family.write(&mut text)).expect("a string takes any text");
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_text_in_a_label() {
        let (mut scrape, mut text) = (Scrape::default(), String::new());
        let family = scrape.gauge("depth", "Help.", &["queue", "vhost"]);
        family.add(["a\"} 1\n\\".into(), "/".into()], 3.0);
        family.write(&mut text).unwrap();
        assert_eq!(text.lines().last(), Some(r#"depth{queue="a\"} 1\n\\",vhost="/"} 3"#));
    }
}
