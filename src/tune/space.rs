//! Defines a search space, which has the allowed configurations as numbered rows of values.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;

/// A parameter's value is a number or a text. Numbers have an order that the strategies use, and
/// text has none.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Number(f64),
    Text(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SpaceError {
    #[error("the search space has no configuration; allow at least one")]
    Empty,
    #[error(
        "the search space has over {} configurations; use fewer values",
        Space::MAX_ROWS
    )]
    TooManyRows,
    #[error(
        "the search space has over {} parameters; use fewer",
        Space::MAX_PARAMETERS
    )]
    TooManyParameters,
    #[error("two parameters are named {0:?}; rename one")]
    RepeatedName(String),
    #[error("rows {0} and {1} are the same configuration; keep one")]
    RepeatedRow(usize, usize),
    #[error("row {0} does not have one value for each parameter")]
    Ragged(usize),
}

/// A level is the position of a value among its parameter's sorted values.
pub(super) type Level = u32;

#[derive(Clone, Debug)]
pub(super) struct Parameter {
    name: String,
    pub values: Vec<Value>,
}

#[derive(Clone, Debug)]
pub struct Space {
    pub(super) parameters: Vec<Parameter>,
    /// These parameters have more than one value.
    pub(super) varying: Vec<usize>,
    /// The levels of all rows lie here, one row after another.
    levels: Vec<Level>,
    rows: HashMap<Box<[Level]>, usize>,
}

impl Space {
    pub const MAX_ROWS: usize = 500_000;
    pub const MAX_PARAMETERS: usize = 64;

    /// Makes a space of every combination of the values that `allowed` accepts. The last parameter
    /// varies fastest.
    pub fn product(
        parameters: &[(&str, &[i64])],
        allowed: impl Fn(&[i64]) -> bool,
    ) -> Result<Self, SpaceError> {
        let combinations = parameters
            .iter()
            .try_fold(1, |count: usize, (_, values)| {
                count.checked_mul(values.len())
            })
            .filter(|&count| count <= Self::MAX_ROWS)
            .ok_or(SpaceError::TooManyRows)?;
        let combination = |mut index: usize| {
            let mut row = vec![0; parameters.len()];
            for (value, (_, values)) in row.iter_mut().zip(parameters).rev() {
                *value = values[index % values.len()];
                index /= values.len();
            }
            row
        };
        let rows = (0..combinations)
            .map(combination)
            .filter(|row| allowed(row))
            .map(|row| row.iter().map(|&n| Value::Number(n as f64)).collect());
        let names: Vec<&str> = parameters.iter().map(|&(name, _)| name).collect();
        Self::from_rows(&names, &rows.collect::<Vec<_>>())
    }

    /// Makes a space of the given configurations, which keep their order.
    pub fn from_rows(names: &[&str], rows: &[Vec<Value>]) -> Result<Self, SpaceError> {
        if rows.is_empty() {
            return Err(SpaceError::Empty);
        } else if rows.len() > Self::MAX_ROWS {
            return Err(SpaceError::TooManyRows);
        } else if names.len() > Self::MAX_PARAMETERS {
            return Err(SpaceError::TooManyParameters);
        } else if let Some(row) = rows.iter().position(|row| row.len() != names.len()) {
            return Err(SpaceError::Ragged(row));
        }
        let mut space = Self {
            parameters: Vec::new(),
            varying: Vec::new(),
            levels: vec![0; rows.len() * names.len()],
            rows: HashMap::with_capacity(rows.len()),
        };
        for (column, &name) in names.iter().enumerate() {
            if names[..column].contains(&name) {
                return Err(SpaceError::RepeatedName(name.into()));
            }
            let mut cells: Vec<_> = rows.iter().map(|row| &row[column]).enumerate().collect();
            cells.sort_unstable_by(|a, b| a.1.order(b.1));
            let mut values = Vec::new();
            for same in cells.chunk_by(|a, b| a.1.order(b.1).is_eq()) {
                for (row, _) in same {
                    space.levels[row * names.len() + column] = values.len() as Level;
                }
                values.push(same[0].1.clone());
            }
            if values.len() > 1 {
                space.varying.push(column);
            }
            let name = name.into();
            space.parameters.push(Parameter { name, values });
        }
        for row in 0..rows.len() {
            if let Some(earlier) = space.rows.insert(space.levels(row).into(), row) {
                return Err(SpaceError::RepeatedRow(earlier, row));
            }
        }
        Ok(space)
    }

    #[expect(clippy::len_without_is_empty, reason = "a space is never empty")]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Gives each parameter's name and value in a row. It panics if there is no such row.
    pub fn configuration(&self, row: usize) -> impl Iterator<Item = (&str, &Value)> {
        let pairs = self.parameters.iter().zip(self.levels(row));
        pairs.map(|(parameter, &level)| (&*parameter.name, &parameter.values[level as usize]))
    }

    /// Gives a parameter's value in a row, if there is one and it is a whole number.
    pub fn number(&self, row: usize, name: &str) -> Option<i64> {
        let mut configuration = (row < self.len()).then(|| self.configuration(row))?;
        configuration.find(|pair| pair.0 == name)?.1.integer()
    }

    /// Writes a row as `block=256,unroll=4`. It panics if there is no such row.
    pub fn describe(&self, row: usize) -> String {
        let pairs = self.configuration(row);
        let pairs: Vec<String> = pairs
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        pairs.join(",")
    }

    /// Finds the row that [`Self::describe`] writes this way.
    pub fn find(&self, description: &str) -> Option<usize> {
        (0..self.len()).find(|&row| self.describe(row) == description)
    }

    pub(super) fn levels(&self, row: usize) -> &[Level] {
        &self.levels[row * self.parameters.len()..][..self.parameters.len()]
    }

    /// Gives the row with these levels, if the constraints allow it.
    pub(super) fn row(&self, levels: &[Level]) -> Option<usize> {
        self.rows.get(levels).copied()
    }

    /// Gives the rows that differ from this one in one parameter, by at most 16 levels.
    pub(super) fn neighbours(&self, row: usize) -> Vec<usize> {
        let mut levels = self.levels(row).to_vec();
        let mut neighbours = Vec::new();
        for &column in &self.varying {
            let (own, count) = (levels[column], self.parameters[column].values.len());
            for level in own.saturating_sub(16)..(own + 17).min(count as Level) {
                levels[column] = level;
                neighbours.extend(self.row(&levels).filter(|_| level != own));
            }
            levels[column] = own;
        }
        neighbours
    }

    /// Counts the values of a row that are uneven.
    pub(super) fn unevenness(&self, row: usize) -> usize {
        let values = self.configuration(row);
        values.filter(|(_, value)| value.is_uneven()).count()
    }
}

impl Value {
    pub fn integer(&self) -> Option<i64> {
        match *self {
            Self::Number(number) if number as i64 as f64 == number => Some(number as i64),
            _ => None,
        }
    }

    /// Tells whether this is a count that is not a power of two. Such a count fits warps, cache
    /// lines and most sizes less well.
    pub(super) fn is_uneven(&self) -> bool {
        self.integer().is_some_and(|n| n > 0 && n.count_ones() > 1)
    }

    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.total_cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Number(_), Self::Text(_)) => Ordering::Less,
            (Self::Text(_), Self::Number(_)) => Ordering::Greater,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}
