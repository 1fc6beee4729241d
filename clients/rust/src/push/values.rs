//! Holds the values of one group of fields, and reads and writes them as JSON.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fields::{Field, Group, Quantity};

/// `Values` holds a number for each field of `G` that has one. An absent field is unknown, not 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Values<G> {
    /// The list is in the order of the group's fields, or empty until one of them is set.
    values: Vec<Option<f64>>,
    group: PhantomData<G>,
}

impl<G> Default for Values<G> {
    fn default() -> Self {
        Self {
            values: Vec::new(),
            group: PhantomData,
        }
    }
}

impl<G: Group + Into<usize>> Values<G> {
    pub fn get(&self, field: G) -> Option<f64> {
        *self.values.get(field.into())?
    }

    pub fn set(&mut self, field: G, value: Option<f64>) {
        if value.is_some() || !self.is_empty() {
            *self.slot(field.into()) = value;
        }
    }

    /// Adds to a field, in the unit of its JSON form.
    pub fn add(&mut self, field: G, amount: f64) {
        *self.slot(field.into()).get_or_insert(0.0) += amount;
    }
}

impl<G: Group + Into<usize>> FromIterator<(G, f64)> for Values<G> {
    fn from_iter<I: IntoIterator<Item = (G, f64)>>(amounts: I) -> Self {
        let mut values = Self::default();
        for (field, amount) in amounts {
            values.add(field, amount);
        }
        values
    }
}

impl<G: Group> Values<G> {
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Gives the fields that have a value, with that value in the base unit of their metric.
    pub fn in_base_units(&self) -> impl Iterator<Item = (&'static Field, f64)> {
        self.present()
            .map(|(_, field, value)| match field.quantity {
                Quantity::Time => (field, value / G::PER_SECOND),
                _ => (field, value),
            })
    }

    /// Moves on to `newer`, and adds to `totals` what the counters gained. A counter that fell
    /// keeps its highest value, so that no part of it can count again.
    pub fn advance(&mut self, newer: &Self, totals: &mut Self) {
        for (position, field, value) in newer.present() {
            let own = self.slot(position).get_or_insert(0.0);
            let total = totals.slot(position).get_or_insert(0.0);
            match field.is_counter {
                true => raise(own, value, total),
                false => (*own, *total) = (value, value),
            }
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (position, _, value) in other.present() {
            *self.slot(position).get_or_insert(0.0) += value;
        }
    }

    fn present(&self) -> impl Iterator<Item = (usize, &'static Field, f64)> {
        let fields = G::FIELDS.iter().zip(&self.values).enumerate();
        fields.filter_map(|(position, (field, value))| Some((position, field, (*value)?)))
    }

    fn slot(&mut self, position: usize) -> &mut Option<f64> {
        self.values.resize(G::FIELDS.len(), None);
        &mut self.values[position]
    }
}

/// Raises a cumulative `counter` to `value`, and `total` by as much.
pub fn raise(counter: &mut f64, value: f64, total: &mut f64) {
    if value > *counter {
        *total += value - *counter;
        *counter = value;
    }
}

impl<G: Group> Serialize for Values<G> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entries = self.present();
        serializer.collect_map(entries.map(|(_, field, value)| (field.name, Amount(value))))
    }
}

impl<'de, G: Group> Deserialize<'de> for Values<G> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, G: Group> Visitor<'de> for Values<G> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of numbers")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(position) = map.next_key_seed(Position(G::FIELDS))? {
            let Some(Amount(value)) = map.next_value()? else {
                continue;
            };
            let field = &G::FIELDS[position];
            let whole = match field.quantity {
                Quantity::Ratio => None,
                // A fraction of a nanosecond is a time in seconds.
                Quantity::Time => (G::PER_SECOND > 1.0).then_some(" of nanoseconds"),
                _ => Some(""),
            };
            if let Some(unit) = whole.filter(|_| value.fract() != 0.0) {
                let problem = format!("`{}` is {value}; send a whole number{unit}", field.name);
                return Err(de::Error::custom(problem));
            }
            if self.slot(position).replace(value).is_some() {
                return Err(de::Error::duplicate_field(field.name));
            }
        }
        Ok(self)
    }
}

/// Reads a field's name as its position in a table.
struct Position(&'static [Field]);

impl<'de> de::DeserializeSeed<'de> for Position {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Position {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<usize, E> {
        let names = self.0.iter().map(|field| field.name);
        names
            .clone()
            .position(|known| known == name)
            .ok_or_else(|| {
                let typed: String = name.chars().take(64).collect();
                let nearest = names.min_by_key(|known| strsim::levenshtein(known, &typed));
                let nearest = nearest.unwrap_or_default();
                E::custom(format_args!(
                    "unknown field `{typed}`; the nearest is `{nearest}`"
                ))
            })
    }
}

/// An amount is a number from 0 to 2^63, so that no sum of them is infinite. A whole one is written
/// without a fraction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Amount(pub f64);

impl TryFrom<f64> for Amount {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if (0.0..=i64::MAX as f64).contains(&value) {
            // -0 is in the range too.
            Ok(Self(value.abs()))
        } else {
            Err(format!(
                "{value:?} is out of range; send a number from 0 to 2^63"
            ))
        }
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let whole = self.0 as u64;
        if whole as f64 == self.0 {
            serializer.serialize_u64(whole)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}
